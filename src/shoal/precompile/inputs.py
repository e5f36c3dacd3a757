"""The jobs' synthetic rows."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from shoal.core.rows import Array

DTYPES = np.float64, np.float32


def blobs(n: int, d: int, dtype: Any = np.float64, apart: float = 3.0) -> Array:
    """Four groups of positive rows, which take turns."""
    rng = np.random.default_rng(0)
    centres = apart * rng.normal(size=(4, d))
    return np.abs(rng.normal(size=(n, d)) + centres[np.arange(n) % 4]).astype(dtype)


def sparse(n: int, d: int, dtype: Any) -> Any:
    X = blobs(n, d, dtype, apart=0)
    return csr_array(X * (X > 2.3))


def both_types(*shapes: tuple[int, int]) -> Iterator[Array]:
    return (blobs(n, d, dtype) for (n, d), dtype in product(shapes, DTYPES))
