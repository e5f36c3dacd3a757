"""The groups' names, put in a table that is already written. It is never held whole."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import polars as pl

from shoal.analysis.describe.given_names import NAME_COLUMN
from shoal.core.errors import InputError
from shoal.report.output.drafts import Parts, Writer
from shoal.tables.write import free_among, inert_cells


class NamedTable:
    """A CSV file, a Parquet file or a folder of parts, with a column of the groups' numbers."""

    def __init__(self, path: Path, label_column: str) -> None:
        self.path = path
        self.label_column = label_column
        self.is_text = path.suffix == ".csv"
        self.parts = sorted(path.glob("part-*.parquet")) if path.is_dir() else [path]
        self.header = self._header()
        if label_column not in self.header:
            raise self._unusable(f'it has no column "{label_column}"')

    def _header(self) -> list[str]:
        try:
            if not self.is_text:
                return _scan_parquet(self.parts[0]).collect_schema().names() if self.parts else []
            return [cell or "" for cell in _scan_text(self.path).head(1).collect().row(0)]
        except (OSError, pl.exceptions.PolarsError) as error:
            raise self._unreadable(error) from error

    def free_name(self) -> str:
        """For a new column of names."""
        return next(free_among(self.header, [NAME_COLUMN]))

    def with_names(self, column: str, names: Sequence[str] | None) -> Writer | Parts:
        """Writes the table with `names` in that column or, for None, without the column."""

        def write_parts(folder: Path) -> None:
            for part in self.parts:
                with (folder / part.name).open("xb") as file:
                    self._write(part, column, names, file)

        if self.path.is_dir():
            return Parts(write_parts)
        return lambda file: self._write(self.path, column, names, file)

    def _write(self, path: Path, column: str, names: Sequence[str] | None, file: BinaryIO) -> None:
        try:
            if self.is_text:
                self._write_text(column, names, file)
            else:
                self._write_parquet(path, column, names, file)
        except pl.exceptions.InvalidOperationError as error:
            problem = f'its column "{self.label_column}" holds something that is no group\'s number'
            raise self._unusable(problem) from error
        except pl.exceptions.PolarsError as error:
            raise self._unreadable(error) from error

    def _write_text(self, column: str, names: Sequence[str] | None, file: BinaryIO) -> None:
        """The header is taken as one more row, since its names may be blank or repeated."""
        rows = _scan_text(self.path)
        places = dict(zip(self.header, rows.collect_schema().names(), strict=True))
        target = places.get(column, "names")
        if names is None:
            rows = rows.drop(target, strict=False)
        else:
            cells = inert_cells(pl.Series(names, dtype=pl.String))[0]
            by_label = {str(group): cell for group, cell in enumerate(cells)}
            by_label |= {"-1": None, self.label_column: column}
            labels = pl.col(places[self.label_column])
            rows = rows.with_columns(labels.replace_strict(by_label).alias(target))
        with self.path.open("rb") as old:
            has_bom = old.read(3) == codecs.BOM_UTF8
        rows.sink_csv(file, include_header=False, include_bom=has_bom)

    def _write_parquet(
        self, path: Path, column: str, names: Sequence[str] | None, file: BinaryIO
    ) -> None:
        rows = _scan_parquet(path)
        if names is None:
            rows = rows.drop(column, strict=False)
        else:
            by_label = dict(enumerate(names)) | {-1: None}
            cells = pl.col(self.label_column).replace_strict(by_label, return_dtype=pl.String)
            rows = rows.with_columns(cells.alias(column))
        rows.sink_parquet(file, compression="snappy")

    def _unreadable(self, error: Exception) -> InputError:
        reason = str(error).partition("\n")[0].rstrip(".")
        return InputError(
            f"Can't rewrite {self.path}: {reason}. Nothing was changed. "
            "If another program saved it in a form of its own, move it out of the folder."
        )

    def _unusable(self, problem: str) -> InputError:
        return InputError(
            f"Can't put names in {self.path}: {problem}. Nothing was changed. "
            "To name the other files, move it out of the folder."
        )


def _scan_text(path: Path) -> pl.LazyFrame:
    return pl.scan_csv(path, has_header=False, infer_schema=False, glob=False)


def _scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
