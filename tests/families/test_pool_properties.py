"""Seeded properties over random families, parameters and weights."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members, pool

import pp_bvd as bvd
from pp_bvd.families import FAMILIES, ClosedForm
from pp_bvd.families.family import Family
from pp_bvd.model.view import ModelView
from pp_bvd.scoring import plan
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.request import Request

X = np.linspace(-1, 1, 5)
SOME = sorted(np.random.default_rng(0).choice(list(CATALOGUE), 14, replace=False))
SOME += ["StudentT", "Laplace", "NegativeBinomial", "Uniform"]
CLOSED = [name for name in CATALOGUE if isinstance(FAMILIES.get(name), ClosedForm)]


def variances(trace, **options):
    return bvd.decompose(trace, **options).pointwise["variance"].values


def arrays(trace, model):
    """The family, and its parameters for all rows."""
    likelihood = load_ensemble(trace, Request(view=ModelView(model))).predictions.likelihood
    return likelihood.family, likelihood(np.arange(len(X)))


@pytest.mark.parametrize("count", [6, 240])
@pytest.mark.parametrize("name", dict.fromkeys(SOME))
def test_order_repeats_and_weights(name, count):
    rng, entry = np.random.default_rng(count), CATALOGUE[name]
    trace, e, s = members(count, rng.uniform(0.02, 0.15), X, seed=count)
    family, params = arrays(trace, entry.model(X))

    def variance(chosen, weights=None):
        weights = np.ones((1, 1, len(chosen))) if weights is None else weights
        picked = [x[..., chosen] if x.shape[-1] > 1 else x for x in params]
        with np.errstate(all="ignore"):
            return family.pool(picked, weights / weights.sum(-1, keepdims=True)).variance[:, 0, 0]

    everyone, times = np.arange(count), rng.integers(0, 3, count)
    np.testing.assert_allclose(variance(rng.permutation(count)), variance(everyone), 1e-4)
    repeated = variance(np.repeat(everyone, times))
    np.testing.assert_allclose(variance(everyone, times[None, None]), repeated, 1e-4)
    alike = variance(np.zeros(count, int))
    assert (alike >= 0).all() and (alike < 1e-12).all()
    weights = rng.dirichlet(np.ones(count), (len(X), 1))
    expected = pool(entry, e[-1], s, weights[-1, 0])[0]
    assert variance(everyone, weights)[-1] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("count", [8, 300])
@pytest.mark.parametrize("name", CLOSED)
def test_closed_forms_agree_with_the_integrator(name, count):
    family, params = arrays(members(count, 0.1, X)[0], CATALOGUE[name].model(X))
    weights = np.random.default_rng(0).dirichlet(np.full(count, 3.0), (len(X), 1))
    with np.errstate(all="ignore"):
        closed, integrated = family.pool(params, weights), Family.pool(family, params, weights)
    np.testing.assert_allclose(integrated.variance, closed.variance, 1e-4)
    np.testing.assert_allclose(
        integrated.divergences.dense(), closed.divergences.dense(), 0.01, 1e-4
    )


@pytest.mark.parametrize("name", ["NegativeBinomial", "Laplace", "StudentT"])
def test_each_members_divergence(name):
    entry, (trace, e, s) = CATALOGUE[name], members(300, 0.05, X)
    family, params = arrays(trace, entry.model(X))
    with np.errstate(all="ignore"):
        found = family.pool(params, np.full((1, 1, 300), 1 / 300)).divergences.dense()[0, 0]
    variance, y, mass = pool(entry, e[0], s)
    logp = entry.logp(y[mass > 0, None], e[0], s)
    expected = mass[mass > 0] @ (logp.mean(1, keepdims=True) + variance - logp)
    # They serve only the Monte Carlo error, which is their spread.
    assert np.std(found - expected) < 0.05 * expected.std()
    assert found.mean() == pytest.approx(variance, 1e-4)


@pytest.mark.parametrize("name", ["Normal", "Gamma", "Poisson", "Weibull", "HurdleGamma"])
def test_the_targets_do_not_move_the_variance(name):
    entry, trace = CATALOGUE[name], members(200, 0.1, X)[0]
    first, second = (
        bvd.decompose(trace, model=entry.model(X, np.arange(1, 6) * step)) for step in (1, 3)
    )
    np.testing.assert_allclose(first.pointwise["variance"], second.pointwise["variance"], 1e-12)
    assert first.error != second.error


@pytest.mark.parametrize("name", ["Normal", "Bernoulli", "StudentT", "Laplace", "NegativeBinomial"])
def test_blocks_and_workers_do_not_move_the_variance(name, monkeypatch):
    trace, model = members(200, 0.1, X)[0], CATALOGUE[name].model(X)
    whole = variances(trace, model=model)
    monkeypatch.setattr(plan, "_sizes", lambda *_: (2, 4))
    for workers in (1, 3):
        with ThreadPoolExecutor(workers) as executor:
            np.testing.assert_allclose(
                variances(trace, model=model, executor=executor), whole, 1e-9
            )


@pytest.mark.parametrize("count", [7, 300])
@pytest.mark.parametrize(
    ("family", "location", "scale"),
    [("Normal", "mu", "sigma"), ("Cauchy", "alpha", "beta"), ("Laplace", "mu", "b")],
)
def test_shifting_and_rescaling_the_outcome(family, location, scale, count):
    _, e, s = members(count, 0.1, X)

    def moved(shift, factor):
        given = {location: shift + factor * e.T, scale: factor * s[:, None]}
        return variances(bvd.from_predictions(np.full(len(X), shift), family, **given))

    original = moved(0.0, 1.0)
    for shift, factor in [(1e6, 1.0), (0.0, 1e-9), (-3e8, 1e5)]:
        np.testing.assert_allclose(moved(shift, factor), original, 1e-4)


def test_all_ways_in_agree():
    trace, e, s = members(200, 0.1, X)
    y, model = np.full(len(X), 0.6), CATALOGUE["StudentT"].model(X)
    expected = [pool(CATALOGUE["StudentT"], each, s)[0] for each in e]
    given = {"nu": 6 * s[:, None], "mu": e.T, "sigma": s[:, None]}
    wrapped = bvd.from_predictions(y, "StudentT", **given)
    trace["observed_data"] = wrapped["observed_data"]
    params = {"nu": lambda draws: 6 * draws["s"], "mu": e.T[None], "sigma": "s"}
    for found in (
        variances(trace.drop_nodes("observed_data"), model=model),
        variances(trace, family="StudentT", params=params),
        variances(wrapped),
    ):
        np.testing.assert_allclose(found, expected, 1e-4)
