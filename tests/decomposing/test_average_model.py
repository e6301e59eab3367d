"""`log_pool` as a distribution."""

import numpy as np
import pytest
import xarray as xr
from families.catalogue import CATALOGUE
from families.dense_grid import members, pool, table
from scipy import stats

import pp_bvd as bvd

X = np.array([-1.0, 1.2])
SUPPORTS = {
    "Normal": (-np.inf, np.inf),
    "Gamma": (0, np.inf),
    "Beta": (0, 1),
    "Poisson": (0, np.inf),
    "Geometric": (1, np.inf),
    "Binomial": (0, 12),
    "StudentT": (-np.inf, np.inf),
    "Laplace": (-np.inf, np.inf),
    "Weibull": (0, np.inf),
    "Kumaraswamy": (0, 1),
    "NormalMixture": (-np.inf, np.inf),
    "NegativeBinomial": (0, np.inf),
    "ZeroInflatedBinomial": (0, 30),
    "TruncatedPoisson": (2, 9),
    "HurdleGamma": (0, np.inf),
    "CensoredNormal": (-1, 1.5),
}


def pooled(name, count=20):
    trace, e, s = members(count, 0.1, X)
    return bvd.log_pool(trace, model=CATALOGUE[name].model(X)), e, s


@pytest.mark.parametrize("count", [6, 200])
@pytest.mark.parametrize("name", SUPPORTS)
def test_every_method_against_a_dense_grid(name, count):
    entry, (found, e, s) = CATALOGUE[name], pooled(name, count)
    variance, y, mass = pool(entry, e[1], s)
    assert found.mean().values[1] == pytest.approx(mass @ y, 1e-5)
    assert found.std().values[1] == pytest.approx(np.sqrt(mass @ (y - mass @ y) ** 2), 1e-5)
    points = np.array([entry.outcome, -3, 2, 2.5])
    expected = table(entry, points, e[1], s).mean(1) + variance
    np.testing.assert_allclose(found.logp(points[:, None])[:, 1], expected, atol=1e-5)
    assert found.logp().values[1] == pytest.approx(expected[0], abs=1e-5)

    q = np.array([0.01, 0.3, 0.7, 0.999])
    quantiles, at = found.quantile(q).values[:, 1], np.searchsorted(np.cumsum(mass), q)
    slack = 0 if entry.discrete else 1
    assert (y[at - slack] <= quantiles).all() and (quantiles <= y[at + slack]).all()
    np.testing.assert_allclose(found.quantile([0, 1]).T, [SUPPORTS[name]] * 2)
    draws = found.sample(4000, random_seed=0).values[:, 1]
    assert ((draws[:, None] < quantiles).mean(0) < q + 0.025).all()
    assert ((draws[:, None] <= quantiles).mean(0) > q - 0.025).all()
    means, outlined = found.outline(np.array([1, 1]), q)
    np.testing.assert_allclose(means, mass @ y, 1e-5)
    np.testing.assert_allclose(outlined, [quantiles] * 2, 1e-6)
    assert found.variances[1] == pytest.approx(variance, 1e-4)
    assert found.discrete == entry.discrete
    assert tuple(found.atoms(1)) == entry.atoms
    assert (found.params is None) == ("integration" in repr(found))


@pytest.mark.parametrize(
    ("family", "params", "reference"),
    [
        ("StudentT", {"nu": 1.5, "mu": 3.0, "sigma": 2.0}, stats.t(1.5, 3, 2)),
        ("Cauchy", {"alpha": 3.0, "beta": 2.0}, stats.cauchy(3, 2)),
        ("Weibull", {"alpha": 0.4, "beta": 2.0}, stats.weibull_min(0.4, 0, 2)),
        ("NegativeBinomial", {"n": 0.7, "p": 1e-4}, stats.nbinom(0.7, 1e-4)),
    ],
)
def test_the_pool_of_one_member_is_that_member(family, params, reference):
    given = {name: [[value]] for name, value in params.items()}
    found, q = bvd.log_pool(bvd.from_predictions([1], family, **given)), [1e-3, 0.2, 0.6, 0.999]
    np.testing.assert_allclose(found.quantile(q)[:, 0], reference.ppf(q), 1e-4)
    np.testing.assert_allclose(found.mean(), reference.mean(), 1e-5)
    np.testing.assert_allclose(
        found.std(), np.nan_to_num(reference.std(), nan=np.inf, posinf=np.inf), 1e-5
    )


def test_vector_pools_in_closed_form():
    a = np.random.default_rng(0).lognormal(1, 0.3, (10, 2, 3))
    y = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    found = bvd.log_pool(bvd.from_predictions(y, "Dirichlet", a=a))
    expected = stats.dirichlet(a.mean(0)[1])
    np.testing.assert_allclose(found.params["a"], a.mean(0))
    np.testing.assert_allclose(found.std()[1], np.sqrt(expected.var()))
    assert found.logp().values[1] == pytest.approx(expected.logpdf(y[1]))
    np.testing.assert_allclose(found.sample(4000, 0).mean("sample")[1], expected.mean(), atol=0.01)
    np.testing.assert_array_equal(found.observed, y)
    with pytest.raises(ValueError, match="no quantiles"):
        found.quantile(0.5)


def test_curves_hold_both_pools_and_some_members():
    entry, (found, e, s) = CATALOGUE["StudentT"], pooled("StudentT")
    y = np.array([[0.0, 1, 2], [-1, 0, 5]])
    curves = found.curves(np.array([1, 0]), y, n_members=20)
    logp = table(entry, y[0], e[1], s)
    np.testing.assert_allclose(curves.members[0], logp)
    np.testing.assert_allclose(curves.log_pool[0], logp.mean(1) + pool(entry, e[1], s)[0])
    np.testing.assert_allclose(curves.linear_pool[0], np.log(np.exp(logp).mean(1)))


def test_outcomes_with_a_dimension_of_their_own():
    found, *_ = pooled("Poisson")
    logp = found.logp(xr.DataArray([0, 1, np.nan], {"count": ["none", "one", "unknown"]}))
    assert logp.dims == ("count", "y_dim_0")
    np.testing.assert_allclose(logp.sel(count="none"), -found.params["mu"])
    assert logp.sel(count="unknown").isnull().all()


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("sample", 0, "positive whole number"),
        ("quantile", 2, "must be a probability"),
        ("logp", np.zeros((2, 3)), r"shape \(2, 3\), the rows \(2,\)"),
    ],
)
def test_bad_arguments(method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(pooled("Normal")[0], method)(argument)
