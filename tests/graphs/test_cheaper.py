from types import SimpleNamespace

import mpmath
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from pp_bvd.arrays import Axes, kernels
from pp_bvd.arrays.special import SMALL_GAP, small_gap
from pp_bvd.graphs.batched import Batched
from pp_bvd.graphs.cheaper import Cheaper
from pp_bvd.graphs.rewriting import Variation, rebuild

NUMPY = SimpleNamespace(
    log=np.log, log1p=np.log1p, reciprocal=np.reciprocal, gammaln=special.gammaln
)
FORMULAS = {
    "log of a product": lambda m, y, a: m.log(m.reciprocal(a) * y),
    "power": lambda m, y, a: (a * y) ** a,
    "log1p": lambda m, y, a: m.log1p(a * y),
    "a multiple of log1p": lambda m, y, a: a * m.log1p(y / a),
    "a large multiple of log1p": lambda m, y, a: (1e12 * a) * m.log1p(y / (1e12 * a)),
    "gammaln of a sum": lambda m, y, a: m.gammaln(y + a),
    "gammaln of a difference": lambda m, y, a: m.gammaln(a - y),
}


@pytest.mark.parametrize("a", [[0.5, 2.0, 3.3], [-2.0, 0.0, 1.0, np.inf]])
@pytest.mark.parametrize("y", [[[1.0, 2.0], [2.0, 5.0]], [[-3.0, 0.0], [-1.0, np.inf]]])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_rewrite_keeps_every_value(name, y, a):
    inputs = {pt.dscalar(): Axes.NODE | Axes.ROW, pt.dscalar(): Axes.MEMBER}
    values = np.array(y)[..., None], np.array([[a]])
    (found,) = Batched(inputs, rebuild([FORMULAS[name](pt, *inputs)], Cheaper(Variation(inputs))))(
        *values
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, FORMULAS[name](NUMPY, *values), 1e-14, 1e-15)


def test_log1p_keeps_its_digits():
    x = np.r_[np.geomspace(1e-300, 1e300, 200), -np.geomspace(1e-20, 0.999999, 50)]
    np.testing.assert_allclose(kernels.log1p(x), [float(mpmath.log1p(v)) for v in x], 1e-15)


def test_the_series_for_a_small_gap():
    x = np.linspace(-SMALL_GAP, SMALL_GAP, 50, dtype=np.float32)
    expected = [float(mpmath.expm1(v) - v) for v in x.tolist()]
    np.testing.assert_allclose(small_gap(x), expected, 4e-6)
