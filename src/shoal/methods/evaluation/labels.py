"""Labels of any type as the numbers 0, 1, 2 and so on."""

from typing import Any, NamedTuple

import numpy as np

from shoal.core.codes import code_objects
from shoal.core.errors import InputError
from shoal.core.rows import Array


class EncodedLabels(NamedTuple):
    """Each row's position in `names`, or -1 for a row that is left out."""

    codes: Array
    names: Array

    def among(self, kept: Array) -> "EncodedLabels":
        """Only the rows in a mask, and only the names that they have."""
        present, codes = np.unique(self.codes[kept], return_inverse=True)
        return EncodedLabels(codes, self.names[present])

    def without_noise(self) -> "EncodedLabels":
        """The same, with the rows whose label is the number -1 left out."""
        names = self.names.tolist()
        is_noise = np.array([not isinstance(name, tuple) and name == -1 for name in names], bool)
        new_codes = np.where(is_noise, -1, np.cumsum(~is_noise) - 1)
        new_codes = np.append(new_codes, -1)  # where an old code of -1 lands
        return EncodedLabels(new_codes[self.codes], self.names[~is_noise])


def _column(what: str, labels: Any, n: int) -> Array:
    # NumPy would turn a list of 1 and "1" into equal strings, and one of pairs into a table.
    is_flat = isinstance(labels, list | tuple) and not any(isinstance(x, list) for x in labels[:1])
    values = np.fromiter(labels, object, len(labels)) if is_flat else np.asarray(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.shape != (n,):
        raise InputError(f"{what} must be one for each of the {n} rows, not shape {values.shape}.")
    return values


def encode(what: str, labels: Any, n: int) -> EncodedLabels:
    """Number the labels, in sorted order if they have one. None and NaN become -1."""
    values = _column(what, labels, n)
    if values.dtype != object:
        known = values == values  # false for NaN and NaT
        codes = np.full(n, -1)
        names, codes[known] = np.unique(values[known], return_inverse=True)
        return EncodedLabels(codes, names)
    try:
        distinct, codes = code_objects(values, np.int64)
    except TypeError as error:
        raise InputError(
            f"{what} must be single values, such as numbers or text: {error}."
        ) from None
    return EncodedLabels(codes, np.fromiter(distinct, object, len(distinct)))


def encode_clusters(labels: Any, n: int) -> EncodedLabels:
    """Number a clustering's labels, of which none may be missing."""
    coded = encode("The labels", labels, n)
    if coded.codes.min() < 0:
        raise InputError(f"Row {coded.codes.argmin()} has no label.")
    return coded


def renumbered(labels: Array) -> Array:
    """Whole-number labels as 0, 1, 2 and so on, in their order. -1 stays as it is."""
    with_noise = np.append(labels, -1)  # so that -1 always has rank 0
    _, ranks = np.unique(with_noise, return_inverse=True)
    return ranks[:-1] - 1


def by_first_appearance(labels: Array) -> tuple[Array, Array]:
    """Labels that are numbered in order of first appearance, and the first row of each."""
    rows = np.arange(len(labels))
    firsts = np.full(labels.max() + 1, len(labels))
    np.minimum.at(firsts, labels, rows)
    own_firsts = firsts[labels]
    is_first = own_firsts == rows
    return (is_first.cumsum(dtype=np.int32) - 1)[own_firsts], np.flatnonzero(is_first)


def rows_by_label(labels: Array) -> list[Array]:
    """For each label from 0 to the highest, the rows that have it."""
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    ends = np.bincount(labels).cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def crosstab(first: Array, second: Array) -> Array:
    """The contingency table of two labellings, which both run from 0."""
    height, width = int(first.max()) + 1, int(second.max()) + 1
    cells = first.astype(np.int64) * width + second
    return np.bincount(cells, minlength=height * width).reshape(height, width)
