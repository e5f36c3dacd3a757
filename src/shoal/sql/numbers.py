"""A cell as a number, whether the database holds it as one or as text such as "$1,200".

This follows `tables/columns/numbers.py` with the string functions that every dialect has, since
SQLite has no regular expressions. That module decides a format for a whole column. Here the fitted
column's unit and decimal mark decide.
"""

from string import ascii_lowercase

from shoal.sql.dialects import number
from shoal.sql.query import Query
from shoal.tables.columns.prepare import Step, UnitStep
from shoal.tables.columns.repairs import LARGEST, is_currency
from shoal.tables.columns.units import MULTIPLIERS

_SYMBOLS = "$€£¥₹%"
_MINUS_SIGNS = "-−–("
_BLANKS = "\t\n\r"
_GROUP_MARKS = " \u00a0\u202f'’"
_AS_TYPED = str.maketrans("23μ", "²³µ")  # A unit is kept in its NFKC form.
_INCH = 2.54


def read_number(query: Query, step: Step, cell: str) -> str:
    """The cell's value in the fitted unit: NULL for a blank, a word, a code or NaN."""
    dialect = query.dialect
    unit = step.unit if isinstance(step, UnitStep) else None
    text = dialect.lower.format(_without(query, dialect.as_text(cell), unit))
    text = query.let("text", f"CASE WHEN {dialect.is_text.format(cell)} THEN {text} END")
    typed = _feet(query, text, step) if unit == "in" else _signed(query, text, step, unit)
    stored = dialect.stored_number.format(cell)
    value = query.let(
        "number", f"CASE WHEN {dialect.is_text.format(cell)} THEN {typed} ELSE {stored} END"
    )
    # NaN is above every number in some databases and unordered in others, and fails this in all.
    is_usable = f"ABS({value}) <= {number(LARGEST)}"
    if codes := step.repairs.codes:
        is_usable += f" AND {value} NOT IN ({', '.join(map(number, codes))})"
    if step.repairs.metres:
        low, high = map(number, step.repairs.metres)
        value = (
            f"CASE WHEN {value} >= {low} AND {value} < {high} THEN 100 * {value} ELSE {value} END"
        )
    return query.let("value", f"CASE WHEN {is_usable} THEN {value} END")


def _without(query: Query, text: str, unit: str | None) -> str:
    """The text less its unit and the marks between thousands. Feet keep their own marks."""
    marks = [mark for mark in _GROUP_MARKS if unit != "in" or mark.isspace()]
    if unit and unit not in ("%", "in"):
        marks = [*dict.fromkeys([unit, unit.translate(_AS_TYPED)]), *marks]
    for mark in marks:
        text = f"REPLACE({text}, {query.dialect.text(mark)}, '')"
    return f"TRIM({text}, {query.dialect.text(_BLANKS)})"


def _signed(query: Query, text: str, step: Step, unit: str | None) -> str:
    dialect = query.dialect
    signs = ", ".join(map(dialect.text, _MINUS_SIGNS))
    is_negative = f"SUBSTR(LTRIM({text}, '{_SYMBOLS}'), 1, 1) IN ({signs}) OR {text} LIKE '%-'"
    factor = f"CASE WHEN {is_negative} THEN -1 ELSE 1 END"
    bare = f"TRIM({text}, '{_SYMBOLS}{_MINUS_SIGNS})+')"
    if unit is not None and (not unit or is_currency(unit)):  # It may have had 5K or 1.2M.
        worded = query.let("worded", f"RTRIM({bare}, '.')")
        bare = f"RTRIM({worded}, '{ascii_lowercase}')"
        cases = " ".join(f"WHEN '{word}' THEN {number(n)}" for word, n in MULTIPLIERS.items())
        factor += f" * CASE SUBSTR({worded}, LENGTH({bare}) + 1) WHEN '' THEN 1 {cases} END"
    value = _unsigned(query, bare, step)
    if unit == "%":  # Among percentages, a bare 0.4 could be 40% or 0.4%.
        is_unclear = f"RTRIM({text}, '%') = {text} AND {value} > 0 AND {value} < 1"
        value = f"CASE WHEN {is_unclear} THEN NULL ELSE {value} END"
    return f"{factor} * {value}"


def _unsigned(query: Query, bare: str, step: Step) -> str:
    """Digits and marks as a number. A mark that can't part thousands is the decimal one."""
    bare = query.let("bare", bare)
    decimal = step.decimal or "."
    thousands = "," if decimal == "." else "."
    readings = {
        ".": f"REPLACE({bare}, ',', '')",
        ",": f"REPLACE(REPLACE({bare}, '.', ''), ',', '.')",
    }
    is_grouped = (
        f"({bare} LIKE '%_{thousands}___' OR {bare} LIKE '%_{thousands}___{decimal}%') "
        f"AND {bare} NOT LIKE '0%' AND {bare} NOT LIKE '%{decimal}%{thousands}%'"
    )
    digits = query.let(
        "digits",
        f"CASE WHEN {bare} NOT LIKE '%{thousands}%' OR {is_grouped} "
        f"THEN {readings[decimal]} ELSE {readings[thousands]} END",
    )
    return query.dialect.parsed_number.format(digits)


def _feet(query: Query, text: str, step: Step) -> str:
    """Inches, from 5'7", 5 ft 7 in, 170 cm or 67 in."""
    dialect = query.dialect
    marks = "'’′f"
    has_feet = f"SUBSTR({text}, 2, 1) IN ({', '.join(map(dialect.text, marks))})"
    words = dialect.text(f'{marks}"”″.,-eotinchs')
    feet = dialect.parsed_number.format(query.let("digits", f"SUBSTR({text}, 1, 1)"))
    inches = _unsigned(query, f"TRIM(SUBSTR({text}, 2), {words})", step)
    whole = _unsigned(query, f"RTRIM({text}, 'incm')", step)
    return (
        f"CASE WHEN {has_feet} THEN 12 * {feet} + COALESCE({inches}, 0) "
        f"WHEN {text} LIKE '%cm' THEN {whole} / {number(_INCH)} ELSE {whole} END"
    )
