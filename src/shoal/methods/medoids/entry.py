"""k-medoids as a row of the method table."""

from shoal.core.metrics import metric_for
from shoal.core.rows import Array
from shoal.methods.medoids.alternate import alternate
from shoal.methods.medoids.fit import fit_medoids
from shoal.methods.start import Start
from shoal.methods.table import Fit


def fit(
    rows: Array, k: int, metric: str, seed: int, p: float | None = None, start: Start | None = None
) -> Fit:
    """k-medoids. Its inertia is a sum of distances, not of their squares."""
    if start is not None:
        model = alternate(rows, start, metric_for(metric, p), seed)
        labels, distances = model.assign(rows)
        return Fit(labels, model, {"inertia": float(distances.sum())})
    found = fit_medoids(rows, k, metric_for(metric, p), seed)
    notes = found.notes
    if found.sample_size is not None:
        notes += (
            f"The medoids were chosen on a random sample of {found.sample_size:,} rows. "
            f"All {len(rows):,} were then given to their nearest medoid.",
        )
    return Fit(found.labels, found.model, {"inertia": found.loss}, notes)
