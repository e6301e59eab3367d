"""Which variables a graph shows to be scales of priors."""

import numpy as np
import pymc as pm
import pytest

import pp_bvd as bvd
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.problem import Problem

GROUP, TIME = np.arange(24) % 4, np.linspace(0, 2, 24)
MEANS = {
    "decay": (lambda a, k: a[GROUP] * pm.math.exp(-k * TIME), False),
    "saturation": (lambda a, k: a[GROUP] * TIME / (k + TIME), False),
    "power": (lambda a, k: a[GROUP] * (1 + TIME) ** k, False),
    "panel": (lambda a, k: (a[:, None] * pm.math.exp(-k * TIME[:6])).ravel(), False),
    "slopes": (lambda a, k: a[GROUP] * (k * TIME), True),
    "scaled decay": (lambda a, k: a[GROUP] * np.exp(-TIME) * k, True),
    "spectrum": (lambda a, k: (a * pm.math.exp(-k * np.arange(4.0)))[GROUP], True),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_curves_shape_is_no_scale(name):
    mean, is_scale = MEANS[name]
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("a", shape=4), pm.HalfNormal("k")), 1, observed=TIME)
    assert [rv.name for rv in Problem(ModelView(model)).learned_scales] == ["k"] * is_scale


def test_effects_are_kept_when_there_is_one_for_each_row():
    with pm.Model() as model:
        effect = pm.Deterministic("effect", 2 * pm.Normal("z", shape=24))
        pm.Normal("y", effect, 1, observed=TIME)
    found = bvd.refit(model, 5).posterior
    np.testing.assert_allclose(found["effect"], 2 * found["z"].values)


def test_a_hidden_layer_is_no_scale_but_a_length_is():
    x = np.c_[TIME, GROUP]
    with pm.Model() as network:
        hidden = pm.math.tanh(x @ pm.Normal("w", shape=(2, 3)))
        pm.Normal("y", hidden @ pm.Normal("u", shape=3), 1, observed=TIME)
    with pm.Model() as process:
        kernel = pm.gp.cov.ExpQuad(2, pm.math.exp(pm.Normal("length", shape=2)))
        pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("f", x), 1, observed=TIME)
    assert not Problem(ModelView(network)).learned_scales
    assert [rv.name for rv in Problem(ModelView(process)).learned_scales] == ["length"]


def test_a_scale_is_chosen_for_new_groups_by_posteriors():
    """The groups' means are Normal about zero, so each one's held-out loss has a formula."""
    from scipy import stats

    rng, site = np.random.default_rng(5), np.arange(48) // 6
    y = 1.5 * rng.normal(size=8)[site] + rng.normal(size=48)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, pm.HalfNormal("tau"), shape=8)[site], 1, observed=y)
    path = bvd.shrinkage_path(model, "tau", values=[0.3, 1.5], groups=site, random_seed=0)
    for tau, loss in path.table["loss"].items():
        joint = stats.multivariate_normal(np.zeros(6), np.eye(6) + tau**2)
        assert loss == pytest.approx(-joint.logpdf(y.reshape(8, 6)).sum(), abs=1)
    assert path.best == path.least_penalised == 1.5
