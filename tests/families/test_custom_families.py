"""Hand-written log densities, functions as families, and what cannot be integrated."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import trace_of
from scipy import special, stats

import pp_bvd as bvd

MU = np.random.default_rng(0).lognormal(1, 0.2, (1, 30))


def geometric_mean(x):
    return np.exp(np.log(x).mean())


def poisson(y, mu):
    return y * pt.log(mu) - mu - pt.gammaln(y + 1)


POISSON = MU.mean() - geometric_mean(MU)
P = MU / 10
UNSTATED_SUPPORTS = {
    "counts": (poisson, [1, 4, 0], POISSON),
    "positive": (lambda y, m: pt.log(m) - m * y, [1.2, 4], np.log(MU.mean() / geometric_mean(MU))),
    "zero or one": (
        lambda y, m: y * pt.log(m / 10) + (1 - y) * pt.log1p(-m / 10),
        [1, 0],
        -np.log(geometric_mean(P) + geometric_mean(1 - P)),
    ),
    "counts from one": (
        lambda y, m: pt.log(m / 10) + (y - 1) * pt.log1p(-m / 10),
        [1, 3],
        -np.log(geometric_mean(P) / (1 - geometric_mean(1 - P))),
    ),
    "unit interval": (
        lambda y, m: pt.log(m) + (m - 1) * pt.log(y),
        [0.3, 0.9],
        np.log(MU.mean() / geometric_mean(MU)),
    ),
    "angle": (
        lambda y, m: m * pt.cos(y) - pt.log(2 * np.pi * pt.i0(m)),
        [0.3, -2],
        np.log(special.i0(MU)).mean() - np.log(special.i0(MU.mean())),
    ),
}


@pytest.mark.parametrize("name", UNSTATED_SUPPORTS)
def test_the_support_of_a_custom_logp_is_found(name):
    logp, y, expected = UNSTATED_SUPPORTS[name]
    with pm.Model():
        pm.CustomDist("y", pm.Flat("mu"), logp=logp, observed=y)
        result = bvd.decompose(trace_of({"mu": MU}))
    np.testing.assert_allclose(result.pointwise["variance"], expected, 1e-6)


def test_an_unnormalised_density_stops_and_names_its_rows():
    with pm.Model(coords={"site": ["north", "south"]}):
        mu = pm.Flat("mu") + np.array([0, 1])
        pm.CustomDist("y", mu, logp=lambda y, m: -((y - m) ** 2), observed=[1.2, 4], dims="site")
        with pytest.raises(ValueError, match=r"'north', 'south'.*adds up to 1\.77245"):
            bvd.decompose(trace_of({"mu": MU}))


def counts():
    return trace_of({"mu": MU}, observed_data={"y": np.array([1, 4, 0])})


@pytest.mark.parametrize(
    "family",
    [
        pm.Poisson,
        pm.Poisson.dist,
        lambda **given: pm.Poisson.dist(**given),
        lambda mu: pm.CustomDist.dist(mu, logp=poisson),
        lambda mu: pm.Censored.dist(pm.Poisson.dist(mu), None, 60),
        lambda mu: pm.Mixture.dist([0.25, 0.75], [pm.Poisson.dist(mu), pm.Poisson.dist(mu)]),
    ],
)
def test_a_function_as_the_family(family):
    result = bvd.decompose(counts(), family=family, params={"mu": "mu"})
    assert result.variance == pytest.approx(3 * POISSON, 1e-6)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (lambda mu: stats.poisson(3), "must return a PyMC distribution"),
        (lambda rate: pm.Poisson.dist(rate), "takes rate, not mu"),
        ("Weibull", "takes alpha, beta, not mu"),
        ("Weibul", "Did you mean Weibull"),
        ("Truncated", "pass a function"),
    ],
)
def test_a_bad_family_says_what_to_pass(family, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bvd.decompose(counts(), family=family, params={"mu": "mu"})


@pytest.mark.parametrize("repeats", [1, 200])
@pytest.mark.parametrize(
    ("family", "params", "second_row"),
    [
        ("Uniform", {"lower": [[0, 0], [2, 0.5]], "upper": [[1, 1], [3, 1]]}, np.log(2) / 2),
        (
            "DiscreteUniform",
            {"lower": [[0, 0], [50, 1]], "upper": [[5, 5], [60, 5]]},
            np.log(6 / 5) / 2,
        ),
        ("Bernoulli", {"p": [[1, 0.1], [0, 0.9]]}, -np.log(0.6)),
        ("Categorical", {"p": [[[1, 0], [0.1, 0.9]], [[0, 1], [0.9, 0.1]]]}, -np.log(0.6)),
    ],
)
def test_no_common_support_is_an_infinite_variance(family, params, second_row, repeats):
    params = {name: np.repeat(values, repeats, 0) for name, values in params.items()}
    trace = bvd.from_predictions([1, 1], family, **params)
    result = bvd.decompose(trace)
    np.testing.assert_allclose(result.pointwise["variance"], [np.inf, second_row])
    assert result.variance == result.error == result.bias_plus_noise == np.inf
    pooled = bvd.log_pool(trace)
    for values in (pooled.mean(), pooled.quantile(0.5), pooled.logp(), pooled.sample(1)[0]):
        assert np.isnan(values.values).tolist() == [True, False]


@pytest.mark.parametrize("from_outcomes", [True, False])
def test_censoring_bounds_for_each_row(from_outcomes):
    times = np.array([0.4, 0.9, 1.3, 0.7])
    upper = np.array([np.inf, 0.9, 1.3, np.inf] if from_outcomes else [2.0, 0.9, 1.3, 1.1])
    with pm.Model():
        pm.Censored("y", pm.Exponential.dist(pm.Flat("mu")), None, upper, observed=times)
        result = bvd.decompose(trace_of({"mu": MU}))
    beyond = np.exp(-MU.mean() * upper)
    z = geometric_mean(MU) / MU.mean() * (1 - beyond) + beyond
    np.testing.assert_allclose(result.pointwise["variance"], -np.log(z), 1e-6)
    assert ("set from the outcomes" in str(result)) == from_outcomes
