"""k-means as a row of the method table."""

from shoal.core.blocks import UNWEIGHTED, Block, LazyBlocks
from shoal.core.rows import Array
from shoal.methods.kmeans.fit import KMeansSettings, fit_kmeans
from shoal.methods.kmeans.sizes.limits import SizeLimits
from shoal.methods.start import Start
from shoal.methods.table import Fit


def sample_notes(size: int | None, n: int) -> tuple[str, ...]:
    """What to tell the user if a sample of that size chose the start."""
    if size is None:
        return ()
    return (
        f"The starting centres were chosen on a sample of {size:,} rows. "
        f"The fit then used all {n:,}.",
    )


def _sizes_note(sizes: SizeLimits, n: int) -> str:
    if sizes.least == sizes.most:
        allowed = f"exactly {sizes.most:,}"
    elif sizes.most == n:
        allowed = f"at least {sizes.least:,}"
    elif sizes.least == 1:
        allowed = f"at most {sizes.most:,}"
    else:
        allowed = f"between {sizes.least:,} and {sizes.most:,}"
    return (
        f"k-means held each group to {allowed} of the rows, so a row may not be with its nearest "
        "centre. The limits bind these rows only: predict always gives the nearest centre."
    )


def as_block(rows: Array | LazyBlocks, weights: Array = UNWEIGHTED) -> Block | LazyBlocks:
    """What a fit function takes."""
    return rows if isinstance(rows, LazyBlocks) else Block(rows, weights=weights)


def fit(
    rows: Array | LazyBlocks,
    k: int,
    metric: str,
    seed: int,
    n_init: int = 1,
    max_iter: int = 300,
    sizes: SizeLimits | None = None,
    weights: Array = UNWEIGHTED,
    start: Start | None = None,
) -> Fit:
    """k-means, with its search for a better optimum."""
    settings = KMeansSettings(k, n_init=n_init, metric=metric, max_iter=max_iter, seed=seed)
    if start is not None:
        settings = settings._replace(init=start.centres(metric), refine=False)
    n = rows.shape[0]
    if sizes is None:
        found = fit_kmeans(as_block(rows, weights), settings)
        notes = sample_notes(found.sample_size, n)
    else:
        from shoal.methods.kmeans.sizes.fit import fit_limited

        found = fit_limited(as_block(rows), settings, sizes)
        notes = (_sizes_note(sizes, n), *sample_notes(found.sample_size, n))
    return Fit(found.labels, found.model, {"inertia": found.inertia}, notes)
