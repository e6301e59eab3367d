"""Refits of likelihoods whose gradients take unusual graphs, against SciPy on repeated rows."""

import numpy as np
import pymc as pm
import pytest
from linear import counts_of
from scipy import optimize, special, stats

import pp_bvd as bvd
from pp_bvd.graphs.batched import Batched

N = 3


@pytest.fixture(autouse=True)
def no_python_loops(monkeypatch):
    def refuse(node, *_):
        raise AssertionError("a graph runs in a Python loop")

    monkeypatch.setattr(Batched, "_looped", refuse)


def check_modes(model, logp):
    """The model's one variable, ``theta``, has a standard Normal prior."""
    found = bvd.refit(model, N, random_seed=2).posterior["theta"].values[0]
    for ours, counts in zip(found, counts_of(model, N, 2), strict=True):
        best = optimize.minimize(
            lambda theta, counts: theta @ theta / 2 - logp(theta).repeat(counts).sum(),
            np.zeros(len(ours)),
            args=(counts,),
            method="Nelder-Mead",
            options={"xatol": 1e-7, "fatol": 1e-12, "maxfev": 10_000},
        )
        np.testing.assert_allclose(ours, best.x, atol=1e-5)


def test_a_hurdle_needs_the_gradient_of_the_incomplete_beta():
    rng = np.random.default_rng(0)
    y = rng.negative_binomial(2, 0.3, 40) * (rng.uniform(size=40) < 0.7)
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=3)
        mu, alpha = pm.math.exp(theta[1]), pm.math.exp(theta[2])
        pm.HurdleNegativeBinomial("y", pm.math.sigmoid(theta[0]), mu, alpha, observed=y)

    def logp(theta):
        psi, (mu, alpha) = special.expit(theta[0]), np.exp(theta[1:])
        counts = stats.nbinom(alpha, alpha / (alpha + mu))
        return np.where(y, np.log(psi) + counts.logpmf(y) - counts.logsf(0), np.log1p(-psi))

    check_modes(model, logp)


def test_censoring_needs_the_gradient_of_the_incomplete_gamma():
    rng = np.random.default_rng(0)
    upper = rng.uniform(1, 7, 40)
    y = np.minimum(rng.gamma(3, size=40), upper)
    with pm.Model() as model:
        positive = pm.math.exp(pm.Normal("theta", shape=2))
        pm.Censored("y", pm.Gamma.dist(positive[0], positive[1]), None, upper, observed=y)

    def logp(theta):
        times = stats.gamma(np.exp(theta[0]), scale=np.exp(-theta[1]))
        return np.where(y < upper, times.logpdf(y), times.logsf(y))

    check_modes(model, logp)


def test_a_step_may_fail_a_check_on_a_scale_that_varies_by_row():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 40)
    y = rng.normal(0, 1 - 0.3 * x)
    with pm.Model() as model:
        pm.Normal("y", 0, 1 + x[:, None] @ pm.Normal("theta", shape=1), observed=y)

    def logp(theta):
        scale = 1 + x * theta
        return stats.norm.logpdf(y, 0, scale) if (scale > 0).all() else np.full(40, -np.inf)

    check_modes(model, logp)


def test_stopping_ratios_need_the_gradient_of_a_product():
    y = np.arange(30) % 3 * (np.arange(30) % 4 > 0)
    with pm.Model() as model:
        stop = pm.math.sigmoid(pm.Normal("theta", shape=2))
        p = pm.math.stack([stop[0], stop[1] * (1 - stop[0]), (1 - stop).prod()])
        pm.Categorical("y", p, observed=y)

    def logp(theta):
        first, second = special.expit(theta)
        return np.log([first, second * (1 - first), (1 - first) * (1 - second)])[y]

    check_modes(model, logp)


@pytest.mark.parametrize("upper", [None, 4.0])
def test_a_truncated_normal(upper):
    y = stats.truncnorm.rvs(-1, 3, 1, size=30, random_state=0)
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=2)
        pm.TruncatedNormal("y", theta[0], pm.math.exp(theta[1]), lower=0, upper=upper, observed=y)

    def logp(theta):
        mu, sigma = theta[0], np.exp(theta[1])
        return stats.truncnorm.logpdf(y, -mu / sigma, ((upper or np.inf) - mu) / sigma, mu, sigma)

    check_modes(model, logp)


def test_shares_from_a_softmax():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.math.softmax(pm.Normal("theta", shape=3), axis=-1), observed=y)
    check_modes(model, lambda theta: stats.norm.logpdf(y, x @ special.softmax(theta)))


def test_vectors_share_a_learned_covariance():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 2]], 30)
    below = np.array([[0.0, 0], [1, 0]])
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=2)
        chol = pm.math.exp(theta[0]) * np.eye(2) + theta[1] * below
        pm.MvNormal("y", np.zeros(2), chol=chol, observed=y)

    def logp(theta):
        chol = np.exp(theta[0]) * np.eye(2) + theta[1] * below
        return stats.multivariate_normal.logpdf(y, cov=chol @ chol.T)

    check_modes(model, logp)


def test_classes_that_differ_between_data_sets():
    rng = np.random.default_rng(0)
    x, outcomes = rng.normal(size=(30, 1)), rng.integers(3, size=(N + 1, 30))
    with pm.Model() as model:
        pm.Categorical("y", logit_p=x * pm.Normal("theta", shape=3), observed=outcomes[N])
    refits = bvd.refit(model, datasets=[{"y": each} for each in outcomes[:N]])
    for theta, y in zip(refits.posterior["theta"].values[0], outcomes, strict=False):
        score = (x * (np.eye(3)[y] - special.softmax(x * theta, 1))).sum(0)
        np.testing.assert_allclose(score, theta, atol=1e-5)


@pytest.mark.parametrize("wrapper", [None, pm.Censored, pm.Truncated])
def test_a_custom_dist_is_simulated_at_the_truth(wrapper):
    def shifted(mu, size):
        return mu + pm.Normal.dist(size=size)

    with pm.Model() as model:
        mu, y = pm.Normal("mu", 0, 100), np.zeros(25)
        if wrapper:
            wrapper("y", pm.CustomDist.dist(mu, dist=shifted), lower=-5, upper=None, observed=y)
        else:
            pm.CustomDist("y", mu, dist=shifted, observed=y)
    means = bvd.refit(model, 100, simulate_from={"mu": 3.0}, random_seed=0).posterior["mu"]
    assert means.mean() == pytest.approx(3, abs=0.07)
    assert means.std() == pytest.approx(0.2, abs=0.05)


def test_simulating_from_a_bare_logp_names_the_way_out():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.CustomDist("y", mu, logp=lambda y, mu: pm.logp(pm.Normal.dist(mu), y), observed=[0.0, 1])
    with pytest.raises(ValueError, match=r"cannot draw .* simulate 'y' yourself"):
        bvd.refit(model, N, simulate_from={"mu": 0.0})


@pytest.mark.filterwarnings("ignore")
def test_bambi_priors_stand_in_like_pymc_priors():
    bmb, pd = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    model = bmb.Model("y ~ x", pd.DataFrame({"x": x, "y": x + noise}))
    candidates = {
        "own": {},
        "bambi": {"x": bmb.Prior("Laplace", mu=0, b=0.1)},
        "pymc": {"x": pm.Laplace.dist(0, 0.1)},
    }
    own, bambi, pymc = (
        bvd.compare_priors(model, candidates, 20, random_seed=0).estimates["x"].values
    )
    assert bambi == pytest.approx(pymc)
    assert bambi < own - 0.1
    nested = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    with pytest.raises(ValueError, match="random parameters of its own"):
        bvd.compare_priors(model, {"own": {}, "nested": {"x": nested}})
