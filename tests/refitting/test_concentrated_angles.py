"""A von Mises so concentrated that its Bessel function overflows."""

import numpy as np
import pymc as pm
import pytest
from helpers import trace_of
from scipy import special, stats

import pp_bvd as bvd


def angles(y):
    with pm.Model() as model:
        pm.VonMises("y", pm.Flat("mu"), pm.HalfFlat("kappa"), observed=y)
    return model


@pytest.mark.parametrize("kappa", [3.0, 600.0, 5000.0])
def test_refits_find_the_maximum_likelihood(kappa):
    samples = np.random.default_rng(0).vonmises(0.5, kappa, (4, 40))
    refits = bvd.refit(angles(samples[0]), datasets=[{"y": y} for y in samples], fit="map")
    expected = [stats.vonmises.fit(y, fscale=1)[0] for y in samples]
    np.testing.assert_allclose(refits.posterior["kappa"].values.ravel(), expected, rtol=1e-5)


def test_the_variance_is_that_of_the_closed_form():
    mu, kappa = np.array([0.5, 0.52, 0.47]), np.array([400.0, 650.0, 3000.0])
    result = bvd.decompose(trace_of({"mu": mu[None], "kappa": kappa[None]}), model=angles([0.5]))
    pooled = np.abs(np.mean(kappa * np.exp(1j * mu)))
    expected = np.mean(np.log(special.i0e(kappa)) + kappa) - np.log(special.i0e(pooled)) - pooled
    assert result.variance == pytest.approx(expected, rel=1e-4)
    assert result.error == pytest.approx(-stats.vonmises.logpdf(0.5, kappa, mu).mean(), rel=1e-7)
