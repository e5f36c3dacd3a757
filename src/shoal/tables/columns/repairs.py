"""Numbers that can't be taken at face value: -999 for "missing", 1.75 among centimetres."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from shoal.tables.columns.numbers import CURRENCY
from shoal.tables.columns.roles import name_words

LARGEST = 1e290
"""Beyond this a value counts as infinite, since sums of such values would be."""

_NINES = re.compile(r"99+|(\d)\1{3,}|32767|65535|2147483647")
_NEGATIVE = re.compile(r"-([1-9]00+|9+|([1-9])\2+|32768|2147483648)")
_LENGTH = re.compile(r"(?i)height|length|width|stature|size|größe|taille|altura|(?<![a-z])cm\b")
_MONEY = re.compile(
    r"\b(price|cost|amount|amt|fee|fare|charge|rent|salary|wage|income|pay|paid|payment|revenue"
    r"|sale|spend|spent|spending|budget|balance|profit|premium|msrp|rrp|mrp|dollar|euro|usd|eur"
    r"|gbp|chf|inr|jpy|cad|aud|prix|precio|prezzo|preço|prijs|pris|cena|montant|importe|kosten)s?\b"
    r"|(price|preis|betrag)\b|\b(order|basket|market) (value|total)\b"
)
_INTEGER_LIMITS = (32767, 65535, 2147483647)


def too_large(values: np.ndarray) -> np.ndarray:
    limit = np.float64(LARGEST)
    return (values > limit) | (values < -limit)


@dataclass(frozen=True)
class Repairs:
    codes: tuple[float, ...] = ()
    """The numbers that stand for a missing value."""
    metres: tuple[float, float] | None = None
    """The range of the values that were typed in metres, in a column of centimetres."""

    def apply(self, values: np.ndarray) -> np.ndarray:
        """`values` in one unit, with NaN in place of codes and infinities."""
        missing = too_large(values)
        for code in self.codes:
            missing |= values == np.float64(code)
        if self.metres:
            values = np.where(self.in_metres(values), 100 * values, values)
        return np.where(missing, np.nan, values) if missing.any() else values

    def in_metres(self, values: np.ndarray) -> np.ndarray:
        low, high = self.metres or (np.inf, np.inf)
        return (low <= values) & (values < high)


def is_flawless(name: str, values: np.ndarray) -> bool:
    """Whether a column's extremes alone show that it holds measurements that need no repair."""
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    fractions = -LARGEST < low < high < LARGEST and not low.is_integer() and not high.is_integer()
    return fractions and not _LENGTH.search(name)


def find_repairs(name: str, ordered: np.ndarray, unit: str = "") -> Repairs:
    """What a column needs. `ordered` holds its finite values, sorted."""
    if not len(ordered):
        return Repairs()
    codes = missing_codes(ordered)
    if codes and _is_money(name, unit):  # 999 is a price.
        codes = tuple(code for code in codes if code < 0 or code in _INTEGER_LIMITS)
    return Repairs(codes, _metres(ordered) if _LENGTH.search(name) else None)


def is_currency(unit: str) -> bool:
    return _has_currency_sign(unit) or bool(re.fullmatch(CURRENCY, unit))


def _has_currency_sign(text: str) -> bool:
    return any(unicodedata.category(sign) == "Sc" for sign in text)


def _is_money(name: str, unit: str) -> bool:
    return is_currency(unit) or _has_currency_sign(name) or bool(_MONEY.search(name_words(name)))


def _metres(ordered: np.ndarray) -> tuple[float, float] | None:
    """A few lengths that are a hundredth of the others, which are all much the same."""
    middle = float(ordered[len(ordered) // 2])
    few = ordered[(ordered > 0) & (ordered < middle / 10)]
    if not 0 < len(few) <= len(ordered) / 5:
        return None
    low, high = np.quantile(ordered[ordered >= middle / 10], [0.05, 0.95])
    fits = high < 1.5 * low and 0.8 * low < 100 * few[0] and 100 * few[-1] < 1.2 * high
    return (float(0.8 * low / 100), float(1.2 * high / 100)) if fits else None


def missing_codes(ordered: np.ndarray) -> tuple[float, ...]:
    """The extremes of a sorted column that are codes rather than measurements.

    A code looks like one and stands well apart from the other values. Zero is never one.
    """
    codes = []
    for end in (0, -1):
        value = float(ordered[end])
        if value.is_integer() and _is_code(value, ordered):
            codes.append(value)
            ordered = ordered[ordered != value]
    return tuple(codes)


def _is_code(value: float, ordered: np.ndarray) -> bool:
    text = f"{value:.0f}"
    lowest = value == ordered[0]
    if not ((value == -1 or _NEGATIVE.fullmatch(text)) if lowest else _NINES.fullmatch(text)):
        return False
    rest = ordered[ordered != value]
    steps = np.diff(rest)
    steps = steps[steps > 0]
    repeated = len(ordered) - len(rest) > 1
    if not len(steps) or not (repeated or "999" in text):
        return False
    gap, span = rest[0] - value if lowest else value - rest[-1], rest[-1] - rest[0]
    if gap <= 3 * np.median(steps) and not (value <= -99 and rest[0] >= 0 and len(steps) > 10):
        return False
    if lowest:
        return bool(gap > span / 2 or (rest[0] >= 0 and (value < -9 or gap > span / 10)))
    return bool(gap > span and not np.all(rest % 10 == 9))  # Prices end in 9 too.
