"""Fitting latent classes by maximum likelihood: the columns, a search, and EM on all rows.

`kernels.py` has the model, `columns.py` what keeps a class from collapsing onto one value, and
`search.py` the starts. Equal rows are fitted once, with their weights added.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from shoal.core.blocks import Block, Blocks, LazyBlocks, joined
from shoal.core.driver import warn_unconverged
from shoal.core.duplicates import first_occurrences
from shoal.core.errors import warn
from shoal.core.memory import require_memory
from shoal.core.rows import Array, read_only
from shoal.methods.classes.coding import WEIGHT_SLOT
from shoal.methods.classes.columns import Columns, describe_columns
from shoal.methods.classes.em import EM
from shoal.methods.classes.kernels import NUMBER_SLOTS, whole_vectors
from shoal.methods.classes.model import ClassModel
from shoal.methods.classes.search import Search
from shoal.methods.classes.squarem import Squarem
from shoal.methods.kmeans.coreset import poisson_sample
from shoal.methods.mixture.inputs import MixtureBlocks, check_no_inf, dense, drop_zero_weights
from shoal.methods.start import Start
from shoal.methods.variables import Variable

TASK = "Latent class analysis"
STARTS = 16

# A small table has more local maxima and cheaper starts. It gets up to this many, for about this
# many cells times classes in a step of them all.
_MOST_STARTS = 64
_WORK_OF_STARTS = 600_000

# A larger sample ranks the starts more nearly as all rows would, and takes longer.
_LEAST_SAMPLE = 5000
_SAMPLE_PER_CLASS = 200
_TABLES_AT_ONCE = 8  # of parameters or statistics for all starts, at the peak of a search


class ClassSettings(NamedTuple):
    """The parameters of `LatentClasses`, already checked."""

    k: int
    n_init: int | None = None  # None suits the size of the table
    max_iter: int = 1000
    tol: float = 1e-8
    seed: int = 0


class ClassFit(NamedTuple):
    """A model, and how it came about."""

    model: ClassModel
    steps: int  # on all rows, after the search
    converged: bool
    sample_size: int | None  # the rows that were searched, if not all


def fit_classes(
    block: Block | LazyBlocks,
    variables: Sequence[Variable],
    settings: ClassSettings,
    groups: Start | None = None,
) -> ClassFit:
    """Fit rows from any source. Those without weight are left out. `groups` replace the search."""
    k = settings.k
    rng = np.random.default_rng(settings.seed)
    data = drop_zero_weights(block, check_no_inf, whole_vectors(k))
    n = data.shape[0] if data.in_memory is not None else sum(data.collect(lambda one: one.size))
    sample = _draw_sample(data, n, k, rng)
    columns = describe_columns(data, sample, variables)
    coding = columns.coding
    slots = coding.first_number + NUMBER_SLOTS * len(coding.centres)
    affordable = _WORK_OF_STARTS // (sample.size * len(variables) * k)
    starts = settings.n_init or min(max(affordable, STARTS), _MOST_STARTS)
    require_memory(
        _TABLES_AT_ONCE * 8 * slots * starts * k,
        f"A search for {k:,} classes among {len(coding.levels):,} levels",
        "Merge rare levels, or lower n_init.",
    )
    distinct = _merged(sample)
    is_whole = sample.size == n
    if is_whole and distinct.size < k:
        warn(
            f"Only {distinct.size} of the {k} classes have rows, because there are only "
            f"{distinct.size} distinct rows."
        )
    if groups is None:
        start = Search(distinct, sample.size, columns, k, rng).best(starts)
    else:
        start = _classes_of(groups, columns, slots)
    if is_whole:
        data = MixtureBlocks(distinct, k)
    elif data.in_memory is not None and distinct.size < sample.size:
        data = MixtureBlocks(_merged(data.in_memory), whole_vectors(k))
    em = Squarem(EM(data, columns, n), coding.first_number, settings.tol)
    run = em.run(start, settings.max_iter, TASK)
    if not run.converged and settings.tol > 0:
        warn_unconverged(TASK, settings.max_iter)
    model = ClassModel.of(coding, run.parameters)
    return ClassFit(model, run.steps, run.converged, None if is_whole or groups else sample.size)


def _classes_of(groups: Start, columns: Columns, slots: int) -> Array:
    """One class for each group's rows. A row is added to each, so that no level is ruled out."""
    classes = []
    for rows in groups.groups:
        em = EM(MixtureBlocks(Block(read_only(rows)), 1), columns, len(rows))
        classes.append(em.run(np.zeros((slots, 1, 1)), 1, 0.0, TASK, pseudocount=1.0).parameters)
    parameters = np.concatenate(classes, axis=2)
    parameters[WEIGHT_SLOT, 0] = np.log(groups.shares)
    return parameters


def _draw_sample(data: Blocks, n: int, k: int, rng: Generator) -> Block:
    size = max(_LEAST_SAMPLE, _SAMPLE_PER_CLASS * k)
    if n <= 2 * size:
        return data.gathered()
    weight = data.weight()
    seed = int(rng.integers(2**63))

    def draw(block: Block) -> Block:
        """Half of the sample goes by weight, and half by row in case a few rows have most of it."""
        shares = block.weighted(np.array(1 / weight)) + 1 / n
        return poisson_sample(block, shares * (size / 2), seed)

    return joined(data.collect(draw))


def _merged(block: Block) -> Block:
    """The distinct rows, each with the weight of all its copies."""
    firsts = first_occurrences(dense(block.rows))
    weights = np.bincount(firsts, block.weights if len(block.weights) else None)
    kept = np.flatnonzero(weights)
    rows = block.rows if len(kept) == block.size else block.take(kept).rows
    return Block(rows, read_only(weights[kept].astype(np.float64)))
