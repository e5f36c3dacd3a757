"""RadViz (Hoffman, Grinstein, Marx, Grosse and Stanley 1997): a flat map of items.

The paper is "DNA visual and analytic data mining".
Each factor is an anchor a_j on the unit circle, and an item lies at sum(w_j a_j) / sum(w_j). Here
w_j is the square of the item's weight, which spreads the items out, and factors that share items
are neighbours. Two principal components would show only two factors of many.
"""

import numpy as np


def radviz(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows of non-negative `weights`, none all zero, and those of its columns."""
    shares = (weights / weights.max(axis=1, keepdims=True)) ** 2
    shares /= shares.sum(axis=1, keepdims=True)
    angles = np.empty(weights.shape[1])
    angles[_anchor_order(shares.T @ shares)] = np.linspace(
        0, 2 * np.pi, len(angles), endpoint=False
    )
    anchors = np.column_stack([np.sin(angles), np.cos(angles)])
    return shares @ anchors, anchors


def _anchor_order(overlaps: np.ndarray) -> list[int]:
    """An order in which factors that share items are neighbours, grown from both ends."""
    sizes = np.sqrt(np.maximum(np.diag(overlaps), 1e-12))
    likeness = overlaps / sizes / sizes[:, None]
    ring, rest = [0], list(range(1, len(overlaps)))
    while rest:
        end, place = divmod(int(likeness[np.ix_([ring[-1], ring[0]], rest)].argmax()), len(rest))
        ring.insert(0 if end else len(ring), rest.pop(place))
    return ring
