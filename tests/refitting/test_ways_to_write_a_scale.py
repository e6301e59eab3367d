"""A learned scale has no sound joint mode, however it is written. Other products have."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pp_bvd.model.view import ModelView
from pp_bvd.refitting.problem import Problem

RNG = np.random.default_rng(0)
GROUP, X = np.arange(48) % 8, RNG.normal(size=(48, 8))
Y = RNG.normal(size=48)


def z():
    return pm.Normal("z", shape=8)


def tau():
    return pm.HalfNormal("tau")


LEARNED = {
    "product": lambda: (z() * tau())[GROUP],
    "after indexing": lambda: z()[GROUP] * tau(),
    "exp": lambda: (z() * pt.exp(pm.Normal("tau")))[GROUP],
    "softplus": lambda: (z() * pt.softplus(pm.Normal("tau")))[GROUP],
    "a real scale": lambda: (z() * pm.Normal("tau"))[GROUP],
    "precision": lambda: (z() / pt.sqrt(pm.Gamma("tau", 2, 1)))[GROUP],
    "power": lambda: (z() * tau() ** -0.5)[GROUP],
    "design": lambda: (X * tau()) @ z(),
    "diagonal": lambda: X @ (pt.eye(8) * tau()) @ z(),
    "walk": lambda: (z().cumsum() * tau())[GROUP],
    "zero sum": lambda: (pm.ZeroSumNormal("z", shape=8) * tau())[GROUP],
    "local scales": lambda: X @ (z() * pm.HalfCauchy("tau", 1, shape=8)),
    "shifted": lambda: (pm.Normal("a") + tau() * z())[GROUP],
    "cholesky": lambda: X @ pt.linalg.cholesky(tau() ** 2 * (np.eye(8) + 0.3)) @ z(),
    "inside a link": lambda: pt.tanh(z() * tau())[GROUP],
    "centred": lambda: pm.Normal("z", 0, tau(), shape=8)[GROUP],
    "centred precision": lambda: pm.Normal("z", 0, tau=tau(), shape=8)[GROUP],
    "centred Laplace": lambda: X @ pm.Laplace("z", 0, tau(), shape=8),
    "centred covariance": lambda: X @ pm.MvNormal("z", np.zeros(8), tau() * np.eye(8)),
}
FIXED = {
    "linear": lambda: X @ z() * 0.3,
    "learned mean": lambda: pm.Normal("z", pm.Normal("a"), 1, shape=8)[GROUP],
    "decay": lambda: pm.Normal("a") * pt.exp(-pm.HalfNormal("rate") * np.abs(X[:, 0])),
    "factor of exp": lambda: pm.HalfNormal("a") * pt.exp(X @ z() / 9),
}


def scales_of(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("sigma"), observed=Y)
    return [rv.name for rv in Problem(ModelView(model)).learned_scales]


@pytest.mark.parametrize("name", LEARNED)
def test_it_is_seen(name):
    assert "tau" in scales_of(LEARNED[name])


@pytest.mark.parametrize("name", FIXED)
def test_none_is_seen_where_there_is_none(name):
    assert scales_of(FIXED[name]) == []
