"""The variance, over data sets, of the fit that predicts a group which it has not seen."""

import numpy as np
import pymc as pm
import pytest
from helpers import trace_of

import pp_bvd as bvd

GROUP = np.arange(150) // 5
NORMAL = {"family": "Normal", "params": {"mu": "mu", "sigma": 1}}


def variance_by_group(design, y, rng):
    cov = np.linalg.inv(design.T @ design + 0.01 * np.eye(design.shape[1]))
    beta = rng.multivariate_normal(cov @ design.T @ y, cov, (2, 1000))
    trace = trace_of({"mu": beta @ design.T}, {"mu": ["i"], "y": ["i"]}, observed_data={"y": y})
    return bvd.compare({"a": trace}, groups=GROUP, **NORMAL)["from_variance"].item()


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_shared_effects_count_and_a_groups_own_do_not():
    rng = np.random.default_rng(0)
    design, members = np.c_[np.ones(150), rng.normal(size=(150, 2))], np.eye(30)[GROUP]
    outcomes = [members @ rng.normal(0, 0.5, 30) + rng.normal(size=150) for _ in range(8)]
    hat, noise = design @ np.linalg.pinv(design), np.eye(150) + 0.25 * members @ members.T
    pooled = np.mean([variance_by_group(design, y, rng) for y in outcomes])
    assert pooled == pytest.approx(np.trace(hat @ noise) / 2, rel=0.3)
    # A new group is predicted from the prior, whatever the data. Known groups would give 15.
    unpooled = np.mean([variance_by_group(members, y, rng) for y in outcomes])
    assert abs(unpooled) < 0.5


def test_modes_agree_with_posteriors():
    rng = np.random.default_rng(1)
    y = rng.normal(0, 0.5, 30)[GROUP] + rng.normal(size=150)
    designs = {"pooled": np.c_[np.ones(150), rng.normal(size=(150, 2))], "own": np.eye(30)[GROUP]}
    models = {}
    for name, design in designs.items():
        with pm.Model() as models[name]:
            pm.Normal("y", design @ pm.Normal("b", 0, 10, shape=design.shape[1]), 1, observed=y)
    found = bvd.compare_priors(models, n=5, groups=GROUP, random_seed=0).table["from_variance"]
    assert found["pooled"] == pytest.approx(variance_by_group(designs["pooled"], y, rng), rel=0.15)
    assert abs(found["own"]) < 0.5
