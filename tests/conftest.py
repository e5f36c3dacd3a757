import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from shoal import cli

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=5000
)
settings.load_profile("seeded")

# No test may fetch a sentence model, in this process or in a command that it starts.
os.environ["SHOAL_TEXT_MODEL"] = "words"
os.environ["HF_HUB_OFFLINE"] = "1"

# A shell's background job ignores Ctrl-C, and the tests that send one would then run for hours.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is not part of the project."""
    folder = Path(os.environ.get("SHOAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are not here; set SHOAL_DATA to their folder")
    return folder


@pytest.fixture
def blobs():
    """Three 2-D Gaussian groups of 100 rows each, in order: deviation 1, centres 10 apart."""
    centres = np.array([[0, 0], [10, 0], [5, 75**0.5]])
    return np.repeat(centres, 100, axis=0) + np.random.default_rng(0).normal(size=(300, 2))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder; return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            cli.run([str(word) for word in words])
        out, err = capsys.readouterr()
        # Whether progress is shown depends on how long the run took.
        said = (line for line in err.splitlines(keepends=True) if not line.endswith("...\n"))
        return stop.value.code, out, "".join(said)

    return run
