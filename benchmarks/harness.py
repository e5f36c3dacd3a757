"""Races between shoal and its peers: the same data, interleaved, the median of several rounds."""

import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

import shoal

ROUNDS = 3
_LEAST_SECONDS = 0.03  # quicker calls are repeated to fill this
_PAUSE = 0.12  # OpenMP and BLAS threads spin this long after a call, and would slow the next
_HOPELESS = 2.0  # a peer this much slower than another is timed once
_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"

Call = Callable[[], Any]


@dataclass
class Race:
    """The calls to time. `check` compares shoal's result with the fastest peer's, in words."""

    shoal: Call
    peers: dict[str, Call]
    check: Callable[[Any, Any], str] = lambda ours, theirs: ""
    #: Calls that take seconds are warmed up by these smaller ones instead of by themselves.
    warm_up: list[Call] = field(default_factory=list)
    #: The calls start other processes, whose memory is not measured.
    starts_processes: bool = False


@dataclass
class Workload:
    """A race, built when its turn comes, and the speed-up that it should reach."""

    name: str
    make: Callable[[], Race]
    goal: float
    threads: int | None = None  # for every contestant; by default, all cores

    def __str__(self) -> str:
        return self.name + (", one thread" if self.threads == 1 else "")


@dataclass
class Section:
    """A part of a page of figures: races, or a `table` of others with its header first."""

    key: str
    title: str
    method: str
    workloads: list[Workload] = field(default_factory=list)
    table: Callable[[], Iterable[list[str]]] | None = None


@dataclass
class Result:
    """Median seconds and peak megabytes, for shoal and for the fastest peer."""

    workload: Workload
    peer: str
    seconds: tuple[float, float]
    megabytes: tuple[float, float]
    check: str

    @property
    def ratio(self) -> float:
        return self.seconds[1] / self.seconds[0]


def _status(name: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1000


def measure(call: Call) -> tuple[Any, float, float]:
    """One call's result, its seconds, and the megabytes that it added at its peak (on Linux)."""
    linux = sys.platform == "linux"
    if linux:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS") if linux else 0.0
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result, seconds, max(_status("VmHWM") - before, 0.0) if linux else float("nan")


def _time(call: Call) -> float:
    start, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _LEAST_SECONDS or not calls:
        call()
        calls += 1
    return seconds / calls


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    shoal.set_threads(count)
    for_processes = dict.fromkeys(_THREAD_VARIABLES, str(count)) if count else {}
    with threadpool_limits(count), patch.dict(os.environ, for_processes):
        yield
    shoal.set_threads()


def run(workload: Workload, quick: bool = False) -> Result:
    """Run one race; if `quick`, only to find losses: one round, on one thread, by CPU time."""
    race = workload.make()
    with _threads(1 if quick else workload.threads):
        return (_run_once if quick else _run_rounds)(workload, race)


def _cpu_clock() -> float:
    """The CPU seconds of this process, and of those that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _cpu_time(call: Call) -> tuple[Any, float]:
    start, calls = _cpu_clock(), 0
    while (seconds := _cpu_clock() - start) < _LEAST_SECONDS or not calls:
        result = call()
        calls += 1
    return result, seconds / calls


def _run_once(workload: Workload, race: Race) -> Result:
    race.shoal()
    ours, seconds = _cpu_time(race.shoal)
    peers = {name: _cpu_time(call) for name, call in race.peers.items()}
    peers = {k: _cpu_time(race.peers[k]) if v[1] < 0.2 else v for k, v in peers.items()}
    peer = min(peers, key=lambda name: peers[name][1])
    theirs, unknown = peers[peer], float("nan")
    return Result(
        workload, peer, (seconds, theirs[1]), (unknown, unknown), race.check(ours, theirs[0])
    )


def _let_rest(contestant: str, workload: Workload) -> None:
    """shoal's own threads sleep as soon as they are idle."""
    if contestant != "shoal" and workload.threads != 1:
        time.sleep(_PAUSE)


def _run_rounds(workload: Workload, race: Race) -> Result:
    calls = {"shoal": race.shoal, **race.peers}
    for call in race.warm_up or calls.values():
        call()
    _let_rest("all", workload)
    results, megabytes, times = {}, {}, {}
    for name, call in calls.items():
        results[name], seconds, megabytes[name] = measure(call)
        times[name] = [seconds if seconds > 10 * _LEAST_SECONDS else _time(call)]
        _let_rest(name, workload)
    fastest = min(times[name][0] for name in race.peers)
    names = [name for name in calls if name == "shoal" or times[name][0] < _HOPELESS * fastest]
    for _ in range(ROUNDS - 1):
        for name in names:
            times[name].append(_time(calls[name]))
            _let_rest(name, workload)
    median = {name: statistics.median(times[name]) for name in names}
    peer = min(names[1:], key=median.__getitem__)
    seconds, memory = (median["shoal"], median[peer]), (megabytes["shoal"], megabytes[peer])
    if race.starts_processes:
        memory = float("nan"), float("nan")
    return Result(workload, peer, seconds, memory, race.check(results["shoal"], results[peer]))


def duration(seconds: float) -> str:
    """A time, to three digits, in a unit that suits it."""
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"
