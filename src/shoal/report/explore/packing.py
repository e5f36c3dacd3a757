"""Columns of numbers and texts as short JSON, which `templates/explore/rows.js` reads.

Numbers become whole multiples of a power of ten. Each is written as the same few base-64 digits,
after the least is subtracted, and so is its place if that makes them smaller. A column of equal or
of consecutive numbers then takes no digit at all.
"""

import math
from typing import Any

import numpy as np
import polars as pl

Packed = dict[str, Any]

_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/".ljust(256)
_LARGEST = 2.0**47  # Eight digits hold the difference of two such numbers.


def packed_integers(values: np.ndarray) -> Packed:
    packed = {"count": len(values), "least": 0, "slope": 0, "width": 0, "digits": ""}
    if not len(values):
        return packed
    least, most = int(values.min()), int(values.max())
    if most - least >= len(values) - 1:
        sloped = values - np.arange(len(values))
        if np.ptp(sloped) < most - least:
            values, least, most = sloped, int(sloped.min()), int(sloped.max())
            packed["slope"] = 1
    width = -(-(most - least).bit_length() // 6)
    codes = values - least
    digits = np.empty((len(values), width), np.uint8)
    for place in range(width):
        digits[:, width - 1 - place] = (codes >> 6 * place) & 63 if width > 1 else codes
    return packed | {
        "least": least,
        "width": width,
        "digits": digits.tobytes().translate(_DIGITS).decode(),
    }


def packed_numbers(values: np.ndarray, decimals: int | None = None) -> Packed:
    """To so many `decimals`; by default, those that a reader needs. NaN is kept."""
    values = np.asarray(values, np.float64)
    is_known = np.isfinite(values)
    known = values[is_known]
    if not len(known):
        return packed_integers(np.zeros(len(values), np.int64)) | {"missing": 0}
    decimals = _decimals(known) if decimals is None else decimals
    if abs(decimals) > 20 or np.abs(known).max() >= _LARGEST / 10.0**decimals:
        return {"list": [x if math.isfinite(x) else None for x in values.tolist()]}
    steps = np.rint(known * 10.0**decimals).astype(np.int64)
    if len(known) == len(values):
        return packed_integers(steps) | {"decimals": decimals}
    missing = int(steps.min()) - 1
    filled = np.full(len(values), missing)
    filled[is_known] = steps
    return packed_integers(filled) | {"decimals": decimals, "missing": missing}


def _decimals(known: np.ndarray) -> int:
    """Those that the values have, but past cents only as far as three digits of a usual one.

    A usual value counts from zero or, as for latitudes, from the others, whichever is less.
    """
    sample = np.unique(known[:: 1 + len(known) // 500])
    low, middle, high = sample[[len(sample) // 4, len(sample) // 2, 3 * len(sample) // 4]]
    sizes = [size for size in (max(abs(low), abs(high)), high / 2 - low / 2) if size > 0]
    usual = min(sizes, default=np.abs(known).max() or abs(middle) or 1.0)
    enough = max(0, 2 - math.floor(math.log10(usual)))
    for decimals in range(min(max(enough, 2), 20) + 1):
        if _have_decimals(sample, decimals) and _have_decimals(known, decimals):
            return decimals
    return enough


def _have_decimals(values: np.ndarray, decimals: int) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.abs(values.round(decimals) - values)
    most = 0.1 ** (max(decimals, 2) + 1)  # float32's rounding may pass, but never a cent
    return bool((errors <= np.minimum(1e-7 * np.abs(values), most)).all())


def packed_texts(texts: pl.Series) -> Packed:
    """The different texts as `levels`, and each cell's place among them; -1 if it is blank."""
    levels = texts.filter(texts != "").unique(maintain_order=True)
    places = texts.replace_strict(levels, range(len(levels)), default=-1, return_dtype=pl.Int64)
    return {"levels": levels.to_list(), "values": packed_integers(places.fill_null(-1).to_numpy())}
