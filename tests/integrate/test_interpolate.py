"""Made-up members on a sparse grid stand for a tight posterior."""

import numpy as np
import pymc as pm
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members, pool, table
from helpers import trace_of
from scipy import special, stats

import pp_bvd as bvd
from pp_bvd.arrays import elementary
from pp_bvd.integrate import pool as stages
from pp_bvd.integrate.sparse_grid import full_grid

X = np.array([-1.4, 0.1, 1.2])
NAMES = ["StudentT", "Gumbel", "Weibull", "CensoredNormal", "DiscreteWeibull", "NormalMixture"]


@pytest.fixture
def interpolated(monkeypatch):
    """For each row that the grid was tried on, whether it served."""
    served, interpolate = [], stages.interpolate

    def watched(*args):
        if made := interpolate(*args):
            served.extend(made.rule.converged)
        return made

    monkeypatch.setattr(stages, "interpolate", watched)
    return served


@pytest.mark.parametrize("name", NAMES)
def test_the_variance_and_its_monte_carlo_error(name, interpolated):
    entry = CATALOGUE[name]
    trace, e, s = members(1200, 0.015, X, seed=5)
    result = bvd.decompose(trace, model=entry.model(X))
    assert interpolated == [True] * len(X)
    pools = [pool(entry, each, s) for each in e]
    np.testing.assert_allclose(result.pointwise["variance"], [each[0] for each in pools], 1e-4)
    pulls = sum(
        mass[mass > 0] @ table(entry, y[mass > 0], each, s)
        for each, (_, y, mass) in zip(e, pools, strict=True)
    )
    assert result.mcse["variance"] == pytest.approx(stats.sem(pulls), rel=0.25)


def test_under_leave_one_out_weights(interpolated):
    from arviz_stats.base import array_stats

    entry, outcomes = CATALOGUE["StudentT"], np.array([-2.0, 1.5, 3.0])
    trace, e, s = members(1200, 0.03, X, seed=6)
    result = bvd.decompose(trace, model=entry.model(X, outcomes), evaluate="loo")
    assert all(interpolated) and interpolated
    weights = np.exp(array_stats.psislw(entry.logp(outcomes[:, None], e, s))[0])
    expected = [pool(entry, each, s, own)[0] for each, own in zip(e, weights, strict=True)]
    np.testing.assert_allclose(result.pointwise["variance"], expected, 1e-4)


def test_a_jump_that_few_members_cross():
    rng = np.random.default_rng(7)
    a, b = rng.normal(0, 0.02, (2, 1, 2000))
    with pm.Model() as model:
        mu, other = pm.Flat("a"), pm.Flat("b")
        sigma = pm.math.switch(mu + other > 0.08, 1.3, 1.0)
        pm.Logistic("y", mu, sigma, observed=[0.3])
    assert 0 < (a + b > 0.08).sum() < 10
    y, step = np.linspace(-60, 60, 2401, retstep=True)
    logs = stats.logistic.logpdf(y[:, None], a, np.where(a + b > 0.08, 1.3, 1.0))
    result = bvd.decompose(trace_of({"a": a, "b": b}), model=model)
    assert result.variance == pytest.approx(-special.logsumexp(logs.mean(1), b=step), 1e-4)


@pytest.mark.parametrize("n_variables", [1, 2, 3, 6])
def test_the_grid_recovers_a_polynomial(n_variables):
    grid = full_grid(n_variables)
    coefficients = np.random.default_rng(n_variables).normal(size=len(grid))
    values = (grid.points[:, None] ** grid.degrees).prod(-1) @ coefficients
    np.testing.assert_allclose(grid.to_powers @ values, coefficients, atol=1e-8)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_compiled_functions_agree_with_numpy(name):
    rng = np.random.default_rng(8)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 709.78, 709.79, -745.1, -745.2, 1e308]
    sizes = np.r_[10 ** rng.uniform(-320, 308, 9000), rng.uniform(0, 750, 9000), rng.random(9000)]
    x = np.r_[edges, sizes, -sizes]
    with np.errstate(all="ignore"), elementary.compiled(True):
        function = getattr(elementary, name)
        assert function.is_compiled(x)
        np.testing.assert_allclose(function(x), getattr(np, name)(x), 7e-16, 5e-324)


@pytest.mark.parametrize("name", ["Weibull", "ZeroInflatedNegativeBinomial", "CensoredLaplace"])
def test_a_large_job_gives_the_same(name, monkeypatch):
    monkeypatch.setattr(elementary.Elementary, "is_compiled", lambda _, x: x.dtype == float)
    entry = CATALOGUE[name]
    trace, e, s = members(400, 0.05, X, seed=9)
    found = bvd.decompose(trace, model=entry.model(X)).pointwise["variance"]
    np.testing.assert_allclose(found, [pool(entry, each, s)[0] for each in e], 1e-4)
