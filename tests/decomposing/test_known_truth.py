"""Noise, bias and variance under a truth, for every kind."""

import numpy as np
import pymc as pm
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members, table
from helpers import regression, trace_of
from scipy import special, stats

import pp_bvd as bvd

X = np.array([-1.0, 1.2])
TRUTH = {"a": 0.05, "b": 0.25, "s": 1.1}
NAMES = ["Normal", "LogNormal", "Gamma", "Beta", "Poisson", "Binomial", "Bernoulli", "StudentT"]
NAMES += ["Laplace", "Rice", "SkewStudentT", "NegativeBinomial", "HurdleGamma", "CensoredNormal"]
NAMES += ["Pareto", "Uniform", "DiscreteUniform"]


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_against_a_dense_grid(name):
    entry, (trace, e, s) = CATALOGUE[name], members(40, 0.1, X)
    e, s = np.r_[e[1], TRUTH["a"] + TRUTH["b"] * X[1]], np.r_[s, TRUTH["s"]]
    y, rule = entry.rule(e, s)
    logp, logq = np.split(table(entry, y, e, s), [-1], 1)
    p, q, model = np.exp(logp) * rule[:, None], np.exp(logq) * rule[:, None], entry.model(X)

    def mean(mass, values):
        return np.where(mass > 1e-40, mass * values, 0).sum(0).mean()

    with np.errstate(invalid="ignore"):
        mixture = special.logsumexp(logp, 1, b=1 / 40, keepdims=True)
        pool = logp.mean(1, keepdims=True) - np.log(rule @ np.exp(logp.mean(1)))
        centre, means = mean(q, y[:, None]), y @ p
        expected = {
            "log": {"noise": -mean(q, logq), "bias": mean(q, logq - pool)},
            "linear": {"error": -mean(q, logp), "bias": mean(q, logq - mixture)},
            "reverse_kl": {"bias": mean(p, mixture - logq), "variance": mean(p, logp - mixture)},
            "squared": {
                "noise": mean(q, (y[:, None] - centre) ** 2),
                "bias": (means.mean() - centre) ** 2,
                "variance": means.var(),
            },
        }
    for kind, terms in expected.items():
        found = bvd.decompose(trace, model=model, truth=TRUTH, kind=kind).pointwise
        for term, value in terms.items():
            assert found[term].values[1] == pytest.approx(value, rel=1e-4, abs=1e-6), (kind, term)


@pytest.fixture(scope="module")
def fit():
    return regression(6)


def true_model(family, *args, **keywords):
    with pm.Model() as model:
        family("y", *args, **keywords)
    return model


@pytest.mark.parametrize("shape", [(), (6,)])
def test_a_truth_of_another_family(fit, shape):
    model, trace, mu, sigma = fit
    truth = true_model(pm.StudentT, 4, mu=1, sigma=0.75, shape=shape)
    found = bvd.decompose(trace, model=model, truth=truth).pointwise
    losses = ((mu - 1) ** 2 + 2 * 0.75**2) / (2 * sigma**2) + np.log(2 * np.pi * sigma**2) / 2
    np.testing.assert_allclose(found["error"], losses.mean(0), 1e-6)
    np.testing.assert_allclose(found["noise"], stats.t(4, 1, 0.75).entropy(), 1e-6)


def test_overdispersed_counts_as_the_truth():
    entry, (trace, e, s) = CATALOGUE["Poisson"], members(30, 0.1, X)
    truth, y = true_model(pm.NegativeBinomial, mu=4, alpha=2), np.arange(200)[:, None]
    found = bvd.decompose(trace, model=entry.model(X), truth=truth).pointwise["error"]
    expected = [-(stats.nbinom.pmf(y, 2, 1 / 3) * entry.logp(y, row, s)).sum(0).mean() for row in e]
    np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize("kind", ["log", "linear"])
def test_a_truth_too_heavy_for_the_members_has_infinite_bias(fit, kind):
    model, trace, *_ = fit
    result = bvd.decompose(trace, model=model, truth=true_model(pm.Cauchy, 0, 1), kind=kind)
    assert result.error == result.bias == np.inf
    assert result.noise == pytest.approx(6 * np.log(4 * np.pi))
    assert not result.pointwise["variance"].isnull().any()


@pytest.mark.parametrize(
    ("truth", "kind", "message"),
    [
        ({"a": 1, "b": [0, 1], "sigma": -1}, "log", "The truth is NaN for row = 'r0'"),
        ({"a": 1}, "log", "needs a value for 'b', 'sigma'"),
        ({"a": 1, "b": [1, 2, 3], "sigma": 1}, "log", r"'b' has shape \(3,\), not \(2,\)"),
        (3, "log", "`truth` must be a dict"),
        (None, "reverse_kl", "needs `truth=`"),
        (true_model(pm.Cauchy, 0, 1), "squared", "no finite variance"),
        (true_model(pm.Poisson, 3), "log", "discrete and the other is not"),
        (true_model(pm.Normal, np.zeros(4), 1), "log", "does not fit the rows"),
    ],
)
def test_a_bad_truth_is_refused(fit, truth, kind, message):
    model, trace, *_ = fit
    with pytest.raises((TypeError, ValueError), match=message):
        bvd.decompose(trace, model=model, truth=truth, kind=kind)


def test_a_multinomial_against_every_outcome():
    p, true = np.random.default_rng(0).dirichlet([8, 9, 10], (1, 20)), [0.2, 0.3, 0.5]
    outcomes = np.array([(i, j, 5 - i - j) for i in range(6) for j in range(6 - i)])
    mass = stats.multinomial.pmf(outcomes, 5, true)
    logp = stats.multinomial.logpmf(outcomes[:, None], 5, p)
    with pm.Model():
        pm.Multinomial("y", 5, pm.Flat("p", shape=3), observed=[[1, 2, 2]])
        log, linear = (
            bvd.decompose(trace_of({"p": p}), truth={"p": true}, kind=k) for k in ("log", "linear")
        )
    assert log.noise == pytest.approx(stats.entropy(mass))
    assert log.error == linear.error == pytest.approx(-mass @ logp.mean(1))
    assert linear.variance == pytest.approx(mass @ np.log(np.exp(logp).mean(1)) + log.error, 0.06)


def test_the_zero_one_noise_is_the_bayes_error():
    p = np.array([[[0.6, 0.3, 0.1], [0.1, 0.8, 0.1], [0.2, 0.7, 0.1], [0.1, 0.2, 0.7]]])
    with pm.Model():
        pm.Categorical("y", pm.Flat("p", shape=3), observed=[0])
        result = bvd.decompose(trace_of({"p": p}), truth={"p": [0.7, 0.2, 0.1]}, kind="zero_one")
    assert result.noise == pytest.approx(0.3)
    assert result.error == pytest.approx(np.mean([0.3, 0.8, 0.8, 0.9]))
    assert result.variance == 0.5
