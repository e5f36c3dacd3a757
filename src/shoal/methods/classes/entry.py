"""Latent class analysis as a row of the method table."""

from collections.abc import Sequence

from shoal.core.blocks import UNWEIGHTED, LazyBlocks
from shoal.core.rows import Array
from shoal.methods.classes.fit import STARTS, ClassSettings, fit_classes
from shoal.methods.kmeans.entry import as_block, sample_notes
from shoal.methods.mixture.entry import labelled, total
from shoal.methods.start import Start
from shoal.methods.table import Fit
from shoal.methods.variables import Variable

# The command fits many times, and wants the groups rather than the likelihood's last digits.
_TOL = 1e-6


def fit(
    rows: Array | LazyBlocks,
    k: int,
    metric: str,
    seed: int,
    variables: Sequence[Variable] = (),
    n_init: int = STARTS,
    max_iter: int = 1000,
    weights: Array = UNWEIGHTED,
    start: Start | None = None,
) -> Fit:
    """Latent classes. Without `variables`, each column is a number or an ordered answer."""
    n, d = rows.shape
    settings = ClassSettings(k, n_init, max_iter, _TOL, seed)
    found = fit_classes(as_block(rows, weights), variables or [Variable()] * d, settings, start)
    model = found.model
    likelihood = total(rows, lambda X: model.log_likelihood(X, weights)[0])
    bic, aic = model.information_criteria(likelihood, n)
    scores = {"log_likelihood": likelihood, "bic": bic, "aic": aic}
    return labelled(rows, model, scores, sample_notes(found.sample_size, n))
