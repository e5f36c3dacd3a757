"""A large file is read while the libraries load, and gives what a small one does."""

from pathlib import Path

import numpy as np
import pytest

from shoal.cli import ahead


@pytest.mark.parametrize("options", [[], ["--missing", "-1"], ["--separator", ":"]])
def test_predict(run, monkeypatch, blobs, options):
    np.savetxt("a.csv", blobs, "%.3f", ":" if ":" in options else ",")
    assert run("cluster", "a.csv", "-k", 3, "--method", "kmeans", *options)[0] == 0
    assert run("predict", "a-clusters", "a.csv", "-o", "small.csv")[0] == 0
    monkeypatch.setattr(ahead, "_WORTH_A_THREAD", 0)
    assert run("predict", "a-clusters", "a.csv", "-o", "large.csv")[0] == 0
    assert Path("large.csv").read_text("utf-8") == Path("small.csv").read_text("utf-8")

    Path("b.csv").write_text('{"x": 1}', "utf-8")
    status, _, err = run("predict", "a-clusters", "b.csv")
    assert status == 2
    assert "JSON" in err
