"""`factor()` and its result."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from shoal.analysis.factors.findings import (
    FactorFindings,
    FactorRequest,
    describe_factors,
    find_factors,
    saved_factors_of,
)
from shoal.analysis.factors.pairs import pair_table, pairs_of
from shoal.analysis.factors.saved import Ids, SavedFactors, scored_lists
from shoal.api.arguments import Names, Where, as_names, write_file
from shoal.core.errors import InputError
from shoal.methods.factor.recommend.heap import Ranked
from shoal.report.factors.sections import factor_report
from shoal.report.page import framed
from shoal.storage import file as storage
from shoal.tables.entries.records import Hints
from shoal.tables.table import as_reading
from shoal.tables.wording import count


class Factors:
    """The factors that `factor` found. Printing it lists them; a notebook shows its report.

    One that comes from `load` does all but `report`.
    """

    def __init__(self, result: FactorFindings | SavedFactors) -> None:
        self._findings = None if isinstance(result, SavedFactors) else result
        self._saved = result if isinstance(result, SavedFactors) else saved_factors_of(result)

    @property
    def k(self) -> int:
        """The number of factors."""
        return int(self._saved.item_factors.shape[1])

    @property
    def summary(self) -> dict[str, Any]:
        """Counts, held-out scores, each factor's name and items and notes, as in summary.json."""
        return self._saved.summary

    @property
    def users(self) -> list[str | int]:
        """The users' ids, in the order of `user_factors`."""
        return _all_of(self._saved.users)

    @property
    def items(self) -> list[str | int]:
        """The items' ids, in the order of `item_factors`."""
        return _all_of(self._saved.items)

    @property
    def user_factors(self) -> np.ndarray:
        """Users by factors, none negative. Factor 0 is the most important."""
        return np.array(self._saved.user_factors)

    @property
    def item_factors(self) -> np.ndarray:
        """Items by factors, none negative."""
        return np.array(self._saved.item_factors)

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """The pairs of items that are bought or liked together more than chance explains.

        A row for each pair, the surest first, as in pairs.csv. `count` users have both, and
        `confidence` is their share of those who have `item_a`. `lift` is the count over what it
        would be if the two were independent.
        """
        if self._findings is None:
            return pair_table(pairs_of(self._saved.model), self._saved)
        return pair_table(self._findings.pairs, self._saved)

    def recommend(
        self,
        users: Any,
        n: int = 10,
        *,
        titles: bool = False,
        allow: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> list[Any]:
        """For each user, a list of the `n` best items that the user doesn't have, best first.

        One id alone gives one list. An unknown user gets what is popular and liked. With `titles`,
        items are given by name and not by id. Only items in `allow` are listed, and none in
        `exclude`; both take ids or titles. With `return_scores`, a list holds (item, score) pairs.
        """
        saved = self._saved
        places = saved.users.find(_several(users))
        ranked = saved.model.recommend(places, saved.list_length(n), self._allowed(allow, exclude))
        lists = self._lists(ranked, titles, return_scores)
        return lists[0] if _is_one(users) else lists

    def recommend_for(
        self,
        items: Any,
        n: int = 10,
        *,
        scores: ArrayLike | None = None,
        titles: bool = False,
        allow: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> list[Any]:
        """One list, as from `recommend`, for a newcomer who likes these items, by id or title.

        Their ratings or counts may be given as `scores`, or `items` may map each to its own. A
        title matches whatever its case, accents, year or leading "The". If it could be several
        items or none, the `InputError` lists the nearest.
        """
        saved = self._saved
        places, values = self._newcomer(items, scores)
        allowed = self._allowed(allow, exclude)
        ranked = saved.model.recommend_for(places, values, saved.list_length(n), allowed)
        return self._lists(ranked, titles, return_scores)[0]

    def similar(
        self,
        items: Any,
        n: int = 10,
        *,
        titles: bool = False,
        allow: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> list[Any]:
        """For each item, by id or title, a list of the `n` items most like it. See `recommend`."""
        saved = self._saved
        places = saved.lookup.one_each(_several(items))
        ranked = saved.model.similar(places, saved.list_length(n), self._allowed(allow, exclude))
        lists = self._lists(ranked, titles, return_scores)
        return lists[0] if _is_one(items) else lists

    def because(self, user: Any, item: Any, n: int = 3, *, titles: bool = False) -> list[Any]:
        """Up to `n` of a user's items that did most to recommend `item`, the strongest first."""
        saved = self._saved
        [place] = saved.users.find([user]).tolist()
        [target] = saved.lookup.one_each([item]).tolist()
        causes = saved.model.because(place, target, saved.list_length(n))
        return list(map(self._show(titles), causes.tolist()))

    def because_for(
        self,
        items: Any,
        item: Any,
        n: int = 3,
        *,
        scores: ArrayLike | None = None,
        titles: bool = False,
    ) -> list[Any]:
        """As `because`, for the newcomer of `recommend_for`."""
        saved = self._saved
        places, values = self._newcomer(items, scores)
        [target] = saved.lookup.one_each([item]).tolist()
        causes = saved.model.because_for(places, values, target, saved.list_length(n))
        return list(map(self._show(titles), causes.tolist()))

    def _newcomer(
        self, items: Any, scores: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if isinstance(items, Mapping):
            if scores is not None:
                raise InputError("Give the scores either in a mapping or as scores, not both.")
            scores = list(items.values())
        places = self._saved.lookup.one_each(_several(items))
        if scores is None:
            return np.unique(places), None
        try:
            values = np.asarray(scores, np.float64).ravel()
        except (TypeError, ValueError) as error:
            raise InputError("The scores must be numbers.") from error
        if len(values) != len(places):
            given = f"{count(len(places), 'item')}, but {count(len(values), 'score')}"
            raise InputError(f"Each item needs one score, and there are {given}.")
        return places, values

    def _allowed(self, allow: Any, exclude: Any) -> np.ndarray | None:
        lists = (None if items is None else _several(items) for items in (allow, exclude))
        return self._saved.allowed(*lists)

    def _show(self, titles: bool) -> Callable[[int], str | int]:
        return self._saved.name if titles else self._saved.items.__getitem__

    def _lists(self, ranked: Ranked, titles: bool, with_scores: bool) -> list[list[Any]]:
        show = self._show(titles)
        return [
            [(show(place), score) if with_scores else show(place) for place, score in picks]
            for picks in scored_lists(ranked)
        ]

    def report(self, path: Where) -> Path:
        """Write the report, one HTML file that needs no network, and return its path."""
        if self._findings is None:
            raise InputError("A saved model can't write its report again.")
        page = factor_report(self._findings).encode()
        return write_file(path, lambda file: file.write(page), self._findings.entries.path)

    def save(self, path: Where) -> Path:
        """Write the model file, which `load` and `shoal recommend` read, and return its path."""
        source = None if self._findings is None else self._findings.entries.path
        return write_file(path, lambda file: storage.save(self._saved, file), source)

    def __repr__(self) -> str:
        if self._findings is None:
            return f"A saved factorisation: {count(self.k, 'factor')}"
        return describe_factors(self._findings)

    def _repr_html_(self) -> str | None:
        return None if self._findings is None else framed(factor_report(self._findings))


def _all_of(ids: Ids) -> list[str | int]:
    return [ids[place] for place in range(len(ids.texts))]


def _is_one(ids: Any) -> bool:
    return isinstance(ids, str | bytes) or not isinstance(ids, Iterable)


def _several(ids: Any) -> list[Any]:
    return [ids] if _is_one(ids) else list(ids)


def factor(
    data: Any,
    k: int | None = None,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    value: str | int | None = None,
    kind: str | None = None,
    names: Any = None,
    layout: str | None = None,
    ignore: Names = None,
    label: str | None = None,
    seed: int = 0,
    separator: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    missing: Iterable[float] | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Factors:
    """Place users and items in a non-negative space of `k` factors, and describe each factor.

    Parameters
    ----------
    data : path, pandas or Polars frame, array, SciPy sparse matrix, or list of baskets
        Long (a row for each user and item), wide (users by items), or one basket a line.
    k : int, optional
        The number of factors. By default, the fewest that predict held-out entries about as well
        as any number does.
    user, item, value : column names, optional
        For long data. With `value="none"`, each row counts as one.
    kind : "ratings" or "counts", optional
        Whether an absent entry is unknown or zero.
    names : path, frame or mapping, optional
        The items' ids and titles.
    layout : "long", "wide" or "baskets", optional
    label : column name, optional
        The column of users or of items, for the report to show even if it holds contact details
        or account numbers.
    ignore, seed, separator, header, decimal, missing, sheet, encoding
        As for `cluster`.

    Raises
    ------
    InputError
        If the data or a parameter can't be used, or the data could be read in two ways.

    Examples
    --------
    >>> import shoal
    >>> baskets = [{"tea", "milk"}, {"gin", "tonic"}] * 20 + [{"gin"}]
    >>> shoal.factor(baskets, k=2).recommend(41, n=1)
    ['tonic']
    """
    reading = as_reading(separator, header, decimal, missing, sheet, encoding)
    hints = Hints(user, item, value, kind, layout, as_names(ignore), reading)
    return Factors(find_factors(data, FactorRequest(k, hints, names, seed, label)))
