"""Which variables count as coefficients, and from which estimates they shrink."""

import numpy as np
import pymc as pm
import pytest
from linear import data, linear

import pp_bvd as bvd


def regression(x, y, name="beta", scale=9.0):
    with pm.Model() as model:
        mean = x @ pm.Normal(name, 0, scale, shape=x.shape[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return model


def test_renamed_coefficients_have_no_shrinkage():
    x, y = data()
    models = {"wide": regression(x, y), "tight": regression(x, y, "w", 0.1)}
    result = bvd.compare_priors(None, models, n=20, random_seed=0)
    assert result.variables == ("beta",) and np.isnan(result.table.loc["tight", "shrinkage"])
    assert any("one name" in note for note in result.notes)


def test_a_smaller_model_shrinks_what_it_lacks():
    x, y = data()
    models = {"all": regression(x, y, scale=1e3), "one": regression(x[:, :1], y, scale=1e3)}
    result = bvd.compare_priors(None, models, n=20, random_seed=0)
    lengths = [np.linalg.norm(np.linalg.lstsq(x[:, :k], y)[0]) for k in (1, 4)]
    assert result.table.loc["one", "shrinkage"] == pytest.approx(1 - lengths[0] / lengths[1], 1e-4)
    assert any("by position" in note for note in result.notes)


def test_stand_in_outcomes_give_no_estimates():
    x, truth = data()[0], {"a": 0.0, "beta": [1, -0.5, 0, 0]}
    model = linear(x, np.zeros(60))
    path = bvd.shrinkage_path(model, "beta", [0, 60], simulate_from=truth, n=500, random_seed=0)
    centred = x - x.mean(0)
    gram = centred.T @ centred
    expected = np.linalg.solve(gram + 60 * np.eye(4), gram @ truth["beta"])
    np.testing.assert_allclose(path.estimates["beta"].sel(prior=60), expected, atol=0.02)
    sets = [dict(zip(("x", "target"), data(seed=seed), strict=True)) for seed in range(1, 5)]
    with pytest.raises(ValueError, match="outcomes to test on"):
        bvd.shrinkage_path(model, "beta", [0, 60], datasets=sets)
