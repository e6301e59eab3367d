"""The paper's worked examples, and what the errors of the totals mean."""

import numpy as np
import pytest
from helpers import normal_variance, trace_of
from scipy import signal, special, stats

import pp_bvd as bvd


def test_a_fixed_variance_gives_the_split_of_the_squared_error():
    rng = np.random.default_rng(0)
    m, t = rng.normal(size=(9, 4)), rng.normal(size=4)
    found = bvd.decompose(bvd.from_predictions(t, "Normal", mu=m, sigma=2.0)).pointwise
    constant = np.log(8 * np.pi) / 2
    np.testing.assert_allclose(8 * (found["error"] - constant), np.square(m - t).mean(0))
    np.testing.assert_allclose(8 * (found["bias_plus_noise"] - constant), (m.mean(0) - t) ** 2)
    np.testing.assert_allclose(8 * found["variance"], m.var(0))


@pytest.mark.parametrize("columns", [1, 4])
def test_varying_variances_average_their_reciprocals(columns):
    rng = np.random.default_rng(0)
    m, t, sigma = rng.normal(size=(9, 4)), rng.normal(size=4), rng.lognormal(size=(9, columns))
    trace = bvd.from_predictions(t, "Normal", mu=m, sigma=sigma)
    scale = np.mean(sigma**-2, 0) ** -0.5 * np.ones(4)
    mean = scale**2 * np.mean(m / sigma**2, 0)
    found, pool = bvd.decompose(trace).pointwise, bvd.log_pool(trace).params
    np.testing.assert_allclose([pool["mu"], pool["sigma"]], [mean, scale])
    np.testing.assert_allclose(found["bias_plus_noise"], -stats.norm.logpdf(t, mean, scale))
    np.testing.assert_allclose(found["variance"], normal_variance(m, sigma))


def test_a_bernoulli_averages_its_logits_and_wolpert_its_probabilities():
    p, t = np.random.default_rng(0).random((9, 4)), np.array([0, 1, 1, 0])
    trace, pool = bvd.from_predictions(t, "Bernoulli", p=p), special.expit(special.logit(p).mean(0))
    found = bvd.decompose(trace).pointwise
    divergences = special.rel_entr(pool, p) + special.rel_entr(1 - pool, 1 - p)
    np.testing.assert_allclose(found["bias_plus_noise"], -stats.bernoulli.logpmf(t, pool))
    np.testing.assert_allclose(found["variance"], divergences.mean(0))
    linear = bvd.decompose(trace, kind="linear")
    gains = t * np.log(p.mean(0) / p) + (1 - t) * np.log((1 - p.mean(0)) / (1 - p))
    np.testing.assert_allclose(linear.pointwise["variance"], gains.mean(0))
    assert "depends on the target" in " ".join(str(linear).split())


def test_twice_the_variance_is_the_hat_value():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    covariance = np.linalg.inv(x.T @ x)
    # Draws with exactly the posterior's first two moments.
    z = np.linalg.qr(np.c_[np.ones(100), rng.normal(size=(100, 4))])[0][:, 1:] * 10
    beta = covariance @ x.T @ y + 1.5 * z @ np.linalg.cholesky(covariance).T
    result = bvd.decompose(bvd.from_predictions(y, "Normal", mu=beta @ x.T, sigma=1.5))
    np.testing.assert_allclose(2 * result.pointwise["variance"], np.diag(x @ covariance @ x.T))
    assert result.effective_parameters == pytest.approx(4)


def test_the_standard_error_is_that_of_a_sum_over_observations():
    mu = np.random.default_rng(0).normal(size=(9, 50))
    result = bvd.decompose(bvd.from_predictions(np.zeros(50), "Normal", mu=mu, sigma=1.0))
    assert result.se["variance"] == pytest.approx(np.sqrt(50 * np.var(mu.var(0) / 2, ddof=1)))


@pytest.mark.parametrize(
    ("family", "rho", "options"),
    [
        ("Normal", 0.0, {}),
        ("Normal", 0.9, {}),
        ("Normal", 0.6, {"kind": "linear"}),
        ("Normal", 0.6, {"kind": "squared"}),
        ("Normal", 0.6, {"evaluate": "loo"}),
        ("Logistic", 0.6, {}),
    ],
)
def test_monte_carlo_errors_cover_under_autocorrelation(family, rho, options):
    rng, x = np.random.default_rng(0), np.linspace(0.5, 1, 4)
    y, terms, runs = np.array([0.9, -0.4, 1.2, 0.3]), ["error", "bias_plus_noise", "variance"], []
    for _ in range(80):
        noise = rng.normal(size=(2, 1000)) * np.sqrt(1 - rho**2)
        slope = 0.2 * signal.lfilter([1], [1, -rho], noise)[:, 200:]
        trace = trace_of({"slope": slope}, observed_data={"y": y})
        params = {"mu": slope[..., None] * x, "sigma" if family == "Normal" else "s": 1.0}
        result = bvd.decompose(trace, family=family, params=params, **options)
        runs.append(result.to_frame().loc[terms, ["estimate", "mcse"]].to_numpy().T)
    estimates, errors = np.moveaxis(runs, 1, 0)
    # Over 80 runs, a standard deviation is itself known to 8%.
    np.testing.assert_allclose(errors.mean(0), estimates.std(0), 0.25)
    assert (np.abs(estimates - estimates.mean(0)) < 1.96 * errors).mean() > 0.88
