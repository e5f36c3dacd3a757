import json

import numpy as np
import pytest

import shoal
from shoal.cli import run


@pytest.fixture
def command(blobs, tmp_path):
    """Runs the command on the blobs, and gives its exit status."""
    np.savetxt(tmp_path / "rows.csv", blobs, delimiter=",", header="a,b", comments="")

    def call(*words):
        with pytest.raises(SystemExit) as stop:
            run(["cluster", str(tmp_path / "rows.csv"), "-o", str(tmp_path / "out"), *words])
        return stop.value.code

    return call


@pytest.mark.parametrize(
    ("limit", "optimal", "words"), [("600", True, "Proven optimal"), ("0", False, "Not proven")]
)
def test_every_output_states_the_proof_or_the_gap(command, tmp_path, capsys, limit, optimal, words):
    assert command("-k", "3", "--method", "exact", "--time-limit", limit) == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    scores, page = summary["scores"], (tmp_path / "out" / "report.html").read_text("utf-8")
    assert summary["optimal"] is optimal
    assert summary["proof"].startswith(words)
    assert 0 < scores["lower_bound"] == pytest.approx(scores["inertia"] * (1 - scores["gap"]))
    assert summary["proof"] in " ".join(capsys.readouterr().out.split())
    assert summary["proof"] in page
    assert f"--time-limit {limit}" in page


def test_the_model_saves_and_predicts(blobs, tmp_path):
    found = shoal.cluster(blobs, 3, "exact", time_limit=600)
    found.save(tmp_path / "model.shoal")
    loaded = shoal.load(tmp_path / "model.shoal")
    assert (loaded.predict(blobs) == found.labels).all()
    assert (loaded.method, loaded.summary["optimal"]) == ("exact", True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--method", "exact", "--time-limit", "-1"], "(--time-limit) must be"),
        (["--time-limit", "5"], "belongs to the exact method"),
        (["--method", "exact", "--metric", "cosine"], "The metric for exact k-means"),
    ],
)
def test_bad_usage(command, capsys, words, message):
    assert command("-k", "3", *words) == 2
    assert message in capsys.readouterr().err
