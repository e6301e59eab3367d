"""Rows and groups left out of a conjugate regression, against refits in closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import trace_of, with_log_likelihood
from scipy import stats

import pp_bvd as bvd

SITES = np.repeat(list("abcdefghijklmnopqrst"), 4)


def posterior(x, y):
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    return covariance @ x.T @ y, covariance


def brute_force(x, y, groups):
    """Each group's joint loss under the posterior of the other rows."""
    losses = []
    for own in groups == np.unique(groups)[:, None]:
        mean, covariance = posterior(x[~own], y[~own])
        spread = x[own] @ covariance @ x[own].T + np.eye(own.sum())
        losses.append(-stats.multivariate_normal(x[own] @ mean, spread).logpdf(y[own]))
    return np.array(losses)


def fitted(x, y, n_draws=8000, outcomes=("y",), site=None):
    """Several outcomes share out the rows in turn."""
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=x.shape[1])
        for name, own in zip(outcomes, np.split(np.arange(len(y)), len(outcomes)), strict=True):
            mean = x[own] @ beta if site is None else beta[pm.Data("site", site)]
            pm.Normal(name, mean, 1, observed=y[own])
    draws = np.random.default_rng(1).multivariate_normal(*posterior(x, y), (2, n_draws // 2))
    return model, with_log_likelihood(trace_of({"beta": draws}), model)


def data(n_rows=80):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 3))
    return x, rng.normal(x @ [1, -0.6, 0.5])


@pytest.fixture(scope="module")
def outlying():
    """The first row is far out, and alone settles the last slope."""
    x, y = data(30)
    x[0, 2], y[0] = 40, -10
    return x, y, *fitted(x, y, 2000)


@pytest.mark.parametrize("with_models", [True, False])
def test_groups_are_scored_jointly_with_errors_by_group(with_models):
    x, y = data()
    (full, first), (small, second) = fitted(x, y), fitted(x[:, :1], y)
    models = {"full": full, "small": small} if with_models else None
    table = bvd.compare({"small": second, "full": first}, models, groups=SITES)
    exact = np.array([brute_force(x, y, SITES), brute_force(x[:, :1], y, SITES)])
    np.testing.assert_allclose(table["loss"], exact.sum(1), atol=0.15)
    error = np.diff(exact, axis=0).std(ddof=1) * 20**0.5
    assert table["loss_dse"]["small"] == pytest.approx(error, rel=0.02)
    assert "group" in repr(table)


def test_decompose_leaves_out_groups():
    x, y = data()
    model, trace = fitted(x, y)
    result = bvd.decompose(trace, model=model, evaluate="loo", groups=SITES)
    for own in np.unique(SITES)[:, None] == SITES:
        mean, covariance = posterior(x[~own], y[~own])
        variance = np.vecdot(x[own] @ covariance, x[own]) / 2
        error = variance - stats.norm.logpdf(y[own], x[own] @ mean)
        np.testing.assert_allclose(result.pointwise["variance"][own], variance, rtol=0.15)
        np.testing.assert_allclose(result.pointwise["error"][own], error, rtol=0.03)


def test_groups_by_the_name_of_the_index_are_refit():
    site = np.repeat(np.arange(4), 12)
    x, y = np.eye(4)[site], np.random.default_rng(0).normal(site - 1.5)
    model, trace = fitted(x, y, 2000, site=site)
    table = bvd.compare({"a": trace}, model, groups="site", progressbar=False)
    assert "4 refit" in table.attrs["notes"][0]
    assert table["loss"].item() == pytest.approx(brute_force(x, y, site).sum(), abs=0.4)


def test_several_outcomes_make_one_total():
    x, y = data()
    model, trace = fitted(x, y, outcomes=("u", "v"))
    both = bvd.compare({"a": trace}, model, ["u", "v"])
    each = pd.concat(bvd.compare({"a": trace}, model, name) for name in "uv")
    assert both["loss"].item() == pytest.approx(brute_force(x, y, np.arange(80)).sum(), abs=0.1)
    for part in ("loss", "from_variance"):
        assert both[part].item() == pytest.approx(each[part].sum(), rel=1e-4)


def test_compare_refits_a_row_with_a_high_pareto_k(outlying):
    x, y, model, trace = outlying
    exact = brute_force(x, y, np.arange(30)).sum()
    with pytest.warns(UserWarning, match="Pareto k"):
        alone = bvd.compare({"a": trace})
    assert alone["unreliable"].item() >= 1 and alone["loss"].item() < exact - 2
    table = bvd.compare({"a": trace}, model, progressbar=False)
    assert "unreliable" not in table
    assert table["loss"].item() == pytest.approx(exact, abs=0.7)


def test_decompose_refits_it_too(outlying):
    x, y, model, trace = outlying
    result = bvd.decompose(trace, model=model, evaluate="loo", progressbar=False)
    mean, covariance = posterior(x[1:], y[1:])
    variance = x[0] @ covariance @ x[0] / 2
    error = variance - stats.norm.logpdf(y[0], x[0] @ mean)
    assert result.pointwise["variance"][0] == pytest.approx(variance, rel=0.1)
    assert result.pointwise["error"][0] == pytest.approx(error, rel=0.1)
    assert (result.pareto_k <= result.good_k).all()


def test_many_such_rows_share_a_bounded_number_of_refits():
    x, y = 6 * np.eye(70), np.random.default_rng(0).normal(0, 6, 70)
    model, trace = fitted(x, y, 1000)
    table = bvd.compare({"a": trace}, model, progressbar=False)
    assert "32 refit(s)" in table.attrs["notes"][0]
    assert table["loss"].item() == pytest.approx(brute_force(x, y, np.arange(70)).sum(), abs=3)
