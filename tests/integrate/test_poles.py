"""Densities with much of their mass closer to an end than floating point can resolve."""

import mpmath
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import trace_of
from scipy import special, stats

import pp_bvd as bvd


def shapes(a, b, count, spread):
    return np.random.default_rng(0).lognormal(np.log([[a], [b]]), spread, (2, count))


def kumaraswamy_variance(a, b):
    """In t = -log y, on a logarithmic scale, where neither pole is out of reach."""

    def pool(log_t):
        t = mpmath.exp(log_t)
        terms = [
            mpmath.log(p * q) - p * t + (q - 1) * mpmath.log(-mpmath.expm1(-p * t))
            for p, q in zip(a, b, strict=True)
        ]
        return t * mpmath.exp(mpmath.fsum(terms) / len(a))

    with mpmath.workdps(20):
        return -float(mpmath.log(mpmath.quad(pool, [-3000, -300, -30, -5, 0, 2, 4, 6, 10])))


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("spread", [1e-3, 0.3])
@pytest.mark.parametrize(("a", "b"), [(0.05, 0.05), (0.2, 0.1), (0.5, 0.4), (4, 0.02)])
def test_a_kumaraswamy_with_small_shapes(a, b, spread, repeats):
    a, b = shapes(a, b, 4, spread)
    params = {"a": np.tile(a, repeats)[:, None], "b": np.tile(b, repeats)[:, None]}
    result = bvd.decompose(bvd.from_predictions([0.3], "Kumaraswamy", **params))
    assert result.variance == pytest.approx(kumaraswamy_variance(a, b), 1e-5)


def stretched_beta(y, a, b):
    logp = (a - 1) * pt.log((y + 2) / 7) + (b - 1) * pt.log((5 - y) / 7) - np.log(7)
    logp += pt.gammaln(a + b) - pt.gammaln(a) - pt.gammaln(b)
    return pt.switch((y > -2) & (y < 5), logp, -np.inf)


@pytest.mark.parametrize(("count", "spread"), [(6, 0.5), (400, 0.01), (400, 1.0)])
def test_poles_away_from_zero_give_the_closed_form(count, spread):
    a, b = shapes(0.03, 0.1, count, spread)
    with pm.Model():
        pm.CustomDist("y", pm.Flat("a"), pm.Flat("b"), logp=stretched_beta, observed=[1.5])
        result = bvd.decompose(trace_of({"a": a[None], "b": b[None]}))
    with pm.Model():
        pm.Beta("y", pm.Flat("a"), pm.Flat("b"), observed=[0.5])
        exact = bvd.decompose(trace_of({"a": a[None], "b": b[None]}))
    expected = special.betaln(a, b).mean() - special.betaln(a.mean(), b.mean())
    assert result.variance == pytest.approx(expected, 1e-5)
    assert result.mcse["variance"] == pytest.approx(exact.mcse["variance"], 1e-3)


def test_the_quantiles_of_a_pool_with_poles():
    a, b = np.full((2, 3, 1), 0.1)
    pooled = bvd.log_pool(bvd.from_predictions([0.3], "Kumaraswamy", a=a, b=b))
    for q in (0.02, 0.3, 0.6, 0.95):
        expected = (1 - (1 - q) ** 10) ** 10
        assert pooled.quantile(q).item() == pytest.approx(expected, rel=1e-4)
    assert pooled.mean().item() == pytest.approx(0.1 * special.beta(11, 0.1), 1e-5)


def test_a_pole_without_finite_mass_is_refused():
    def logp(y, a):
        return pt.switch((y > 0) & (y < 1), -a * pt.log(1 - y), -np.inf)

    with pm.Model():
        pm.CustomDist("y", pm.Flat("a"), logp=logp, observed=[0.5])
        with pytest.raises(ValueError, match="could not be integrated"):
            bvd.decompose(trace_of({"a": np.array([[1.0, 1.2]])}))


def test_a_truth_with_poles():
    a, b = shapes(0.1, 0.1, 5, 0.2)
    with pm.Model():
        pm.CustomDist("y", pm.Flat("a"), pm.Flat("b"), logp=stretched_beta, observed=[1.5])
        result = bvd.decompose(trace_of({"a": a[None], "b": b[None]}), truth={"a": 0.12, "b": 0.08})
    of_y, of_rest = special.digamma([0.12, 0.08]) - special.digamma(0.2)
    losses = special.betaln(a, b) - (a - 1) * of_y - (b - 1) * of_rest + np.log(7)
    assert result.error == pytest.approx(losses.mean(), 1e-5)
    assert result.noise == pytest.approx(stats.beta(0.12, 0.08, scale=7).entropy(), 1e-5)
