"""Modes of many group effects, and of huge counts."""

import numpy as np
import pymc as pm
import pytest
from linear import in_bag
from scipy import sparse
from scipy.sparse.linalg import spsolve

import pp_bvd as bvd


@pytest.mark.parametrize(("n_groups", "crossed"), [(6000, False), (210, True)])
def test_intercepts_and_slopes_of_many_groups(n_groups, crossed):
    rng, rows = np.random.default_rng(0), np.arange(3 * n_groups)
    group, (x, y) = rows // 3, rng.normal(size=(2, len(rows)))
    other = rng.permutation(group) if crossed else group
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Normal("u", shape=n_groups)[group]
        pm.Normal("y", mean + pm.Normal("v", shape=n_groups)[other] * x, 1, observed=y)
    refits = bvd.refit(model, 3, resample="halves", random_seed=0)
    columns = [
        sparse.csr_array((z, (rows, at))) for z, at in ((x**0, 0 * rows), (x**0, group), (x, other))
    ]
    design, seen = sparse.hstack(columns).tocsr(), in_bag(refits)[0]
    penalty = sparse.diags_array(np.r_[0, np.ones(2 * n_groups)])
    expected = spsolve(design[seen].T @ design[seen] + penalty, design[seen].T @ y[seen])
    found = np.hstack([refits.posterior[name][0, 0] for name in "auv"])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("size", [1e6, 1e8, 7e8])
def test_huge_counts(size):
    rng = np.random.default_rng(1)
    design = np.c_[np.ones(200), rng.normal(size=200)]
    y = rng.poisson(size * np.exp(0.3 * design[:, 1]))
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(design @ pm.Normal("b", 0, 100, shape=2)), observed=y)
    refits = bvd.refit(model, 30, resample="halves", random_seed=0)
    for b, seen in zip(refits.posterior["b"].values[0], in_bag(refits), strict=True):
        rate = np.exp(design[seen] @ b)
        score = design[seen].T @ (y[seen] - rate) - b / 100**2
        assert np.abs(score).max() < 1e-3 * np.sqrt(rate.sum())


def wide_design(rng, n_rows, n_columns):
    """Correlated predictors, in units that differ a millionfold."""
    units = 10 ** rng.uniform(-3, 3, n_columns)
    shared = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, n_columns))
    return (rng.normal(size=(n_rows, n_columns)) + shared) * units, units


@pytest.mark.parametrize("prior", [0.02, 1.0])
def test_more_coefficients_than_a_hessian_could_hold(prior):
    rng = np.random.default_rng(2)
    (x, units), y = wide_design(rng, 40, 6000), rng.normal(size=40)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, prior / units), 1, observed=y)
    refits = bvd.refit(model, 3, resample="halves", random_seed=0)
    for b, seen in zip(refits.posterior["b"].values[0], in_bag(refits), strict=True):
        z = x[seen] * prior / units
        expected = z.T @ np.linalg.solve(z @ z.T + np.eye(20), y[seen])
        np.testing.assert_allclose(b * units / prior, expected, atol=1e-5)


def test_a_comparison_is_the_same_without_a_hessian(monkeypatch):
    rng = np.random.default_rng(3)
    (x, units), y = wide_design(rng, 60, 150), rng.poisson(3, 60)
    with pm.Model() as model:
        eta = pm.Flat("a") + x @ pm.Normal("b", 0, 0.05 / units)
        pm.Poisson("y", pm.math.exp(eta), observed=y)
    whole = bvd.compare_priors(model, {"own": {}}, 10, random_seed=0).table
    monkeypatch.setattr("pp_bvd.refitting.modes.hessian_free.FEWEST_PARAMETERS", 100)
    monkeypatch.setattr("pp_bvd.refitting.modes.curvature.dense_hessian", None)
    without = bvd.compare_priors(model, {"own": {}}, 10, random_seed=0).table
    np.testing.assert_allclose(without, whole, 1e-3)


def test_a_path_of_more_coefficients_than_a_hessian_could_hold():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(12, 5200)), rng.normal(size=12)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, 0.01, shape=5200), 1, observed=y)
    with pytest.warns(UserWarning, match="move without limit"):
        path = bvd.shrinkage_path(model, "b", [0, 1], 4, random_seed=0)
    expected = x.T @ np.linalg.solve(x @ x.T + 1e4 * np.eye(12), y)
    np.testing.assert_allclose(path.estimates["b"][0], expected, atol=1e-8)
