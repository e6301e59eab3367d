import arviz_stats
import numpy as np
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members, pool
from helpers import normal_variance, trace_of
from scipy import stats

import pp_bvd as bvd

NORMAL = {"family": "Normal", "params": {"mu": "mu", "sigma": 1.0}}


def posterior(x, y):
    """Of a regression with unit noise and a standard Normal prior."""
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    return covariance @ x.T @ y, covariance


def trace_for(mu, y):
    groups = {"observed_data": {"y": y}, "log_likelihood": {"y": stats.norm.logpdf(y, mu)}}
    return trace_of({"mu": mu}, {"mu": ["row"], "y": ["row"]}, **groups)


@pytest.fixture(scope="module")
def conjugate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    y = x @ [1, -1, 0.5] + rng.normal(size=40)
    return x, y, rng.multivariate_normal(*posterior(x, y), (4, 2000)) @ x.T


def test_it_matches_exact_leave_one_out(conjugate):
    x, y, mu = conjugate
    result, exact = bvd.decompose(trace_for(mu, y), evaluate="loo", **NORMAL), []
    for row in range(len(y)):
        mean, covariance = posterior(np.delete(x, row, 0), np.delete(y, row))
        exact.append([-stats.norm.logpdf(y[row], x[row] @ mean), x[row] @ covariance @ x[row] / 2])
    for term, values in zip(["bias_plus_noise", "variance"], np.transpose(exact), strict=True):
        assert getattr(result, term) == pytest.approx(values.sum(), abs=3 * result.mcse[term])
        np.testing.assert_allclose(result.pointwise[term], values, 0.15)
    in_sample = normal_variance(mu.reshape(-1, 40), 1.0).sum()
    assert result.variance - in_sample > 5 * result.mcse["variance"]


def test_the_linear_kind_is_elpd_loo_from_the_log_likelihood_alone(conjugate):
    _, y, mu = conjugate
    trace = trace_for(mu, y)
    trace["posterior"] = trace["posterior"].to_dataset().sum("row")
    result = bvd.decompose(trace, kind="linear", evaluate="loo")
    loo = arviz_stats.loo(trace, pointwise=True)
    np.testing.assert_allclose(-result.pointwise["bias_plus_noise"], loo.elpd_i, 1e-10)
    np.testing.assert_allclose(result.pareto_k, loo.pareto_k, atol=1e-10)
    assert result.good_k == pytest.approx(loo.good_k)


def test_a_constant_or_infinite_row_spoils_no_other(conjugate):
    _, y, mu = conjugate
    trace = trace_for(mu[:1], y)
    before = bvd.decompose(trace, kind="linear", evaluate="loo").pointwise
    logs = trace["log_likelihood"]["y"].values
    logs[..., 0], logs[0, 5, 1] = -1.5, -np.inf
    with pytest.warns(UserWarning, match="Pareto k is above 0.70 for 1 observation"):
        after = bvd.decompose(trace, kind="linear", evaluate="loo").pointwise
    np.testing.assert_allclose(after["error"][:2], [1.5, np.inf])
    np.testing.assert_allclose(after["variance"][:2], [0, np.inf], atol=1e-12)
    assert after.isel(row=slice(2, None)).equals(before.isel(row=slice(2, None)))


@pytest.mark.parametrize("name", ["StudentT", "Laplace", "NegativeBinomial", "HurdleGamma", "Beta"])
def test_any_family_takes_arviz_s_weights(name):
    entry, x = CATALOGUE[name], np.array([-1.0, 1.2])
    trace, e, s = members(400, 0.1, x)
    logp = entry.logp(np.array(float(entry.outcome)), e, s)
    weights = np.exp(arviz_stats.base.array_stats.psislw(logp)[0])
    expected = [pool(entry, e[row], s, weights[row]) for row in range(2)]
    options = {"model": entry.model(x), "evaluate": "loo"}
    found = bvd.decompose(trace, **options).pointwise
    np.testing.assert_allclose(found["variance"], [each[0] for each in expected], 1e-4)
    np.testing.assert_allclose(found["error"], -np.vecdot(weights, logp), 1e-6)
    means = [y @ mass for _, y, mass in expected]
    np.testing.assert_allclose(bvd.log_pool(trace, **options).mean(), means, 1e-5)
