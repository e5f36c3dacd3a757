"""Gradient descent on UMAP's loss, by Adam (Kingma and Ba 2015).

Two points at distance d have the similarity q = 1 / (1 + a d²ᵇ). An edge of weight w pulls its ends
together by the gradient of w log q, and random pairs are pushed apart by that of log(1 - q).

umap-learn draws edges in proportion to their weights and moves both ends at once. Here a point gets
the force that it would expect from an epoch of that: the pull of all its edges, and the push of
some negative samples, weighted by its degree and by `_PUSH`. It reads only the last epoch's
positions and moves only itself, so threads can't change the result.

A panel of points fills the lanes of a vector. Their edges are stored in the sliced ELLPACK format:
first edges side by side, then second edges, and so on. Points are sorted by their number of edges,
so that little is padding. The points of a panel share their negative samples.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.driver import iterate
from shoal.core.jit.compile import inline, kernel
from shoal.core.pool import parallel_map
from shoal.core.rows import Array, Csr
from shoal.core.simd.intrinsics import full, gather, item, load, store
from shoal.core.simd.math import rough_power
from shoal.core.simd.vector import Vec, maximum, minimum, sqrt

TASK = "UMAP"

_PANEL = 32
_LARGEST_FORCE = 4.0  # of one pair along one axis, as in umap-learn
_SOFTENING = 1e-3  # is added to a squared distance that divides the push, as in umap-learn
_TINY = 1e-12
# Adam's decay rates. The forces change quickly, so both are far below the usual ones.
_MOMENTUM_DECAY = 0.7
_SQUARE_DECAY = 0.9
# Pairs times dimensions in a task: enough to be worth waking a thread.
_TASK_COST = 2**19
# Samples in an epoch, for each unit of `negative_sample_rate`. Fewer are quicker but noisier.
_SAMPLES = 4
# The push is this many times that of umap-learn's original optimiser. That adds about 0.01 to the
# trustworthiness on images and sentence vectors. More would narrow the gaps between groups.
_PUSH = 3.0


class Forces(NamedTuple):
    """The constants of the loss."""

    a: float
    b: float
    repulsion_strength: float = 1.0
    negative_sample_rate: int = 5


class _Panels(NamedTuple):
    """A graph's edges. A slice holds one edge for each point of a panel."""

    starts: Array  # each panel's first slice
    offsets: Array  # slices by lanes: where the far end starts in the flat targets
    weights: Array  # slices by lanes; 0 in the padding
    degrees: Array  # each point's sum of weights


class _Epoch(NamedTuple):
    targets: Array  # the positions that pull and push, flat
    negatives: Array  # offsets in `targets`, in random order
    first_negatives: Array  # for each panel, where its samples start in `negatives`
    samples: int
    a: float
    b: float
    pull: float  # the factor of an edge's weight
    push: float  # the factor of a point's degree, for each sample
    step: float


class _State(NamedTuple):
    """The moving points. Each array is panels by dimensions by lanes."""

    positions: Array
    momenta: Array
    squares: Array  # the running mean square of the force; panels by lanes


@inline
def _add_force(forces: Array, differences: Array, factor: Vec, weight: Vec) -> None:
    for at in range(0, len(forces), _PANEL):
        force = factor * load(differences, at, _PANEL)
        force = maximum(minimum(force, _LARGEST_FORCE), -_LARGEST_FORCE)
        store(forces, at, load(forces, at, _PANEL) + weight * force)


@kernel
def _move_panels(
    panels: _Panels,
    epoch: _Epoch,
    state: _State,
    first: int,
    stop: int,
    forces: Array,
    differences: Array,
    moved: Array,
) -> None:
    """One step for some panels. `moved` gets their positions too, as points by dimensions."""
    positions = state.positions
    dimensions = positions.shape[1]
    a = np.float32(epoch.a)
    b = np.float32(epoch.b)
    zero = full(0.0, positions, _PANEL)
    for panel in range(first, stop):
        own = panel * dimensions * _PANEL
        for axis in range(dimensions):
            store(forces, axis * _PANEL, zero)

        for edges in range(
            panels.starts[panel] * _PANEL, panels.starts[panel + 1] * _PANEL, _PANEL
        ):
            rdist = zero + _TINY
            for axis in range(dimensions):
                ends = gather(epoch.targets[axis:], load(panels.offsets, edges, _PANEL))
                difference = ends - load(positions, own + axis * _PANEL, _PANEL)
                store(differences, axis * _PANEL, difference)
                rdist += difference * difference
            odds = a * rough_power(rdist, b)  # (1 - q) / q
            factor = (b + b) * odds / (rdist + rdist * odds)
            weights = load(panels.weights, edges, _PANEL) * epoch.pull
            _add_force(forces, differences, factor, weights)

        weights = load(panels.degrees, panel * _PANEL, _PANEL) * epoch.push
        for sample in range(epoch.samples):
            target = item(epoch.negatives, epoch.first_negatives[panel] + sample)
            rdist = zero + _TINY
            for axis in range(dimensions):
                position = load(positions, own + axis * _PANEL, _PANEL)
                difference = position - item(epoch.targets, target + axis)
                store(differences, axis * _PANEL, difference)
                rdist += difference * difference
            factor = (b + b) / ((rdist + _SOFTENING) * (1.0 + a * rough_power(rdist, b)))
            _add_force(forces, differences, factor, weights)

        square = zero + _TINY
        for axis in range(dimensions):
            force = load(forces, axis * _PANEL, _PANEL)
            square += force * force
        square += _SQUARE_DECAY * (load(state.squares, panel * _PANEL, _PANEL) - square)
        store(state.squares, panel * _PANEL, square)
        step = epoch.step / sqrt(square)
        for axis in range(dimensions):
            at = own + axis * _PANEL
            force = load(forces, axis * _PANEL, _PANEL) + _TINY
            momentum = force + _MOMENTUM_DECAY * (load(state.momenta, at, _PANEL) - force)
            store(state.momenta, at, momentum)
            store(positions, at, load(positions, at, _PANEL) + step * momentum)
            for lane in range(_PANEL):
                moved[panel * _PANEL + lane, axis] = positions[panel, axis, lane]


def _as_panels(graph: Csr, order: Array, offsets: Array) -> _Panels:
    """The rows of `graph` in that order, longest first. `offsets` has one for each column."""
    n = len(order)
    counts = np.diff(graph.starts)
    starts = np.append(0, counts[order[::_PANEL]].cumsum())
    panel, lane = np.divmod(np.argsort(order), _PANEL)
    # A point's edges lie a slice apart, from its lane of its panel's first slice on.
    places = np.repeat((starts[panel] - graph.starts[:-1]) * _PANEL + lane, counts)
    places += np.arange(0, len(places) * _PANEL, _PANEL)
    ends = np.zeros(starts[-1] * _PANEL, np.int32)
    ends[places] = offsets[graph.columns]
    weights = np.zeros(len(ends), np.float32)
    weights[places] = graph.values
    degrees = np.zeros((len(starts) - 1) * _PANEL, np.float32)
    degrees[:n] = np.bincount(np.arange(n).repeat(counts), graph.values, n)[order]
    return _Panels(starts, ends, weights, degrees)


def _tasks(panels: _Panels, samples: int, dimensions: int) -> list[tuple[int, int]]:
    """Ranges of panels of about one cost."""
    count = len(panels.starts) - 1
    costs = (panels.starts[:-1] + samples * np.arange(count)) * _PANEL * dimensions
    firsts = np.unique(costs // _TASK_COST, return_index=True)[1].tolist()
    return list(zip(firsts, [*firsts[1:], count], strict=True))


def descend(
    graph: Csr,
    start: Array,
    forces: Forces,
    steps: Array,
    exaggerations: Array,
    seed: int,
    fixed: Array | None = None,
) -> Array:
    """The float32 positions of the graph's rows, after an epoch for each of the `steps`.

    A step is about the farthest that a point moves in its epoch, and an exaggeration multiplies the
    pull. The graph's columns are the same points, or else points that are `fixed`. In that case,
    where a row ends does not depend on the other rows.
    """
    n, dimensions = start.shape
    n_targets = graph.shape[1]
    rng = np.random.default_rng(seed)
    order = np.argsort(-np.diff(graph.starts), kind="stable")
    ranks = np.empty(n, np.int32)
    ranks[order] = np.arange(n)
    target_ranks = ranks if fixed is None else np.arange(n_targets, dtype=np.int32)
    panels = _as_panels(graph, order, target_ranks * dimensions)
    n_panels = len(panels.starts) - 1

    current = np.zeros((n_panels * _PANEL, dimensions), np.float32)
    current[:n] = start[order]
    moved = current.copy()
    positions = current.reshape(n_panels, _PANEL, dimensions).transpose(0, 2, 1).copy()
    state = _State(positions, np.zeros_like(positions), np.zeros((n_panels, _PANEL), np.float32))

    samples = _SAMPLES * forces.negative_sample_rate
    shuffled = rng.permutation(n_targets).astype(np.int32) * dimensions
    negatives = np.resize(shuffled, n_targets + samples)
    push = _PUSH * forces.repulsion_strength * forces.negative_sample_rate / samples
    tasks = _tasks(panels, samples, dimensions)

    def advance(left: int) -> tuple[int, float]:
        nonlocal current, moved
        done = len(steps) - left
        if fixed is None:
            first_negatives = rng.integers(n_targets, size=n_panels)
        else:
            first_negatives = np.full(n_panels, rng.integers(n_targets))
        # Adam's correction for averages that start at zero.
        unbiased = (1 - _SQUARE_DECAY ** (done + 1)) ** 0.5 / (1 - _MOMENTUM_DECAY ** (done + 1))
        epoch = _Epoch(
            targets=(current if fixed is None else fixed).reshape(-1),
            negatives=negatives,
            first_negatives=first_negatives,
            samples=samples,
            a=forces.a,
            b=forces.b,
            pull=2.0 * exaggerations[done],  # an edge is drawn from both its ends
            push=push,
            step=steps[done] * unbiased,
        )

        def move(task: tuple[int, int]) -> None:
            workspace = np.empty((2, dimensions * _PANEL), np.float32)
            _move_panels(panels, epoch, state, *task, workspace[0], workspace[1], moved)

        parallel_map(move, tasks)
        current, moved = moved, current
        return 1, np.inf

    iterate(advance, len(steps), 0, TASK)
    return current[ranks]
