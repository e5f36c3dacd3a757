"""Beyond memory and beyond one process: the command on large files, and k-means on Dask.

The files take 4 GiB, and the largest run 10 GiB more while it lasts. Set SHOAL_SCRATCH to a folder
to keep the files between runs.
"""

import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import shoal
from benchmarks.harness import ROUNDS, Section, duration
from shoal.core.pool import parallel_map

_K = 6


@cache
def _temporary() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def _folder() -> Path:
    return Path(os.environ.get("SHOAL_SCRATCH") or _temporary().name)


def _file(millions: int) -> Path:
    """Six overlapping Gaussians in 16 float64 columns, in row groups of a million."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, rng = _folder() / f"m{millions}.parquet", np.random.default_rng(0)
    if not path.exists():
        centres = 0.7 * rng.normal(size=(16, _K))
        schema = pa.schema([(f"v{place}", pa.float64()) for place in range(16)])
        with pq.ParquetWriter(
            draft := path.with_suffix(".draft"), schema, use_dictionary=False
        ) as writer:
            for _ in range(millions):
                columns = rng.standard_normal((16, 10**6))
                columns += centres[:, rng.integers(_K, size=10**6)]
                writer.write_table(pa.table(list(columns), schema=schema))
        draft.rename(path)
    return path


def _tenfold(path: Path) -> Path:
    folder = path.with_name("tenfold")
    if not folder.exists():
        folder.mkdir()
        for number in range(10):
            (folder / f"part-{number}.parquet").hardlink_to(path)
    return folder


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    return time.perf_counter() - start, result


def _scan(path: Path) -> float:
    """The seconds to read and add up every column."""
    sums = pl.scan_parquet(path).select(pl.all().sum())
    return _timed(lambda: sums.collect(engine="streaming"))[0]


def _command(path: Path) -> tuple[float, float]:
    """The seconds that the command takes, and its peak resident MiB, mapped files included."""
    out = _folder() / "out"
    words = "-m", "shoal", "cluster", path, "-k", _K, "--method", "kmeans", "-o", out, "--overwrite"
    start, peak = time.perf_counter(), 0.0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, words)], **quiet) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
            time.sleep(0.05)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    shutil.rmtree(out)
    return seconds, peak


def _marked(text: str, reached: bool) -> str:
    return text if reached else f"**{text}**"


def _files() -> Iterator[list[str]]:
    goals = "scans (at most 20)", "peak memory (under 1,024 MiB)"
    yield ["rows", "command", "plain scan", *goals]
    _command(_file(8))  # so that the kernels are compiled
    _scan(path := _file(24))
    scans, times, peaks = zip(*((_scan(path), *_command(path)) for _ in range(ROUNDS)), strict=True)
    scan, seconds, peak = statistics.median(scans), statistics.median(times), max(peaks)
    ratio = _marked(f"{seconds / scan:.1f}", seconds <= 20 * scan)
    memory = _marked(f"{peak:,.0f} MiB", peak < 1024)
    spread = f"{duration(seconds)} ({duration(min(times))} to {duration(max(times))})"
    yield ["24M × 16", spread, duration(scan), ratio, memory]


def _growth() -> Iterator[list[str]]:
    def used() -> float:
        return os.times().children_user + os.times().children_system

    yield ["rows", "time", "for a million rows", "CPU time for those", "peak memory"]
    _command(_file(8))
    for millions, path in ((8, _file(8)), (80, _tenfold(_file(8)))):
        before, (seconds, peak) = used(), _command(path)
        times = map(duration, (seconds, seconds / millions, (used() - before) / millions))
        yield [f"{millions}M × 16", *times, f"{peak:,.0f} MiB"]


def _batches(path: Path) -> Iterator[np.ndarray]:
    for frame in pl.scan_parquet(path).collect_batches(chunk_size=2**18):
        yield frame.to_numpy(order="c")


def _mini_batches() -> Iterator[list[str]]:
    from sklearn.cluster import MiniBatchKMeans

    def partial_fits() -> Any:
        model = MiniBatchKMeans(_K, batch_size=4096, random_state=0, compute_labels=False)
        for rows in _batches(path):
            for start in range(0, len(rows), 4096):
                model.partial_fit(rows[start : start + 4096])
        return model

    shoal.cluster(_file(8), _K, "kmeans", scale="none")  # so that the kernels are loaded
    _scan(path := _file(24))
    yield ["24M × 16, k = 6", "time", "objective on all rows"]
    seconds, found = _timed(lambda: shoal.cluster(path, _K, "kmeans", scale="none"))
    yield ["`shoal.cluster`", duration(seconds), f"{found.summary['scores']['inertia']:,.0f}"]
    seconds, model = _timed(partial_fits)
    cost = -sum(model.score(rows) for rows in _batches(path))
    yield ["`MiniBatchKMeans.partial_fit`, one pass", duration(seconds), f"{cost:,.0f}"]


def _chunk(number: int, n: int, k: int, apart: float) -> np.ndarray:
    centres = apart * np.random.default_rng(0).normal(size=(k, 32))
    rng = np.random.default_rng((1, number))
    rows = rng.standard_normal((n, 32))
    rows += centres[rng.integers(k, size=n)]
    return rows


def _spread(n: int, chunks: int, k: int, apart: float) -> Any:
    """Gaussian groups in 32 columns, made on the workers in turn and kept there."""
    import dask.array as da
    from distributed import get_client, wait

    client, size = get_client(), n // chunks
    homes = cycle(client.nthreads())
    parts = [
        client.submit(_chunk, number, size, k, apart, workers=[next(homes)])
        for number in range(chunks)
    ]
    X = da.concatenate([da.from_delayed(part, (size, 32), float) for part in parts])
    wait(X := X.persist())
    return X


@contextmanager
def _two_workers() -> Iterator[Any]:
    from distributed import Client, LocalCluster

    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _fits(k: int, *inputs: Any) -> list[tuple[float, Any]]:
    """The median seconds and a model for each input, interleaved, after a warm-up."""

    def fit(X: Any) -> tuple[float, Any]:
        return _timed(lambda: shoal.KMeans(k, random_state=0).fit(X))

    rounds = [list(map(fit, inputs)) for _ in range(ROUNDS + 1)][1:]
    return [
        (statistics.median(s for s, _ in runs), runs[0][1]) for runs in zip(*rounds, strict=True)
    ]


def _clusters() -> Iterator[list[str]]:
    from dask_ml.cluster import KMeans

    yield ["k-means", "two workers", "against", "its time", "ratio", "goal", "objective over its"]
    with _two_workers():
        X = _spread(2 * 10**6, 8, 16, 1.0)
        [(ours, model)] = _fits(16, X)
        KMeans(2, init_max_iter=1, max_iter=1).fit(X[::1000])
        theirs, other = _timed(lambda: KMeans(16, random_state=0).fit(X))
        cost, model.cluster_centers_ = model.inertia_, np.asarray(other.cluster_centers_)
        ratio = _marked(f"{theirs / ours:.1f}× as fast", theirs >= 3 * ours)
        cells = duration(ours), "dask-ml", duration(theirs), ratio, "3×"
        yield ["2M × 32, k = 16", *cells, f"{cost / -model.score(X):.4f}"]


def _threads() -> Iterator[list[str]]:
    yield ["k-means", "two workers", "two threads", "ratio", "at most", "objective over theirs"]
    n, chunks, k = 10**7, 20, 16
    X = np.empty((chunks, n // chunks, 32))
    parallel_map(lambda i: np.copyto(X[i], _chunk(i, n // chunks, k, 1.0)), range(chunks))
    with _two_workers():
        (ours, model), (theirs, other) = _fits(k, _spread(n, chunks, k, 1.0), X.reshape(n, 32))
    ratio = _marked(f"{ours / theirs:.2f}×", ours <= 1.5 * theirs)
    cells = duration(ours), duration(theirs), ratio, "1.5×"
    yield ["10M × 32, k = 16", *cells, f"{model.inertia_ / other.inertia_:.4f}"]


def _traffic() -> Iterator[list[str]]:
    from unittest.mock import patch

    from shoal.sources import cluster

    def recorded(client: Any, futures: list[Any]) -> list[Any]:
        results = fetch(client, futures)
        passes.append((len(futures), sent[-1:], results[0], time.perf_counter()))
        return results

    def dumps(*job: Any) -> bytes:
        sent.append(len(found := pickled(*job)))
        return found

    yield ["32 columns, k = 16", "tasks", "bytes to a task", "bytes back from a chunk", "a step"]
    fetch, pickled, steps = cluster.fetch, cluster._packed, {"max_iter": 6, "tol": 0}
    with _two_workers():
        X = abs(_spread(20_000, 200, 16, 0.2)).persist()
        for name, model in {
            "`KMeans`": shoal.KMeans(16, refine=False, **steps),
            "`FuzzyCMeans`": shoal.FuzzyCMeans(16, **steps),
            "`GaussianMixture`, full": shoal.GaussianMixture(16, **steps),
            "`NMF`": shoal.NMF(16, **steps),
        }.items():
            passes: list[Any] = []
            sent: list[int] = []
            with patch.multiple(cluster, fetch=recorded, _packed=dumps):
                model.set_params(random_state=0).fit(X)
            tasks, [out], back, _ = passes[-3]
            seconds = statistics.median(np.diff([one[3] for one in passes[-6:-1]]))
            yield [
                name,
                f"{tasks}",
                f"{out:,}",
                f"{len(pickle.dumps(back[0], 5)):,}",
                duration(seconds),
            ]


SECTIONS = [
    Section(
        "scale-files",
        "The command beyond memory",
        "`shoal cluster FILE -k 6 --method kmeans` on Parquet, as a whole process that also writes "
        "every row with its label. The file has 2.9 GiB. A plain scan is Polars "
        "adding up every column. The memory includes mapped files.",
        table=_files,
    ),
    Section(
        "scale-growth",
        "The command on ten times the rows",
        "The same command. The 80M rows are a folder of ten links to the file of 8M.",
        table=_growth,
    ),
    Section(
        "scale-batches",
        "Streaming k-means and mini-batches",
        "Both read the same Parquet file, unscaled, and are timed once. shoal's time includes "
        "judging, counting and describing the groups. The batches have 4,096 rows.",
        table=_mini_batches,
    ),
    Section(
        "scale-cluster",
        "k-means on Dask",
        "Two worker processes of one thread each, with the scheduler and client on the same two "
        "cores. The rows are float64, and already on the workers, half on each. All settings are "
        "the defaults. dask-ml is timed once.",
        table=_clusters,
    ),
    Section(
        "scale-threads",
        "Workers and threads",
        "The same cluster, beside the same fit on an array in memory while the cluster is idle.",
        table=_threads,
    ),
    Section(
        "scale-steps",
        "One step on a cluster",
        "200 chunks of only 100 rows on the same cluster, so the time is all overhead. The chunks "
        "that share a worker share a task.",
        table=_traffic,
    ),
]
