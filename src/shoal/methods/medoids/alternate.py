"""k-medoids from given groups, by Voronoi iteration (Maranzana 1963; Park and Jun 2009).

Each group's medoid is found, and each row goes to its nearest medoid, in turn. Unlike the swaps of
`search.py`, that never takes a medoid out of its own group, so the groups stay recognisable.
"""

import numpy as np

from shoal.core.distances import fit_measure
from shoal.core.metrics import Metric, metric_for
from shoal.core.rows import Array, read_only
from shoal.methods.medoids.fit import fit_medoids
from shoal.methods.medoids.model import MedoidModel
from shoal.methods.start import Start

_MOST_ROUNDS = 10
_MOST_ROWS = 2000  # of a group, among which its medoid is found; the time grows with the square


def alternate(rows: Array, start: Start, metric: Metric, seed: int) -> MedoidModel:
    measure, _ = fit_measure(rows, metric)
    sample = read_only(np.vstack(start.groups))
    k = len(start.groups)
    labels = np.repeat(np.arange(k), [len(group) for group in start.groups])
    # A metric that is fitted to the rows, as Mahalanobis's is, must be that of all of them.
    is_fitted = measure.space.whitening is not None
    measured = measure.points(sample) if is_fitted else sample
    within = metric_for("euclidean", None) if is_fitted else metric
    medoids = np.zeros(k, np.intp)
    for _ in range(_MOST_ROUNDS):
        for group in np.unique(labels):
            members = np.flatnonzero(labels == group)[:_MOST_ROWS]
            medoids[group] = members[
                fit_medoids(read_only(measured[members]), 1, within, seed).indices[0]
            ]
        model = MedoidModel(measure, sample[medoids])
        last, labels = labels, model.predict(sample)
        if np.array_equal(last, labels):
            break
    return model
