"""What `shoal cluster` and `shoal factor` put in their folders."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import polars as pl

from shoal.analysis.describe.given_names import NAME_COLUMN, name_cells
from shoal.analysis.describe.group_table import GroupTable, as_frame, group_table
from shoal.analysis.describe.piece_sums import Sums, added_up
from shoal.analysis.findings import Findings
from shoal.analysis.saved_clustering import SavedClustering
from shoal.analysis.summary import summarise
from shoal.core.pool import parallel_map
from shoal.report.clusters.sections import cluster_report
from shoal.report.output.drafts import Parts, Writer
from shoal.report.output.folder import GROUPS, MODEL, Destination
from shoal.report.output.pieces import labels_writer
from shoal.storage.file import save
from shoal.tables.read.sources import is_parquet
from shoal.tables.write import csv_notes, free_name, write_columns, write_csv, write_parquet

if TYPE_CHECKING:
    from shoal.analysis.factors.findings import FactorFindings
    from shoal.analysis.factors.saved import SavedFactors

_ARRAY_LABELS = "labels.npy"
FACTOR_TABLES = ["factors-users.csv", "factors-items.csv", "pairs.csv"]


def labels_name(source: Path) -> str:
    return "labels.parquet" if is_parquet(source) else "labels.csv"


def write_clusters(findings: Findings, destination: Destination, labels: str) -> dict[str, Any]:
    """Write every file, and return what summary.json holds."""
    table, column = findings.table, free_name(findings.table, "cluster")
    added: dict[str, np.ndarray | pl.Series] = {column: findings.labels}
    if findings.fit.confidence is not None:
        added[free_name(table, "confidence")] = np.round(findings.fit.confidence, 4)
    headings = {"label_column": column}
    if findings.given_names:
        headings["name_column"] = free_name(table, NAME_COLUMN)
        added[headings["name_column"]] = name_cells(findings.group_names, findings.labels)

    apostrophes: list[int] = []
    sums: list[Sums] = []
    all_rows = findings.all_rows

    def write_labels(file: BinaryIO) -> None:
        if table.kind == "parquet":
            write_parquet(table, added, file)
        else:
            plain = {one.name for one in findings.columns if one.plain}
            apostrophes.append(write_csv(table, added, file, plain))

    def write_array(file: BinaryIO) -> None:
        np.save(file, all_rows.labels(findings.ranks) if all_rows else findings.labels)

    @cache
    def groups() -> GroupTable:
        return group_table(findings, added_up(sums) if all_rows else None)

    def write_model(file: BinaryIO) -> None:
        save(replace(saved, profile=groups().for_model()), file)

    def write_groups(file: BinaryIO) -> None:
        frame = as_frame(groups().cells, findings.group_names)
        write_columns([(cells.name, cells) for cells in frame], file, table.needs_bom)

    jobs: list[Callable[[], Any]] = [lambda: SavedClustering.of(findings, summarise(findings))]
    tables: dict[str, Writer | Parts] = {labels: write_labels}
    if all_rows:
        tables[labels] = labels_writer(findings, all_rows, column, apostrophes, sums)
    else:
        jobs.append(groups)  # Now, since the report needs the same medians.
    saved = parallel_map(operator.call, jobs)[0]
    if table.kind == "array":
        tables[_ARRAY_LABELS] = write_array
    return destination.write(
        tables,
        lambda: cluster_report(findings),
        saved,
        lambda: csv_notes(sum(apostrophes), table),
        {GROUPS: write_groups, MODEL: write_model},
        **headings,
    )


def write_factors(
    findings: "FactorFindings", saved: "SavedFactors", destination: Destination
) -> dict[str, Any]:
    """Write every file, and return what summary.json holds."""
    from shoal.analysis.factors.pairs import pair_table
    from shoal.report.factors.sections import factor_report

    model, entries = findings.model, findings.entries
    main_user_factors = findings.tastes.model.main_factors()
    users = [
        (entries.users.heading, entries.users.ids),
        ("entries", pl.Series(np.diff(model.seen_starts))),
        *_factor_columns(saved.user_factors, model.user_biases, main_user_factors),
    ]
    items = [
        (entries.items.heading, entries.items.ids),
        *([] if entries.titles is None else [("name", entries.titles)]),
        ("entries", pl.Series(model.item_counts)),
        *_factor_columns(saved.item_factors, model.item_biases, findings.main_item_factors),
    ]
    pair_columns = pair_table(findings.pairs, saved).with_columns(pl.col(pl.Float64).round(6))
    pairs = [(column.name, column) for column in pair_columns]
    apostrophes: list[int] = []

    def write(columns: list[tuple[str, pl.Series]], file: BinaryIO) -> None:
        apostrophes.append(write_columns(columns, file))

    writers = [partial(write, users), partial(write, items), partial(write, pairs)]
    tables: dict[str, Writer] = dict(zip(FACTOR_TABLES, writers, strict=True))
    return destination.write(
        tables, lambda: factor_report(findings), saved, lambda: csv_notes(sum(apostrophes))
    )


def _factor_columns(
    weights: np.ndarray, biases: np.ndarray, main: np.ndarray
) -> list[tuple[str, pl.Series]]:
    return [
        ("main_factor", pl.Series(main)),
        *([("bias", pl.Series(biases, dtype=pl.Float32))] if biases.any() else []),
        *((f"factor_{number}", pl.Series(column)) for number, column in enumerate(weights.T)),
    ]
