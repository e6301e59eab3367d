"""Turning every angle by the same amount changes no answer, though it crosses the cut at pi."""

import numpy as np
import pymc as pm
import pytest
from helpers import trace_of

import pp_bvd as bvd

RNG = np.random.default_rng(0)
NOISE, SPREAD = RNG.vonmises(0, 8, 60), RNG.normal(0, 0.05, (2, 100))


def wrapped(x):
    return np.angle(np.exp(1j * x))


def directions(centre, prior):
    with pm.Model() as model:
        mu = pm.VonMises("mu", centre, 0.1) if prior == "circular" else pm.Normal("mu", centre, 3)
        pm.VonMises("y", mu, 8, observed=wrapped(centre + NOISE - NOISE.mean()))
    return model


def test_squared_loss_is_taken_on_the_circle():
    trace = trace_of({"mu": wrapped(np.pi + SPREAD)})
    result = bvd.decompose(trace, model=directions(np.pi, "circular"), kind="squared")
    assert result.variance == pytest.approx(60 * SPREAD.var())
    rest = np.square(NOISE - NOISE.mean() - SPREAD.mean()).sum()
    assert result.bias_plus_noise == pytest.approx(rest)


@pytest.mark.parametrize("prior", ["circular", "real"])
def test_refits_and_paths(prior):
    found = []
    for centre in (0, np.pi):
        model = directions(centre, prior)
        spread = bvd.decompose_parameters(bvd.refit(model, 30, random_seed=0))
        path = bvd.shrinkage_path(model, "mu", [1, 50], 30, random_seed=0)
        found.append([spread.loc["mu", "variance"], *path.coefficients["sd"], *path.table["loss"]])
    np.testing.assert_allclose(*found, rtol=1e-3)
