import numpy as np
import pytest

from shoal.analysis.describe.quantiles import quantiles


@pytest.mark.parametrize("n", [20_000, 20_001])
@pytest.mark.parametrize("shares", [(0, 0.5, 1), (0.1, 0.5, 0.9), (1,), (0.5, 0)])
def test_long_columns_give_numpys_quantiles(n, shares):
    values = np.random.default_rng(0).normal(size=n)
    given = values.copy()
    wanted = np.quantile(values, shares, method="averaged_inverted_cdf")
    assert quantiles(values, shares) == pytest.approx(wanted, abs=1e-12)
    assert (values == given).all()
