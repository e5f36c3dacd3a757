"""Numbers, lists and users' text as they appear in a sentence."""

import math
from collections.abc import Sequence

from shoal.tables.contacts import masked


def count(n: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def shorten(text: str, limit: int = 40, keep_end: bool = True) -> str:
    """A user's text as it may be shown: its contact details masked, and then clipped."""
    return clip(masked(text), limit, keep_end)


def clip(text: str, limit: int = 40, keep_end: bool = True) -> str:
    """`text` on one line, in at most `limit` printable characters."""
    line = " ".join(_printable(text[: 4 * limit]).split())
    if len(line) <= limit:
        return line
    if not keep_end:
        return f"{line[: limit - 1].rstrip()}…"
    # Long column names often differ only at the end.
    tail = _printable(text.rstrip()[-(limit // 3) :])
    return f"{line[: limit - len(tail) - 1]}…{tail}"


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def quote(text: str) -> str:
    return f'"{shorten(text, 60)}"'


def listing(items: Sequence[str], most: int = 6, word: str = "and") -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def amount(value: float, digits: int = 3) -> str:
    """`value` to at least `digits` significant digits, with no exponent at everyday sizes."""
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}" if abs(value) >= 1e4 else f"{value:.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """A share as a whole percentage that is 0% or 100% only when it is exactly so."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"
