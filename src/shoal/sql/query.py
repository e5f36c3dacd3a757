"""A SELECT of a table's columns and of values that are computed from each row in steps.

SQL can't name a value and use it in the same SELECT, so each value goes in the first step after all
those that it uses. A step is a common table expression, and holds only what later ones need.

Where `*` can leave columns out, the steps carry the table's columns along. Elsewhere they are a
subquery on one row, so that the table needs no key.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shoal.core.errors import InputError
from shoal.sql.dialects import Dialect

MOST_COLUMNS = 1600
"""In one step. PostgreSQL allows 1,664 and SQLite 2,000."""
SMALLER = "Use shoal predict, or form the groups from fewer columns or with --method kmeans."


@dataclass
class _Value:
    expression: str
    step: int
    last_step: int
    """The last step that must hold it."""


class Query:
    """Values are added with `let`, and then `select` writes the query."""

    def __init__(self, dialect: Dialect, taken: Iterable[str]) -> None:
        """No name of the query's own will be among those `taken`."""
        self.dialect = dialect
        lowered = [name.lower() for name in taken]
        self._prefix = "shoal_"
        while any(self._prefix in name for name in lowered):
            self._prefix += "_"
        self._own_name = re.compile(rf"\b{self._prefix}[a-z_]+\d+\b")
        self._values: dict[str, _Value] = {}
        self._counts: Counter[str] = Counter()
        self._tables: list[str] = []

    def cell(self, column: str) -> str:
        """A column of the table. Unqualified, SQLite would take an unknown name for a text."""
        return f"t.{self.dialect.identifier(column)}"

    def let(self, stem: str, expression: str) -> str:
        """Give an expression a name, by which later ones can use its value."""
        if expression in self._values:
            return expression
        used = self._used_in(expression)
        step = 1 + max((value.step for value in used), default=0)
        for value in used:
            value.last_step = max(value.last_step, step - 1)
        name = self.new_name(stem)
        self._values[name] = _Value(expression, step, step)
        return name

    def add_table(self, columns: list[str], rows: Iterable[Iterable[str]]) -> str:
        """The name of a table of constants."""
        name = self.new_name("points")
        lines = ",\n".join(f"      ({', '.join(row)})" for row in rows)
        self._tables.append(f"{name} ({', '.join(columns)}) AS (VALUES\n{lines}\n    )")
        return name

    def select(
        self, table: str, result: str, outputs: Callable[[str], dict[str, str]], remarks: list[str]
    ) -> str:
        """The query. `outputs` makes the new columns from the `result`; `remarks` are comments."""
        dialect = self.dialect
        last = self._values[result].step
        source = dialect.table(table)
        steps = ",\n    ".join(self._tables + [self._step(n, source) for n in range(1, last + 1)])
        if dialect.exclude:
            inner = f"\n  WITH\n    {steps}\n  SELECT * FROM {self._step_name(last)}\n"
            source = f"({inner}) AS t"
            columns = [self._all_but(self._held_in(last))]
        else:
            inner = (
                f"\n  WITH\n    {steps}\n  SELECT {result} AS value FROM {self._step_name(last)}\n"
            )
            source += f" AS t CROSS JOIN {dialect.lateral.format(inner)} AS s"
            columns = ["t.*"]
            result = "s.value"
        columns += [f"{one} AS {dialect.identifier(name)}" for name, one in outputs(result).items()]
        comments = "".join(f"  -- {remark}\n" for remark in remarks)
        listed = ",\n  ".join(columns)
        query = f"SELECT\n{comments}  {listed}\nFROM {source}"
        if (size := len(query.encode())) > dialect.most_bytes:
            raise InputError(
                f"The query would take {size:,} bytes, and the limit for {dialect.title} is "
                f"{dialect.most_bytes:,}. {SMALLER}"
            )
        return query

    def _step(self, step: int, source: str) -> str:
        held = self._held_in(step)
        if len(held) > MOST_COLUMNS:
            raise InputError(
                f"The query would need {len(held):,} values for each row at once, and the limit "
                f"is {MOST_COLUMNS:,}. {SMALLER}"
            )
        new = [name for name in held if self._values[name].step == step]
        columns = [f"{self._values[name].expression} AS {name}" for name in new]
        before = self._step_name(step - 1)
        if self.dialect.exclude:
            done = [name for name in self._held_in(step - 1) if self._values[name].last_step < step]
            columns.insert(0, self._all_but(done))
            ending = f"FROM {before if step > 1 else source} AS t"
        else:
            if kept := [name for name in held if self._values[name].step < step]:
                columns.insert(0, ", ".join(kept))
            ending = f"FROM {before} {self.dialect.fence}" if step > 1 else self.dialect.fence
        listed = ",\n      ".join(columns)
        return f"{self._step_name(step)} AS (SELECT\n      {listed}\n    {ending})"

    def _all_but(self, names: list[str]) -> str:
        return f"t.* {self.dialect.exclude} ({', '.join(names)})" if names else "t.*"

    def _held_in(self, step: int) -> list[str]:
        return [name for name, one in self._values.items() if one.step <= step <= one.last_step]

    def _used_in(self, expression: str) -> list[_Value]:
        """A text that happens to hold a value's name only keeps that value for longer."""
        names = set(self._own_name.findall(expression))
        return [self._values[name] for name in names if name in self._values]

    def new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{self._prefix}{stem}{self._counts[stem]}"

    def _step_name(self, step: int) -> str:
        return f"{self._prefix}step{step}"
