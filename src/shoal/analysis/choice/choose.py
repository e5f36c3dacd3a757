"""The choice of whatever the user left open.

It reads as its steps: sample, graph, specks, survey, a close look at the best k, levels.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from shoal.analysis.choice.candidates import Candidate
from shoal.analysis.choice.graph import NARROW_COLUMNS, RowGraph
from shoal.analysis.choice.levels import lowest_bic, pick_levels
from shoal.analysis.choice.limits import SmallGroupError
from shoal.analysis.choice.pool import Pool, Scored, best_at_each_k
from shoal.analysis.choice.result import Choice, Level
from shoal.analysis.choice.score import Measures
from shoal.analysis.choice.specks import find_specks, specks_cut_off
from shoal.analysis.job import CHOOSING_ROWS, ClusteringJob
from shoal.core.metrics import metric_for
from shoal.core.pool import parallel_map
from shoal.core.rows import Array
from shoal.methods.prototypes import fit_prototypes
from shoal.methods.table import METHODS

# Wide rows, such as sentence vectors, may hold hundreds of groups, so their first sample is larger,
# as far as the cells allow. Any sample grows when its best groups have too few rows.
_WIDE_ROWS = 30_000
_MOST_ROWS = 60_000
_MOST_CELLS = 24_000_000
_ROWS_A_GROUP = 45
_GROWTH = 4
# So many of the survey's k get every family's candidate. More find a slightly better one.
_SHORTLIST = 4
_WHOLE_RANGE = 12  # A range of up to this many k is tried in full.
_MOST_CLASSES = 40  # More are slow to fit, and a graph suggests them only for a cross-table.
# People who act on segments want a handful, so a narrow table of this many rows offers one such.
_HANDFUL = range(4, 9)
_HANDFUL_ROWS = 150
_SPECK_ROWS = 200  # of each speck, that its prototypes are made from
_MARGIN = 2.0  # standard errors by which a sampled group must exceed the smallest size


def choosing_rows(columns: int) -> int:
    """The size of the first sample."""
    if columns <= NARROW_COLUMNS:
        return CHOOSING_ROWS
    return min(_WIDE_ROWS, _most_rows(columns))


def _most_rows(columns: int) -> int:
    return min(_MOST_ROWS, max(_MOST_CELLS // columns, 1000))


def choose(job: ClusteringJob) -> Choice | None:
    """Choose the method, k, or both. None if the rows are too few to tell the allowed k apart."""
    n, d = job.matrix.shape
    size = choosing_rows(d) if job.method is None else min(choosing_rows(d), CHOOSING_ROWS)
    while True:
        chooser = _Chooser.of(job, size)
        if chooser is None:
            return None
        if size >= min(n, _most_rows(d)) or not chooser.needs_more_rows():
            return chooser.choose()
        size = min(size * _GROWTH, _most_rows(d))


@dataclass(frozen=True)
class _Chooser:
    job: ClusteringJob
    mass: Array
    """The numbers of the sampled rows that are in no speck, which are the pool's rows."""
    specks: list[Array]
    pool: Pool

    @classmethod
    def of(cls, job: ClusteringJob, size: int) -> "_Chooser | None":
        metric = metric_for(job.metric, job.p)
        mass = job.mostly_known(job.sampled_rows(size))
        rows = job.matrix if len(mass) == len(job.matrix) else job.matrix[mass]
        if not (rows[-1] != rows[0]).any() and not (rows != rows[0]).any():
            return None
        graph = RowGraph.of(rows, metric, job.seed, job.suits_sparse_rows)
        if job.method is not None:  # A named method is fitted on all rows, and must find its own.
            return cls(job, mass, [], Pool(graph))
        specks = find_specks(graph, job.matrix)
        pool = None if specks else Pool(graph)
        if pool is not None:
            specks = specks_cut_off(pool, job)
        smallest = job.limits.smallest(len(job.matrix))
        specks = [rows for rows in specks if len(rows) >= smallest]
        specks = sorted(specks, key=len, reverse=True)[: int(min(job.limits.most - 1, 1000))]
        if not specks:
            return cls(job, mass, [], pool or Pool(graph))
        mass = np.setdiff1d(mass, np.concatenate(specks), assume_unique=True)
        graph = RowGraph.of(job.matrix[mass], metric, job.seed, job.suits_sparse_rows)
        return cls(job, mass, specks, Pool(graph))

    def needs_more_rows(self) -> bool:
        if self.job.method is not None:
            return False
        ranked = best_at_each_k(self.pool.survey)
        return bool(ranked) and len(self.mass) < _ROWS_A_GROUP * ranked[0].k

    def choose(self) -> Choice | None:
        job = self.job
        ks = self._shortlist()
        if job.method is None:
            scored = self.pool.at(k for k in ks if k > 1)
        else:
            scored = self.pool.scored(self._named(job.method, ks))
        ranked = best_at_each_k([one for one in scored if self._is_large_enough(one, True)])
        needs_handful = self.pool.graph.is_narrow and len(self.mass) >= _HANDFUL_ROWS
        best = pick_levels(ranked, self.pool.scorer, self._is_handful if needs_handful else None)
        levels = [self._level(one.candidate, one.measures) for one in best]
        if not levels and self.specks and 1 in ks:
            levels = [self._level(Candidate("kmeans", np.zeros(len(self.mass), np.int32)))]
        if not levels and job.limits.min_size and not job.limits.bind_the_fit:
            raise SmallGroupError(self._none_large_enough())
        if not levels:
            return None
        surveyed = [] if job.method or job.limits.k else self.pool.survey
        has_all_rows = job.weighted is None and len(self.mass) == len(job.matrix)
        return Choice(
            levels=sorted(levels, key=lambda level: level.k),
            best=levels[0],
            chosen=levels[0],
            picked=self._picked,
            population=len(job.matrix),
            specks=[len(rows) for rows in self.specks],
            tried=[*scored, *(one for one in surveyed if one.k not in ks)],
            k_by_bic=lowest.k if (lowest := lowest_bic(ranked)) else None,
            graph=self.pool.graph.neighbours if has_all_rows else None,
        )

    def _is_handful(self, k: int) -> bool:
        return k + len(self.specks) in _HANDFUL

    def _shortlist(self) -> list[int]:
        """The numbers of groups in the mass at which to look closely."""
        limits = self.job.limits
        if limits.bind_the_fit and limits.fewest > self.pool.most:
            return []  # Nothing tells so many groups apart, so the fewest will do.
        possible = min(len(self.mass) // 2 + 1, self.pool.graph.n_distinct)
        if self.job.most_groups and limits.most == math.inf:
            possible = min(possible, max(self.job.most_groups, limits.fewest))
        allowed = [k for k in range(1, possible + 1) if limits.allows(k + len(self.specks))]
        if len(allowed) <= _WHOLE_RANGE and limits.most < math.inf:
            return allowed
        usable = [one for one in self.pool.survey if self._is_large_enough(one, False)]
        ranked = [one for one in best_at_each_k(usable) if one.k in set(allowed)]
        handful = [one for one in ranked if self._is_handful(one.k)]
        ks = {
            one.k
            for one in (*ranked[:_SHORTLIST], *pick_levels(ranked, self.pool.scorer), *handful[:1])
        }
        if self.job.method is not None:  # Its best k may be one that suits no other method.
            most = _HANDFUL[-1]
            if METHODS[self.job.method].models_categories:
                most = _WHOLE_RANGE
                ks = {k for k in ks if k <= _MOST_CLASSES}
            ks |= {k for k in allowed if 2 <= k <= min(most, self.pool.most)}
        if limits.bind_the_fit:  # A largest size may allow none of those.
            ks |= set(allowed[:1])
        return sorted(ks) or allowed[:2]

    def _named(self, name: str, ks: list[int]) -> list[Candidate]:
        """The user's method at each k. A hierarchy is built once."""
        method = METHODS[name]
        sample = self.job.sample_of(self.mass)
        fit = partial(sample.fit, method.k_chosen_by or name)
        ks = [k for k in ks if k > 1]
        if not ks:
            return []
        made = partial(self.pool.families.candidate, name, is_plain_fit=True)
        if method.models_categories:
            fits = parallel_map(fit, ks)
            candidates = [made(one.labels, bic=one.scores["bic"]) for one in fits]
        elif (tree := (first := fit(ks[0])).dendrogram) is not None:
            cuts = [tree.cut(min(k, tree.n_distinct)) for k in ks[1:]]
            candidates = list(map(made, [first.labels, *cuts]))
        else:
            others = parallel_map(lambda k: fit(k).labels, ks[1:])
            candidates = list(map(made, [first.labels, *others]))
        return [candidate for candidate, k in zip(candidates, ks, strict=True) if candidate.k == k]

    def _is_large_enough(self, one: Scored, is_final: bool) -> bool:
        """Whether every group will have the smallest size. A `is_final` check asks the model."""
        job = self.job
        if not job.limits.min_size or job.limits.bind_the_fit:
            return True
        share = self._mass_share / len(self.mass)  # of all rows, that one sampled row stands for
        needed = job.limits.smallest(len(job.matrix)) / len(job.matrix) / share
        is_sampled = len(self._picked) < len(job.matrix)
        needed += _MARGIN * math.sqrt(needed) * is_sampled - 1e-9
        if one.candidate.sizes.min() < needed:
            return False
        level = self._level(one.candidate)
        if level.is_plain_fit or not is_final:
            return True
        rows = job.matrix[self._picked]
        labels = fit_prototypes(rows, level.labels, job.metric, job.p, job.seed).predict(rows)
        return bool(np.bincount(labels)[: one.k].min() >= needed)

    def _none_large_enough(self) -> str:
        limits = self.job.limits
        groups = f"into {limits.k_text} groups " if limits.k_text else ""
        return (
            f"No grouping {groups}that was tried has {limits.smallest(len(self.job.matrix)):,} "
            "rows or more in every group. Lower --min-size, or ask for fewer groups."
        )

    @property
    def _mass_share(self) -> float:
        return 1 - sum(map(len, self.specks)) / len(self.job.matrix)

    @property
    def _speck_rows(self) -> list[Array]:
        return [rows[:: -(-len(rows) // _SPECK_ROWS)] for rows in self.specks]

    @property
    def _picked(self) -> Array:
        return np.concatenate([self.mass, *self._speck_rows])

    def _level(self, candidate: Candidate, measures: Measures | None = None) -> Level:
        """A candidate with the specks as further groups."""
        k = candidate.k
        counts = [len(rows) for rows in self._speck_rows]
        speck_labels = np.arange(k, k + len(counts), dtype=np.int32).repeat(counts)
        speck_shares = [len(rows) / len(self.job.matrix) for rows in self.specks]
        return Level(
            method=candidate.method,
            labels=np.concatenate([candidate.labels, speck_labels]),
            shares=np.append(candidate.sizes / len(self.mass) * self._mass_share, speck_shares),
            measures=measures,
            options=candidate.options,
            is_plain_fit=candidate.is_plain_fit and not self.specks,
        )
