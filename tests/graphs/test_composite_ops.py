"""Ops that hold a graph of their own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import normal_variance, trace_of
from pytensor.compile.builders import OpFromGraph

import pp_bvd as bvd
from pp_bvd.graphs.batched import Batched


def test_einsum_needs_no_loop(monkeypatch):
    monkeypatch.delattr(Batched, "_looped")
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(40, 2)), rng.normal(size=(40, 3)), rng.normal(size=40)
    with pm.Model() as model:
        mean = pt.einsum("ni,ij,nj->n", a, pm.Normal("w", shape=(2, 3)), b)
        pm.Normal("y", mean, 1, observed=y)
    w = rng.normal(size=(1, 9, 2, 3))
    result = bvd.decompose(trace_of({"w": w}), model=model)
    expected = normal_variance(np.einsum("ni,sij,nj->sn", a, w[0], b), 1.0)
    np.testing.assert_allclose(result.pointwise["variance"], expected)

    design = np.einsum("ni,nj->nij", a, b).reshape(40, 6)
    ridge = np.linalg.solve(design.T @ design + np.eye(6), design.T @ y)
    refits = bvd.refit(model, datasets=[{"y": y}, {"y": -y}])
    np.testing.assert_allclose(refits.posterior["w"].values.reshape(2, 6), [ridge, -ridge], 1e-5)


def test_an_inner_op_without_a_lowering_runs_in_a_loop():
    inner = pt.dvector()
    ascending = OpFromGraph([inner], [2 * pt.sort(inner)])
    with pm.Model() as model:
        pm.Normal("y", ascending(pm.Normal("mu", shape=3)), 1, observed=[0.0, 1.0, 2.0])
    mu = np.random.default_rng(0).normal(size=(1, 9, 3))
    result = bvd.decompose(trace_of({"mu": mu}), model=model)
    assert result.variance == pytest.approx(normal_variance(2 * np.sort(mu[0]), 1.0).sum())


def test_interpolation_between_learned_heights_needs_no_loop(monkeypatch):
    monkeypatch.delattr(Batched, "_looped")
    x, knots = np.linspace(-4, 4, 30), np.linspace(-3, 3, 5)
    with pm.Model() as model:
        pm.Normal("y", pt.interp(x, knots, pm.Normal("heights", shape=5)), 1, observed=x)
    heights = np.random.default_rng(0).normal(size=(1, 9, 5))
    result = bvd.decompose(trace_of({"heights": heights}), model=model)
    means = np.array([np.interp(x, knots, each) for each in heights[0]])
    np.testing.assert_allclose(result.pointwise["variance"], normal_variance(means, 1.0))
