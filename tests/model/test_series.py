"""A series has one row for each step, scored given the steps before it."""

import numpy as np
import pymc as pm
import pytest
from helpers import normal_variance, trace_of
from scipy import stats

import pp_bvd as bvd

RNG = np.random.default_rng(0)
Y, RHO = RNG.normal(size=40).cumsum() / 3, RNG.uniform(0.5, 0.9, (2, 100))


def start():
    return pm.Normal.dist(0, 2)


SERIES = {
    "AR": lambda r: pm.AR("y", r[None], 0.5, init_dist=start(), ar_order=1, observed=Y),
    "AR(2)": lambda r: pm.AR(
        "y",
        r * np.array([1, 1, -0.2]),
        0.5,
        constant=True,
        init_dist=start(),
        ar_order=2,
        observed=Y,
    ),
    "walk": lambda r: pm.GaussianRandomWalk("y", r, 0.5, init_dist=start(), observed=Y),
    "heavy walk": lambda r: pm.RandomWalk(
        "y", init_dist=start(), innovation_dist=pm.StudentT.dist(5, sigma=r), observed=Y
    ),
    "panel of walks": lambda r: pm.GaussianRandomWalk(
        "y", r * np.array([1, 2]), 0.5, init_dist=start(), observed=Y.reshape(2, 20)
    ),
    "GARCH": lambda r: pm.GARCH11("y", 0.5, r / 2, 0.3, 1.0, observed=Y),
    "SDE": lambda r: pm.EulerMaruyama(
        "y", 0.1, lambda x, r: (-r * x, 2.0), (r,), init_dist=start(), observed=Y
    ),
}


def series(name):
    with pm.Model() as model:
        SERIES[name](pm.Normal("rho", 0.7, 1))
    return model


@pytest.mark.parametrize("name", SERIES)
def test_the_steps_add_up_to_pymcs_density(name):
    model, rho = series(name), RHO[:, :4]
    result = bvd.decompose(trace_of({"rho": rho}), model=model)
    logp = model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")
    expected = -np.mean([logp({"rho": each}) for each in rho.ravel()])
    given = -stats.norm.logpdf(Y[: len(Y) - result.n_observations], 0, 2).sum()
    assert result.n_observations >= len(Y) - 1 and result.error + given == pytest.approx(expected)


def test_an_autoregression_is_a_regression_on_its_past():
    result = bvd.decompose(trace_of({"rho": RHO}), model=series("AR"))
    expected = normal_variance(RHO.reshape(-1, 1) * np.r_[0, Y[:-1]], 0.5)
    np.testing.assert_allclose(result.pointwise["variance"], expected, atol=1e-12)
    refits = bvd.refit(series("AR"), 8, block_length=5, resample="halves", random_seed=0)
    seen = np.unpackbits(refits["refits"]["in_bag"].values, 1, len(Y))[:, 1:]
    modes = (seen @ (Y[1:] * Y[:-1]) * 4 + 0.7) / (seen @ Y[:-1] ** 2 * 4 + 1)
    np.testing.assert_allclose(refits.posterior["rho"][0], modes, 1e-6)
