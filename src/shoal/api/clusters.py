"""`cluster()` and its result."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.analysis.describe.given_names import NAME_COLUMN, name_cells, names_summary
from shoal.analysis.describe.group_table import GroupTable, as_frame, group_table, sizes_in
from shoal.analysis.findings import Findings
from shoal.analysis.request import Request
from shoal.analysis.rules.find import rules_summary
from shoal.analysis.saved_clustering import Labelled, SavedClustering
from shoal.analysis.streamed import find_groups_in
from shoal.analysis.summary import describe, outline, summarise
from shoal.api.arguments import Names, Where, as_names, snapshot, write_file
from shoal.core.errors import InputError
from shoal.report.clusters.sections import cluster_report
from shoal.report.page import framed
from shoal.storage import file as storage
from shoal.tables.table import as_reading
from shoal.tables.wording import count, shorten
from shoal.tables.write import free_name, labelled_frame

if TYPE_CHECKING:
    from shoal.api.comparison import Comparison


class Clustering:
    """The groups that `cluster` found. Printing it lists them; a notebook shows its report.

    One that comes from `load` has no rows, and so no `labels` and no `report`.
    """

    def __init__(self, result: Findings | SavedClustering, path: Path | None = None) -> None:
        self._result = result
        self._path = path  # from which it was loaded

    @cached_property
    def _saved(self) -> SavedClustering:
        result = self._result
        return (
            result
            if isinstance(result, SavedClustering)
            else SavedClustering.of(result, summarise(result))
        )

    @cached_property
    def _predictor(self) -> SavedClustering:
        """What would be saved, less the summary, for which the groups would have to be judged."""
        result = self._result
        if isinstance(result, SavedClustering):
            return result
        return SavedClustering.of(result, names_summary(result) | {"method": result.method})

    @cached_property
    def _reference_model(self) -> SavedClustering:
        """Enough for a comparison or a refit, which need no judging either."""
        result = self._result
        if isinstance(result, SavedClustering):
            return result
        return SavedClustering.of(result, outline(result) | names_summary(result))

    @property
    def _findings(self) -> Findings:
        if isinstance(self._result, SavedClustering):
            raise InputError("A saved model holds no rows to label or report on. Use predict.")
        return self._result

    @property
    def labels(self) -> np.ndarray:
        """Each row's group, or -1 for none. Without `like`, group 0 is the largest."""
        found = self._findings
        return found.all_rows.labels(found.ranks) if found.all_rows else found.labels.copy()

    @property
    def units(self) -> Any:
        """With `by` or `transpose`, a Polars frame of what was grouped, with its groups."""
        table = self._findings.table
        if table.origin is None:
            raise InputError("Only a clustering with by or transpose has units. Use labels.")
        added: dict[str, Any] = {free_name(table, "cluster"): self.labels}
        if self._predictor.given_names:
            added[free_name(table, NAME_COLUMN)] = name_cells(self.names, self.labels)
        return labelled_frame(table, added)

    @property
    def k(self) -> int:
        """The number of groups."""
        return int(self._predictor.summary["k"])

    @property
    def method(self) -> str:
        """The name of the method that formed the groups."""
        return str(self._predictor.summary["method"])

    @property
    def names(self) -> list[str]:
        """Each group's name, by its number: the one given to `named`, or else the generated one."""
        return list(self._predictor.names)

    def named(self, names: Mapping[int, str | None]) -> "Clustering":
        """The same groups under your own names, such as `{1: "Savers"}`. Nothing is fitted again.

        This result stays as it is. Groups that are left out keep their names, and None brings
        back the generated one. No two groups may have the same name.
        """
        return Clustering(self._result.named(names), self._path)

    @property
    def profile(self) -> Any:
        """A Polars frame with a row for each group, as in groups.csv.

        It has the group's number, name and size and, for each column of the data, its typical
        value, its range and its share of the total, in the data's own units.
        """
        result = self._result
        if isinstance(result, SavedClustering):
            return as_frame(result.profile or sizes_in(result.summary), result.names)
        return as_frame(self._group_table.cells, result.group_names)

    @cached_property
    def _group_table(self) -> GroupTable:
        return group_table(self._findings)

    @cached_property
    def levels(self) -> list["Clustering"]:
        """Up to five groupings of the same rows, from coarse to fine. This result is one of them.

        There are others only if shoal chose k. A loaded model lists them in its `summary` alone.
        """
        found = self._result
        if isinstance(found, SavedClustering) or found.choice is None:
            return [self]
        chosen = found.choice.chosen
        levels = [
            self if level is chosen else Clustering(found.at(level))
            for level in found.choice.levels
        ]
        for level in levels:
            vars(level)["levels"] = levels
        return levels

    @property
    def structure(self) -> str:
        """Whether the data has groups at all: `"distinct"`, `"weak"` or `"none"`."""
        return str(self.summary["structure"])

    @property
    def summary(self) -> dict[str, Any]:
        """Sizes, scores, column roles, group descriptions and notes, as in summary.json."""
        return self._saved.summary

    @property
    def rules(self) -> list[dict[str, Any]]:
        """For each group, a few plain conditions that describe it, and how well they do.

        Each has `cluster`, `text`, `conditions`, `precision` and `recall`. `matches` rows meet the
        conditions, and `right` of those are among the group's `size`. They are also in `summary`.
        """
        found = self._result
        if isinstance(found, Findings):
            return rules_summary(found.rules, found.columns)
        if not isinstance(rules := found.summary.get("rules"), list):
            raise InputError("This model was saved without rules. Form the groups again for them.")
        return rules

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """The group of each new row, prepared as the fitted rows were.

        Columns are matched by name, or by position where there are no names. `separator`,
        `header`, `decimal`, `sheet` and `encoding` are as for `cluster`. Unusable cells give a
        warning.
        """
        return self._label(data, reading).labels

    def predict_names(self, data: Any, **reading: Any) -> list[str | None]:
        """The name of each new row's group, or None for a row that is in none. See `predict`."""
        return name_cells(self.names, self._label(data, reading).labels).to_list()

    def memberships(self, data: Any, **reading: Any) -> np.ndarray:
        """New rows by groups: the share of each row that belongs to each group. See `predict`.

        For the methods `"soft"`, `"fuzzy"`, `"gaussian"` and `"classes"`. Each row adds up to 1.
        """
        return self._predictor.memberships(self._label(data, reading))

    def distances(self, data: Any, **reading: Any) -> np.ndarray:
        """New rows by groups: the distance to each centre, in prepared columns. See `predict`.

        A group that is kept as several prototypes is as far as the nearest of them. A model that
        holds its rows, as that of a named hierarchy or graph method does, gives no distances.
        """
        return self._predictor.distances(self._label(data, reading))

    def compare(
        self, data: Any, *, labels: Any = None, id: str | int | None = None, **reading: Any
    ) -> "Comparison":
        """What has changed between the fitted rows and `data`, which is read as by `predict`.

        The result has the groups' sizes, the columns that shifted, and the rows that fit no group.
        If a column identifies the rows, or `id` names one, it also says who moved where. The old
        `labels` are then this result's own, those beside a loaded model, or a file or frame that
        has the id and `cluster`.
        """
        from shoal.api.comparison import compare

        fitted = self._path if isinstance(self._result, SavedClustering) else self._result
        return compare(self._reference_model, data, as_reading(**reading), fitted, labels, id)

    def _label(self, data: Any, reading: dict[str, Any]) -> Labelled:
        labelled = self._predictor.label(data, as_reading(**reading))
        for note in labelled.notes:
            warnings.warn(note, stacklevel=3)
        return labelled

    def to_sql(
        self,
        table: str,
        dialect: str = "duckdb",
        *,
        column: str | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> str:
        """One SELECT of all the columns of `table` and `cluster`, which has `predict`'s labels.

        If groups were given names, `cluster_name` follows. Groups that were formed from free text,
        or with `by` or `transpose`, are refused.

        Parameters
        ----------
        table : str
            The table's name, such as `"customers"` or `"sales.customers"`.
        dialect : "duckdb", "sqlite", "postgres", "bigquery" or "snowflake"
        column : str, optional
            Another name for `cluster`, for a table that has such a column already.
        rename : dict, optional
            What the table calls columns of the fitted data, as in `{"Annual Income": "income"}`.
        """
        from shoal.sql.export import to_sql

        return to_sql(self._predictor, table, dialect, column, rename)

    def report(self, path: Where) -> Path:
        """Write the report, one HTML file that needs no network, and return its path."""
        page = cluster_report(self._findings).encode()
        return write_file(path, lambda file: file.write(page), self._findings.table.path)

    def save(self, path: Where) -> Path:
        """Write the model file, which `load` and `shoal predict` read, and return its path."""
        saved, source = self._saved, None
        if isinstance(self._result, Findings):
            # A large file is read again for it. If that is gone, the model must still be saved.
            with suppress(InputError, OSError):
                saved = replace(saved, profile=self._group_table.for_model())
            source = self._result.table.path
        return write_file(path, lambda file: storage.save(saved, file), source)

    def __repr__(self) -> str:
        if isinstance(self._result, SavedClustering):
            return f"A saved clustering: {count(self.k, 'group')}, by {shorten(self.method)}"
        return describe(self._result)

    def _repr_html_(self) -> str | None:
        return (
            None
            if isinstance(self._result, SavedClustering)
            else framed(cluster_report(self._result))
        )


def cluster(
    data: Any,
    k: int | tuple[int, int] | None = None,
    method: str = "auto",
    *,
    min_size: int | float | str | None = None,
    max_size: int | float | str | None = None,
    equal: bool = False,
    metric: str = "euclidean",
    p: float | None = None,
    columns: Names = None,
    ignore: Names = None,
    describe: Names = None,
    weights: str | int | None = None,
    truth: Any = None,
    label: str | int | None = None,
    by: str | int | None = None,
    transpose: bool = False,
    kind: str | None = None,
    scale: str | bool = "auto",
    text_model: str | Path | None = None,
    like: "Clustering | Where | None" = None,
    seed: int = 0,
    separator: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    missing: Iterable[float] | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Clustering:
    """Put the rows of a table into groups, describe them, and say how far to trust them.

    Parameters
    ----------
    data : path, pandas, Polars or Dask frame, or array
        A path names a CSV or TSV file, packed or not, a workbook, a Parquet or .npy file, or a
        folder of Parquet files. One with more than 1 GB of rows is read in pieces.
    k : int or (int, int), optional
        The number of groups, or the fewest and the most to choose between. Without it, shoal
        chooses freely.
    min_size : int, float or str, optional
        The smallest group to allow: a number of rows, or a share of them such as 0.05 or `"5%"`.
        If no free grouping has it, k-means with size limits forms the groups.
    max_size : int, float or str, optional
        The largest group to allow, likewise. It chooses k-means with size limits, which bind the
        rows of `data` and not `predict`.
    equal : bool
        Make the sizes equal, to within one row, in the same way.
    method, metric : str
        How the groups are formed, and how the distance between rows is measured.
        With `"auto"`, shoal chooses the method.
    p : float
        The power of the `"minkowski"` metric.
    columns, ignore : name or list of names
        The only columns to use, and columns to leave out. An array's are named by position.
    describe : name or list of names
        Columns that form no groups. Each group gets their mean or rate, total and share of the
        total, in `summary["described"]`.
    weights : name, optional
        The column that says how much each row counts, as in a survey: in the fit, the choice and
        every share and average. A row of weight 0 still gets a group.
    truth : name, or one label for each row, optional
        Gold labels to compare the groups with. They never form the groups.
    label : name, optional
        The column that names the rows in the report. By default it is an id or a name, and never
        contact details or account numbers.
    by : name, optional
        Group the values of this column, such as customers or countries, each from all its rows.
        `labels` and `predict` then give a group for each value, in sorted order: see `units`.
    transpose : bool
        Group the columns, and not the rows.
    kind : "rows", "transactions", "curves" or "places", optional
        What to take the table for. By default it is worked out, and the result says which.
    scale : "auto", "robust", "standard" or "none"
        `"standard"` gives each number column mean 0 and standard deviation 1. `"robust"` also
        tames long tails and stray values. `"auto"` is `"robust"` for a table and `"none"` for an
        array, but leaves many columns in one unit, such as pixels, on one scale.
        True means `"standard"` and False `"none"`.
    text_model : str or path, optional
        How free text becomes numbers: `"words"`, or a sentence model's folder or its name on the
        Hugging Face Hub. The default is a sentence model if the extra `text` is installed.
    like : Clustering or path, optional
        An earlier result, its model file or its folder. The fit starts from its preparation, method
        and groups, and keeps their numbers and names. `summary["like"]` says which are new or gone.
    seed : int
        The same seed gives the same groups.
    separator, header, decimal : optional
        For a text file that can't be worked out: its separator, the number of the row with its
        column names (from 1; 0 for none), and its decimal mark.
    missing : list of numbers, optional
        The numbers that mean "missing", in place of the codes that would be detected.
    sheet : str or int, optional
        A workbook's sheet, by its name or its number from 1, in place of the one with most data.
    encoding : str, optional
        A text file's encoding, such as `"windows-1250"`, in place of the one that is detected.
    **options
        The named method's own options, such as `min_cluster_size` for `"hdbscan"`,
        `covariance_type` for `"gaussian"` or `time_limit` for `"exact"`. They are named as in the
        method's estimator, and `shoal cluster --help` lists them all.

    Raises
    ------
    InputError
        If the data or a parameter can't be used. It is a `ValueError`.

    Examples
    --------
    >>> import shoal
    >>> shoal.cluster([[0, 0], [0, 1], [1, 0], [9, 9], [9, 8]], k=2).labels.tolist()
    [0, 0, 0, 1, 1]
    """
    request = Request(
        k=k,
        min_size=min_size,
        max_size=max_size,
        equal=equal,
        method=method,
        metric=metric,
        p=p,
        options=options,
        columns=as_names(columns),
        ignore=as_names(ignore),
        describe=as_names(describe),
        weights=weights,
        truth=truth,
        label=label,
        by=by,
        transpose=transpose,
        kind=kind,
        text_model=None if text_model is None else str(text_model),
        scale=scale,
        seed=seed,
        like=_earlier_model(like),
        reading=as_reading(separator, header, decimal, missing, sheet, encoding),
    )
    return Clustering(find_groups_in(snapshot(data), request))


def _earlier_model(like: Any) -> SavedClustering | None:
    if like is None:
        return None
    if isinstance(like, Clustering):
        return like._reference_model
    if not isinstance(like, str | os.PathLike):
        raise InputError(f"like takes a clustering or a model's path, not a {type(like).__name__}.")
    return storage.load_clustering(Path(like).expanduser())
