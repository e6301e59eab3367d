"""Smoothing a block of rows at once gives what ArviZ gives row by row."""

import numpy as np
import pytest
from arviz_stats import loo
from arviz_stats.base import array_stats
from helpers import regression, with_log_likelihood

import pp_bvd as bvd
from pp_bvd.weights.psis import smoothed_weights
from pp_bvd.workers import fast_arithmetic

LOG_LIKELIHOODS = {
    "bounded weights": lambda rng, shape: -np.log1p(rng.random(shape)),
    "nearly flat": lambda rng, shape: rng.normal(-1, 0.01, shape),
    "ordinary": lambda rng, shape: -(rng.normal(1, 0.5, shape) ** 2) / 2,
    "heavy": lambda rng, shape: -rng.exponential(1.2, shape),
    "a few draws have all the weight": lambda rng, shape: rng.normal(-500, 30, shape),
}


@pytest.mark.parametrize("kind", LOG_LIKELIHOODS)
@pytest.mark.parametrize(("n_draws", "r_eff"), [(100, 1.0), (1000, 0.3), (4000, 1.4)])
def test_weights_and_pareto_k(kind, n_draws, r_eff):
    logp = LOG_LIKELIHOODS[kind](np.random.default_rng(0), (12, n_draws))
    with fast_arithmetic():
        weights, pareto_k = smoothed_weights(logp, r_eff)
    logs, expected_k = array_stats.psislw(logp.copy(), r_eff)
    np.testing.assert_allclose(pareto_k, expected_k, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(weights, np.exp(logs), rtol=1e-8, atol=1e-300)


def test_rows_that_cannot_be_smoothed():
    logp = np.random.default_rng(0).normal(size=(3, 400))
    logp[0], logp[1, 7] = -2.0, -np.inf
    with fast_arithmetic():
        weights, pareto_k = smoothed_weights(logp, 1.0)
    np.testing.assert_allclose(weights[:2], 1 / 400)
    assert pareto_k[:2].tolist() == [0, np.inf] and np.isfinite(pareto_k[2])


def test_a_comparison_has_the_loss_of_arviz():
    model, trace, _, _ = regression()
    trace = with_log_likelihood(trace, model)
    assert bvd.compare({"a": trace})["loss"].item() == pytest.approx(-loo(trace).elpd, rel=1e-9)
