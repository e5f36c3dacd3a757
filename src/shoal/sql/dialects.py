"""What differs between the databases, and how names, texts and numbers are written for each.

A user's text enters a query only through `identifier`, `table` and `text`, and never in a comment.
This module imports nothing heavy, so that the command's help can list the dialects.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from shoal.core.errors import InputError

DEFAULT_TABLE = "data"

_SHORT_CHAIN = 32  # terms between brackets. DuckDB takes long to plan a deep expression.
_MOST_ARGUMENTS = 100  # SQLite allows 127.
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"(?=\.|\Z)|`([^`]+)`(?=\.|\Z)|([^.]*)')
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Dialect:
    """One database's SQL. In a template, `{0}` is the operand."""

    title: str
    double: str
    """The name of the type."""
    string: str
    """Likewise."""
    is_text: str
    """The template that asks whether a cell is stored as text."""
    stored_number: str
    """The template that takes a cell that is not text to a double."""
    parsed_number: str
    """The template that takes text to a double, or to NULL if it is no plain number."""
    search: Literal["values", "unnest", "list", "array"]
    """How a row is measured against many points. See `search.py`."""
    exclude: str = ""
    """The keyword that takes columns out of `*`."""
    lateral: str = ""
    """Without one: the template that joins each row to a subquery on it, in the column `value`."""
    fence: str = ""
    """What stops the planner from copying a step's expressions into each use of them."""
    unquoted_case: Callable[[str], str] = str
    lower: str = "LOWER({0})"
    least_function: str = "LEAST"
    greatest_function: str = "GREATEST"
    character: str = "CHR"
    has_backslash_escapes: bool = False
    refuses_underflow: bool = False
    most_bytes: int = 20_000_000

    def identifier(self, name: str) -> str:
        """A name, exactly as it is spelt."""
        _check_writable(name)
        if not self.has_backslash_escapes:
            return '"' + name.replace('"', '""') + '"'
        escapes = {"\\": "\\\\", "`": "\\`", "\n": "\\n", "\r": "\\r"}
        return "`" + "".join(escapes.get(letter, letter) for letter in name) + "`"

    def table(self, name: str) -> str:
        """A name such as `sales.customers`. As in SQL, a part in quotes keeps its case and dots."""
        parts = []
        at = 0
        while at <= len(name):
            found = _NAME_PART.match(name, at)
            assert found is not None
            quoted, backquoted, bare = found.groups()
            if bare is not None and not bare.strip():
                raise InputError(f"The table's name, or a part of it, is empty: {name!r}.")
            if quoted:
                parts.append(quoted.replace('""', '"'))
            elif backquoted:
                parts += backquoted.split(".")  # BigQuery quotes a whole path.
            else:
                parts.append(self.unquoted_case(bare) if _PLAIN_NAME.fullmatch(bare) else bare)
            at = found.end() + 1
        return ".".join(map(self.identifier, parts))

    def text(self, value: str) -> str:
        """A literal. What a backslash means depends on settings, so it is written by its code."""
        _check_writable(value)
        quote = "\\'" if self.has_backslash_escapes else "''"
        pieces = []
        for is_plain, letters in groupby(value, lambda one: one.isprintable() and one != "\\"):
            if is_plain:
                pieces.append("'" + "".join(letters).replace("'", quote) + "'")
            else:
                pieces += [f"{self.character}({ord(letter)})" for letter in letters]
        return f"({chain(pieces, '||')})" if len(pieces) > 1 else "".join(pieces) or "''"

    def as_text(self, cell: str) -> str:
        return f"CAST({cell} AS {self.string})"

    def as_double(self, value: str) -> str:
        return f"CAST({value} AS {self.double})"

    def least(self, values: Sequence[str]) -> str:
        """Of values that are not NULL, on which the databases disagree."""
        return _call(self.least_function, values)

    def greatest(self, values: Sequence[str]) -> str:
        """Likewise."""
        return _call(self.greatest_function, values)


def _check_writable(text: str) -> None:
    if _UNWRITABLE.search(text):
        raise InputError(f"SQL can't hold {text[:60]!r}, which has a NUL or is not Unicode.")


def _call(function: str, values: Sequence[str]) -> str:
    if len(values) > _MOST_ARGUMENTS:
        starts = range(0, len(values), _MOST_ARGUMENTS)
        values = [_call(function, values[at : at + _MOST_ARGUMENTS]) for at in starts]
    return values[0] if len(values) == 1 else f"{function}({', '.join(values)})"


def chain(terms: Sequence[str], operator: str = "+", longest: int = _SHORT_CHAIN) -> str:
    """Terms joined by an associative operator, with brackets round each run of the `longest`."""
    if len(terms) <= longest:
        return f" {operator} ".join(terms)
    runs = (terms[at : at + longest] for at in range(0, len(terms), longest))
    return chain([f"({chain(run, operator, longest)})" for run in runs], operator, longest)


def number(value: float) -> str:
    """A literal with every digit. Its exponent makes it no integer, nor a decimal in DuckDB."""
    if not math.isfinite(value):
        raise InputError("The model holds a number that is too large for SQL.")
    text = repr(float(value)).removesuffix(".0")
    return text if "e" in text else f"{text}e0"


def minus(value: str, constant: float) -> str:
    """A difference, in brackets."""
    if constant == 0:
        return value
    return f"({value} {'-' if constant > 0 else '+'} {number(abs(constant))})"


DIALECTS = {
    "duckdb": Dialect(
        "DuckDB",
        double="DOUBLE",
        string="VARCHAR",
        is_text="(TYPEOF({0}) = 'VARCHAR' OR TYPEOF({0}) LIKE 'ENUM%')",
        stored_number="CAST({0} AS DOUBLE)",
        parsed_number="TRY_CAST({0} AS DOUBLE)",
        search="list",
        exclude="EXCLUDE",
    ),
    "sqlite": Dialect(
        "SQLite",
        double="REAL",
        string="TEXT",
        is_text="TYPEOF({0}) = 'text'",
        stored_number="CAST({0} AS REAL)",
        # A cast reads "12 apples" as 12. The comparison converts only text that is all a number.
        parsed_number="CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",
        search="values",
        lateral="JSON_EACH(JSON_ARRAY(({0})))",
        fence="LIMIT -1 OFFSET 0",
        least_function="MIN",
        greatest_function="MAX",
        character="CHAR",
    ),
    "postgres": Dialect(
        "PostgreSQL",
        double="FLOAT8",
        string="TEXT",
        is_text="PG_TYPEOF({0}) IN ('text', 'varchar', 'bpchar', 'money')",
        stored_number="CAST(CAST({0} AS TEXT) AS FLOAT8)",
        # Text beyond a double's range would be an error, so it is first read as a decimal.
        parsed_number=(
            "CASE WHEN {0} !~ '^([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]{{1,3}})?$' THEN NULL "
            "WHEN CAST({0} AS NUMERIC) < 1e-300 THEN 0 "
            "WHEN CAST({0} AS NUMERIC) < 1e291 THEN CAST({0} AS FLOAT8) END"
        ),
        search="values",
        lateral="LATERAL ({0})",
        fence="OFFSET 0",
        unquoted_case=str.lower,
        lower='LOWER({0} COLLATE "C")',  # In a Turkish database, I would lose its dot.
        refuses_underflow=True,
    ),
    "bigquery": Dialect(
        "BigQuery",
        double="FLOAT64",
        string="STRING",
        is_text="TYPEOF({0}) = TYPEOF('')",
        stored_number="SAFE_CAST({0} AS FLOAT64)",
        parsed_number="SAFE_CAST({0} AS FLOAT64)",
        search="unnest",
        exclude="EXCEPT",
        has_backslash_escapes=True,
        most_bytes=1_000_000,
    ),
    "snowflake": Dialect(
        "Snowflake",
        double="DOUBLE",
        string="VARCHAR",
        is_text="TYPEOF(TO_VARIANT({0})) = 'VARCHAR'",
        # Snowflake may evaluate a branch of a CASE that isn't taken, so no text may reach the cast.
        stored_number="CAST(CASE WHEN TYPEOF(TO_VARIANT({0})) <> 'VARCHAR' THEN {0} END AS DOUBLE)",
        parsed_number="TRY_CAST({0} AS DOUBLE)",
        search="array",
        exclude="EXCLUDE",
        unquoted_case=str.upper,
        most_bytes=1_000_000,
    ),
}


def find_dialect(name: object) -> Dialect:
    """By its key or its title, in any case."""
    for key, dialect in DIALECTS.items():
        if str(name).strip().lower() in (key, dialect.title.lower()):
            return dialect
    raise InputError(f"The SQL dialect must be one of {', '.join(DIALECTS)}, not {name!r}.")
