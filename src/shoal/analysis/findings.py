"""One run from a table to its groups, and the record of everything that it found."""

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal.analysis.blank_rows import blank_note, fit_with_blanks
from shoal.analysis.categories import CLASSES, select_columns
from shoal.analysis.choice.limits import SmallGroupError
from shoal.analysis.choice.result import Choice, Level
from shoal.analysis.describe.given_names import (
    NewNames,
    generated_names,
    shown_names,
    updated_names,
)
from shoal.analysis.describe.grouped_rows import GroupedRows
from shoal.analysis.describe.profiles import Profiles, profile
from shoal.analysis.grouping import check_sizes, form_groups, make_choice
from shoal.analysis.indicators import indicator_columns
from shoal.analysis.job import CHOOSING_ROWS, ClusteringJob
from shoal.analysis.kinds.choose import in_words_of_kind, kind_of
from shoal.analysis.label_counts import AllRows, ranks_by_size
from shoal.analysis.privacy import (
    Names,
    naming_column,
    shown_column,
    shown_levels,
    unless_account,
    unless_contacts,
)
from shoal.analysis.request import Request, checked
from shoal.analysis.rules.find import Rule, find_rules
from shoal.analysis.text.columns import forming_with_text, most_groups, unused_model_note
from shoal.analysis.trust.judge import Trust, judge
from shoal.analysis.truth import compare, read_truth
from shoal.analysis.variables import marked_variables
from shoal.core.errors import InputError, capture_warnings
from shoal.core.metrics import COLUMNWISE_METRICS, usual_name
from shoal.core.pool import parallel_map
from shoal.core.progress import report
from shoal.methods.evaluation.gold import Agreement
from shoal.methods.evaluation.labels import EncodedLabels
from shoal.methods.options import Options
from shoal.methods.table import METHODS, Fit
from shoal.tables.columns.classify import (
    Column,
    as_category,
    forming,
    read_columns,
    unless_survey_weight,
)
from shoal.tables.columns.one_unit import one_unit_note
from shoal.tables.columns.prepare import Preparation, prepare
from shoal.tables.columns.scaling import Scale
from shoal.tables.entries.meaning import refuse_transactions
from shoal.tables.read.sources import read_table
from shoal.tables.table import Note, Table
from shoal.tables.wording import count, listing

if TYPE_CHECKING:
    from shoal.analysis.describe.totals import Totals
    from shoal.analysis.like.numbering import Lineage


@dataclass(frozen=True)
class Judging:
    """Judging takes many fits, so it waits until its result is wanted."""

    job: ClusteringJob
    choice: Choice | None
    method: str
    labels: np.ndarray

    @cached_property
    def trust(self) -> Trust:
        return judge(self.job, self.choice, self.method, self.labels)


@dataclass(frozen=True)
class Findings:
    request: Request
    table: Table
    columns: list[Column]
    """Every column of the table."""
    used: list[Column]
    """The columns that formed the groups."""
    scale: Scale
    preparation: Preparation
    matrix: np.ndarray
    method: str
    fit: Fit
    ranks: np.ndarray
    """For each of the method's labels, the group's number; the last entry maps -1 to itself."""
    labels: np.ndarray
    profiles: Profiles
    notes: list[Note]
    column_notes: dict[str, list[Note]]
    choice: Choice | None
    """None if nothing was searched."""
    judging: Judging
    gold: Agreement | None
    all_rows: AllRows | None = None
    """All rows, if the table and everything that follows its rows hold only a sample."""
    blank: int = 0
    """How many of all rows have no value in any column that formed the groups."""
    for_choice: "Callable[[Choice], Findings] | None" = None
    """Forms and describes the groups of another level, from the same prepared rows."""
    kind: str = "rows"
    totals: "Totals | None" = None
    """With described columns or weights."""
    weights: np.ndarray | None = None
    """Of the table's rows."""
    lineage: "Lineage | None" = None
    """Of a refit."""
    given_names: Mapping[int, str] = field(default_factory=dict)
    """The user's names, by group. Only `named` sets them."""

    def named(self, names: NewNames) -> "Findings":
        """With the user's `names` added to any that were given before."""
        given = updated_names(self._generated_names, self.given_names, names)
        groups = [replace(g, given_name=given.get(g.number)) for g in self.profiles.groups]
        return replace(self, given_names=given, profiles=replace(self.profiles, groups=groups))

    @property
    def group_names(self) -> tuple[str, ...]:
        """Each group's name: the user's, or else the generated one."""
        return shown_names(self._generated_names, self.given_names)

    @property
    def _generated_names(self) -> tuple[str, ...]:
        described = {group.number: group.generated_name for group in self.profiles.groups}
        return generated_names(described, self.numbers)

    def at(self, level: Level) -> "Findings":
        """The findings at one of the choice's levels."""
        assert self.choice is not None
        assert self.for_choice is not None
        return self if level is self.choice.chosen else self.for_choice(self.choice.at(level))

    @property
    def trust(self) -> Trust:
        return self.judging.trust

    @cached_property
    def grouped(self) -> GroupedRows:
        """The report and the table of groups share it, so that each column is measured once."""
        return GroupedRows(self.labels, len(self.profiles.sizes), self.weights)

    @cached_property
    def names(self) -> Names | None:
        """What the report calls the rows, beside their numbers."""
        return naming_column(self.table, self.columns, label_column(self.table, self.request))

    @cached_property
    def rules(self) -> list[Rule]:
        """For each described group."""
        return find_rules(self.table, self.labels, self.profiles, self.weights)

    @cached_property
    def left_out(self) -> list[str]:
        """The columns that were not read, as they form no groups. `--ignore` hides one for good."""
        hidden = set(self.table.find(self.request.ignore, True))
        return [c.name for c in self.columns if c.role == "ignored" and c.name not in hidden]

    @property
    def options(self) -> Options:
        """The method's options that were given, checked."""
        return self.judging.job.options

    @property
    def all_notes(self) -> list[Note]:
        """The `notes`, and what was sampled to choose and judge the groups."""
        return [*self.notes, *_sampling_notes(self.choice, self.trust, self.rows - self.blank)]

    @property
    def rows(self) -> int:
        return self.all_rows.rows if self.all_rows else len(self.labels)

    @property
    def k(self) -> int:
        return len(self.numbers)

    @property
    def numbers(self) -> list[int]:
        """The groups' numbers: 0 to k - 1, unless a refit has left gaps."""
        return np.flatnonzero(self.profiles.sizes).tolist()

    @property
    def noise(self) -> int:
        return self.rows - int(self.profiles.sizes.sum())

    @property
    def headline(self) -> str:
        rest = f", and {self.noise:,} in none" if self.noise else ""
        return f"{count(self.k, 'group')} among {count(self.rows, 'row')}{rest}"

    def remarks(self) -> list[str]:
        """Every note as a sentence that names its column and its flag, and quotes no cell."""
        own = [(name, note) for name, notes in self.column_notes.items() for note in notes]
        return [note.sentence() for note in self.all_notes] + [
            f"{self.table.quoted(name)}: {note.sentence()}" for name, note in own
        ]

    def notable_remarks(self) -> list[str]:
        """The notes for the terminal: the columns' first, and one for those that share a gist."""
        alike: dict[str | Note, list[tuple[str, Note]]] = {}
        for name, notes in self.column_notes.items():
            for note in (note for note in notes if note.notable):
                alike.setdefault(note.gist or note, []).append((self.table.quoted(name), note))
        said = []
        for (name, note), *others in alike.values():
            shown = replace(note, text=f"{note.gist}.") if others and note.gist else note
            about = listing([name, *(other for other, _ in others)], 4)
            said.append(f"{about}: {shown.sentence(quoting=True)}")
        return said + [note.sentence(quoting=True) for note in self.all_notes if note.notable]


class Ready(NamedTuple):
    """A table with its columns read and prepared. The fields are as in `Findings`."""

    table: Table
    columns: list[Column]
    used: list[Column]
    scale: Scale
    preparation: Preparation
    matrix: np.ndarray
    done: dict[str, list[Note]]
    truth: EncodedLabels | None
    kind: str = "rows"
    population: int = 0
    """The rows of the whole file, if the table is a sample of them."""
    by_classes: bool = False
    """Whether the columns were prepared for latent classes, which an open method then becomes."""
    selection_notes: tuple[Note, ...] = ()

    def settled(self, request: Request) -> Request:
        """The request with the metric that the kind calls for."""
        return replace(request, metric="haversine") if self.kind == "places" else request

    @property
    def blank_rows(self) -> np.ndarray:
        """The rows that have no value in any used column."""
        return self.preparation.blank_rows([column.values for column in self.used])

    def job(self, request: Request) -> ClusteringJob:
        method, metric, options = checked(self.settled(request))
        method = method or (CLASSES if self.by_classes else None)
        # The values may be the caller's own, and change before the groups are judged.
        masks = (mask for column in self.used if len(mask := column.missing))
        matrix = self.matrix
        if len(blank := self.blank_rows):
            if len(blank) == len(matrix):
                raise InputError("No row has a value in any column that could form groups.")
            matrix = np.delete(matrix, blank, axis=0)
            masks = (np.delete(mask, blank) for mask in masks)
        limits = request.limits.narrowed(self.population or len(matrix))
        job = ClusteringJob(
            matrix=matrix,
            missing=[mask for mask in masks if mask.any()],
            method=method,
            limits=limits.as_share_of(self.population) if self.population else limits,
            metric=metric,
            p=request.p,
            seed=request.seed,
            options=options,
            indicators=indicator_columns(self.preparation),
            like=request.like,
            most_groups=most_groups(self.used, len(matrix)),
            variables=marked_variables(self.preparation) if method == CLASSES else (),
        )
        if (weights := request.row_weights(self.table)) is None:
            return job
        from shoal.analysis.weights import weighted_job

        return weighted_job(job, np.delete(weights, blank))


def find_groups(data: Any, request: Request, quiet: bool = False) -> Findings:
    """Read, prepare, group, describe, judge.

    A command is `quiet`: the method's warnings become notes, and nothing is left for later.
    """
    checked(request)
    if request.like is None:
        table = read_table(data, request.reading)
    else:
        from shoal.analysis.like.request import read_like

        table, request = read_like(data, request)
    ready = get_ready(table, request)
    try:
        return _group(ready, request, quiet)
    except SmallGroupError:
        if (binding := request.with_min_size_binding()) is None:
            raise
    return _group(ready, binding, quiet)


def _group(ready: Ready, request: Request, quiet: bool) -> Findings:
    job = ready.job(request)

    def findings_for(choice: Choice | None) -> Findings:
        with capture_warnings(quiet) as caught:
            method, fitted = form_groups(job, choice)
        weights = job.weighted.weights if job.weighted else None
        ranks = rank_groups(fitted.labels, asked_k(job, choice), weights)
        at_once = quiet and (choice is None or choice.chosen is choice.best)
        found = conclude(request, ready, choice, method, fitted, ranks, caught, at_once=at_once)
        return replace(found, for_choice=findings_for)

    return findings_for(make_choice(job))


def asked_k(job: ClusteringJob, choice: Choice | None) -> int:
    """How many groups the method was asked for, or 0."""
    return choice.chosen.k if choice else job.limits.k or 0


def get_ready(
    table: Table, request: Request, revise: Callable[[Column], Column] | None = None
) -> Ready:
    """`revise` has the last word on each column, unless the user chose the columns."""
    if aside := request.aside(table):
        ready = get_ready(table, aside.for_the_rest(request), revise)
        return ready._replace(columns=aside.among(ready.columns))
    if request.like is not None:
        from shoal.analysis.like.preparation import ready_like

        return ready_like(table, request, revise)
    if usual_name(request.metric) == "haversine":
        if request.scale not in ("auto", "none", False):
            raise InputError("The haversine distance needs unscaled angles. Leave out --scale.")
        request = replace(request, scale="none")
    scale = _scale(request.scale, table)
    metric = usual_name(request.metric)
    if metric == "correlation" and request.scale == "auto":
        scale = "none"  # A scale for each column would change every row's shape.
    if metric in COLUMNWISE_METRICS and request.scale != "auto":
        raise InputError(f"The {metric} distance has its own scale. Leave out --scale.")
    report("Preparing the columns")
    chosen, ignored = (set(table.find(names, True)) for names in (request.columns, request.ignore))
    label_column(table, request)  # A wrong name is refused before the work.
    withheld, truth = read_truth(table, request.truth)
    ignored |= {withheld.name} if withheld else set()
    one_unit = request.scale == "auto" and metric not in COLUMNWISE_METRICS
    reading = request.reading_of(table)
    columns = read_columns(table, reading, chosen, ignored, one_unit)
    columns = [withheld if withheld and withheld.name == c.name else c for c in columns]
    if table.height == 1 and table.kind != "array":
        raise InputError("The table has only one row of data, so there is nothing to group.")
    if not chosen:
        columns = list(map(revise, columns)) if revise else columns
        columns = [unless_survey_weight(unless_account(column, table)) for column in columns]
        columns = list(map(unless_contacts, columns))
        if request.kind is None and table.origin is None:
            refuse_transactions(table, columns)
    if (kind := kind_of(table, columns, request)) != "rows" or table.origin:
        from shoal.analysis.kinds.prepare import prepare_kind

        prepared = prepare_kind(kind, table, columns, request, scale, _models_categories(request))
        return Ready(table, *prepared, truth, kind=kind)
    if metric in COLUMNWISE_METRICS:
        if metric == "hamming":
            columns = [as_category(column, table) for column in columns]
        used = forming(columns, bool(chosen), with_categories=True)
        return Ready(table, columns, used, "range", *prepare(table, used, "range"), truth)
    if _models_categories(request):
        used = forming(columns, bool(chosen), with_categories=True)
    else:
        columns, used = forming_with_text(
            table, columns, bool(chosen), request.text_model, request.seed
        )
    used, by_classes, notes = select_columns(columns, used, request)
    if request.scale == "auto" and all(column.in_one_unit for column in used):
        scale = "common"
    elif table.kind != "array" and any(column.in_one_unit for column in used):
        return get_ready(table, replace(request, scale=scale), revise)  # Each is on its own.
    return Ready(
        table,
        columns,
        used,
        scale,
        *prepare(table, used, scale, by_classes),
        truth,
        by_classes=by_classes,
        selection_notes=notes,
    )


def _models_categories(request: Request) -> bool:
    method = METHODS.get(str(request.method).lower())
    return method is not None and method.models_categories


def label_column(table: Table, request: Request) -> str | None:
    return None if request.label is None else table.find_one(request.label, "--label")


def _for_showing(ready: Ready) -> Ready:
    """With private levels masked. The preparation keeps the true ones, to label new rows."""
    columns = {column.name: shown_column(column, ready.table) for column in ready.columns}
    truth = ready.truth
    if truth is not None:
        name = next((column.name for column in ready.columns if column.role == "truth"), "")
        classes = list(map(str, truth.names))
        if (shown := shown_levels(name, classes)) != classes:
            truth = truth._replace(names=np.array(shown, object))
    used = [columns[column.name] for column in ready.used]
    return ready._replace(columns=list(columns.values()), used=used, truth=truth)


def conclude(
    request: Request,
    ready: Ready,
    choice: Choice | None,
    method: str,
    fitted: Fit,
    ranks: np.ndarray,
    caught: list[warnings.WarningMessage],
    all_rows: AllRows | None = None,
    at_once: bool = True,
) -> Findings:
    """Describe the groups of a fit to the job's rows, and judge them `at_once` or when asked."""
    ready = _for_showing(ready)
    describe = profile
    if request.like is not None:
        from shoal.analysis.like import numbering

        ranks, all_rows = numbering.inherited_ranks(request.like, fitted, ranks, all_rows)
        describe = numbering.profile_with_gaps
    said = dict.fromkeys([*fitted.notes, *(str(warning.message) for warning in caught)])
    judging = Judging(ready.job(request), choice, method, ranks[fitted.labels])
    fitted = fit_with_blanks(fitted, ready.blank_rows)
    labels = ranks[fitted.labels]
    blank = all_rows.blank if all_rows else len(labels) - len(judging.labels)
    weights = request.row_weights(ready.table)
    totals = all_rows.totals if all_rows else None
    if totals is None and (aside := request.aside(ready.table)):
        totals = aside.totals(ready.table, labels)
    jobs: list[Callable[[], Any]] = [lambda: judging.trust] if at_once else []
    jobs.append(partial(describe, ready.matrix, labels, ready.used, weights))
    profiles = parallel_map(operator.call, jobs)[-1]
    if choice is None or choice.chosen is choice.best:
        check_sizes(request.limits, all_rows.sizes if all_rows else profiles.sizes)
    if all_rows:
        in_groups = totals.weights if totals and weights is not None else None
        profiles = profiles.with_sizes(all_rows.sizes, all_rows.rows, in_groups)
    found = Findings(
        totals=totals,
        weights=weights,
        request=ready.settled(request),
        kind=ready.kind,
        table=ready.table,
        columns=ready.columns,
        used=ready.used,
        scale=ready.scale,
        preparation=ready.preparation,
        matrix=ready.matrix,
        method=method,
        fit=fitted,
        ranks=ranks,
        labels=labels,
        profiles=profiles,
        notes=[
            *ready.table.notes,
            *blank_note(blank),
            *ready.selection_notes,
            *_weighting_notes(ready.table, request, judging),
            *_spare_categories(ready),
            *(one_unit_note(ready.scale, len(ready.used)) if ready.kind == "rows" else ()),
            *unused_model_note(request.text_model, ready.used),
            *(Note(text, notable=True) for text in said),
        ],
        choice=choice,
        judging=judging,
        gold=compare(ready.truth, labels),
        column_notes={c.name: [*c.notes, *ready.done.get(c.name, ())] for c in ready.columns},
        all_rows=all_rows,
        blank=blank,
    )
    found = in_words_of_kind(found)
    return found if request.like is None else numbering.with_lineage(found)


def _spare_categories(ready: Ready) -> Iterator[Note]:
    """In a survey, say, the answers that matter may be the ones that were left out."""
    spare = sum(column.role == "category" for column in ready.columns)
    if spare > max(len(ready.used), 3) and all(column.role == "number" for column in ready.used):
        text = f"{spare:,} columns of categories only describe the groups, which the "
        yield Note(f"{text}{len(ready.used)} of numbers formed.", "--columns", notable=True)


def _weighting_notes(table: Table, request: Request, judging: Judging) -> Iterator[Note]:
    if request.weights is not None:
        from shoal.analysis.weights import weight_column, weighting_note

        label = table.quoted(weight_column(table, request))
        yield weighting_note(label, judging.job, judging.choice is not None)


def _sampling_notes(choice: Choice | None, trust: Trust, rows: int) -> Iterator[Note]:
    if choice is not None and choice.is_sampled and rows > CHOOSING_ROWS:
        yield Note(
            f"The groups were chosen on a random sample of {len(choice.picked):,} rows. "
            f"All {rows:,} were then labelled.",
            notable=True,
        )
    if trust.stability.rows < rows:
        scored = len(trust.scores.silhouettes)
        yield Note(
            f"The stability was judged on a random sample of "
            f"{trust.stability.rows:,} rows"
            + (f", and the scores on one of {scored:,}." if scored < rows else ".")
        )


def _scale(scale: str | bool, table: Table) -> Scale:
    choices: dict[str | bool, Scale] = {
        "auto": "none" if table.kind == "array" else "robust",
        "robust": "robust",
        "standard": "standard",
        "none": "none",
        True: "standard",
        False: "none",
    }
    if scale not in choices:
        raise InputError(f"The scale must be auto, robust, standard or none, not {scale!r}.")
    return choices[scale]


def rank_groups(labels: np.ndarray, k: int = 0, weights: np.ndarray | None = None) -> np.ndarray:
    """Number the groups from the largest down; equal sizes in order of their first rows."""
    rows = np.flatnonzero(labels >= 0)
    sizes = np.bincount(labels[rows], None if weights is None else weights[rows], k)
    first = np.full(len(sizes), len(labels))
    np.minimum.at(first, labels[rows], rows)
    return ranks_by_size(sizes, first)
