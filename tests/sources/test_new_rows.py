"""``new_data=`` for PyMC models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import integrated_variance, normal_variance, regression, trace_of
from numpy.testing import assert_allclose
from scipy import stats

import pp_bvd as bvd

RNG = np.random.default_rng
B = RNG(0).normal(1, 0.2, (2, 30))


def line(family="Normal", scales=1.0, n=20, **shape):
    with pm.Model() as model:
        x, y = pm.Data("x", np.linspace(0, 1, n)), pm.Data("t", np.arange(n))
        mean = pm.Normal("b") * x
        if family == "Poisson":
            pm.Poisson("y", pm.math.exp(mean), observed=y, **shape)
        else:
            getattr(pm, family)("y", mean, scales, observed=y, **shape)
    return model, trace_of({"b": B})


@pytest.mark.parametrize("n", [1, 2, 7, 20, 45])
@pytest.mark.parametrize("outcome", ["target", "y", None])
def test_any_number_of_rows_with_or_without_outcomes(n, outcome):
    model, trace, _, sigma = regression(20, 30)
    x, y = RNG(1).normal(size=(n, 2)), RNG(2).normal(size=n)
    draws = trace["posterior"]
    mu = (draws["a"].values[..., None] + draws["b"].values @ x.T).reshape(-1, n)
    result = bvd.decompose(
        trace, model=model, new_data={"x": x} | ({outcome: y} if outcome else {})
    )
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma))
    error = pytest.approx(-stats.norm.logpdf(y, mu, sigma).mean(0).sum()) if outcome else None
    assert result.error == error


@pytest.mark.parametrize("n", [1, 3])
def test_an_integrated_family_with_a_fixed_shape(n):
    model, trace = line("Logistic", shape=20)
    x = np.arange(1.0, n + 1)
    expected = [
        integrated_variance(lambda y, v=v: stats.logistic.logpdf(y, B.ravel() * v), [-60, 0, 60])
        for v in x
    ]
    for outcomes in ({}, {"t": x}):
        result = bvd.decompose(trace, model=model, new_data={"x": x} | outcomes)
        assert_allclose(result.pointwise["variance"], expected, rtol=1e-5)


def test_pandas_rows_and_columns_are_aligned_by_label():
    model, trace, _, _ = regression(20, 30)
    x = pd.DataFrame(RNG(1).normal(size=(4, 2)), list("abcd"), ["u", "v"])
    y = pd.Series(RNG(2).normal(size=4), x.index)
    plain = bvd.decompose(trace, model=model, new_data={"x": x.values, "target": y.values})
    array = xr.DataArray(x, dims=["row", "feature"])
    for new in (
        {"x": x[["v", "u"]], "target": y[::-1]},
        {"x": array.T[::-1], "target": xr.DataArray(y[::-1], dims="row")},
        xr.Dataset({"x": array, "target": ("row", y.values)}),
    ):
        found = bvd.decompose(trace, model=model, new_data=new).pointwise
        assert_allclose(found["error"].sel(row=list("abcd")), plain.pointwise["error"])
    with pytest.raises(ValueError, match="'target' has no value for 'd'"):
        bvd.decompose(trace, model=model, new_data={"x": x, "target": y.set_axis(list("abce"))})


def test_a_data_frame_with_further_columns_and_a_missing_count():
    model, trace = line("Poisson")
    frame = pd.DataFrame({"x": [0.5, 1, 2], "t": [1, None, 3], "note": list("abc")}, [7, 8, 9])
    for new in (frame, frame.astype({"t": "Int64"})):
        result = bvd.decompose(trace, model=model, new_data=new)
        logp = stats.poisson.logpmf([1, 3], np.exp(np.outer(B, [0.5, 2])))
        assert result.pointwise["error"].to_series().to_dict() == pytest.approx(
            dict(zip([7, 9], -logp.mean(0), strict=True))
        )


def test_whole_training_values_do_not_round_new_ones():
    with pm.Model() as model:
        x, y = pm.Data("x", np.arange(5)), pm.Data("t", np.arange(5))
        pm.Normal("y", pm.Normal("b") * x, observed=y)
    result = bvd.decompose(trace_of({"b": B}), model=model, new_data={"x": [0.5], "t": [1.5]})
    assert result.error == pytest.approx(-stats.norm.logpdf(1.5, B / 2).mean())


@pytest.mark.parametrize("family", ["Normal", "Laplace"])
@pytest.mark.parametrize("n", [1, 7])
@pytest.mark.parametrize("outcomes", [True, False])
def test_a_fixed_array_of_training_length_is_named(family, n, outcomes):
    model, trace = line(family, np.linspace(1.25, 2, 20))
    new = {"x": np.ones(n)} | ({"t": np.ones(n)} if outcomes else {})
    with pytest.raises(ValueError, match=r"array of shape \(20,\) that starts \[1.25"):
        bvd.decompose(trace, model=model, new_data=new)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"z": [1.0]}, "no `pm.Data` named 'z'"),
        ({"x": [[1.0, 2]]}, "'x' needs 1 dimension"),
        ({"x": [1.0, 2], "t": [1, 2, 3]}, "does not fit"),
        ({"x": [1.0], "t": [1, 2, 3]}, "does not fit"),
        ({"t": [1, 2, 3]}, "'x' of shape"),
        ({"x": [1.0, np.nan]}, "NaN for y_dim_0 = 1"),
        ({"x": ["a"]}, "'x' must hold numbers"),
        ({"x": []}, "no observations"),
        ({}, "is empty"),
        (np.ones(3), "dict"),
    ],
)
def test_bad_new_data_names_the_cause(new, message):
    model, trace = line()
    with pytest.raises((ValueError, TypeError), match=message):
        bvd.decompose(trace, model=model, new_data=new)


def test_group_effects_on_new_rows():
    with pm.Model() as model:
        effect = pm.Normal("a", shape=3)[pm.Data("g", np.array([0, 1, 2, 2]))]
        pm.Normal("y", pm.Deterministic("mu", effect), observed=np.zeros(4))
    a = RNG(0).normal(size=(1, 30, 3))
    trace = trace_of({"a": a, "mu": a[..., [0, 1, 2, 2]]})
    result = bvd.decompose(trace, model=model, new_data={"g": [2.0, 0.0]})
    assert_allclose(result.pointwise["variance"], a[0].var(0)[[2, 0]] / 2)
    with pytest.raises(ValueError, match="index 3 is out of bounds"):
        bvd.decompose(trace, model=model, new_data={"g": [3, 0]})
    with pytest.raises(ValueError, match="'g' is an index"):
        bvd.decompose(trace, model=model, new_data={"g": [0.5, 0]})


def test_vector_outcomes_on_new_rows():
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Data("x", np.ones((5, 2)))
        pm.MvNormal("y", mean, np.eye(2), observed=pm.Data("t", np.zeros((5, 2))))
    x = RNG(0).normal(size=(3, 2))
    for new in ({"x": x}, {"x": x, "t": x}):
        result = bvd.decompose(trace_of({"b": B}), model=model, new_data=new)
        assert_allclose(result.pointwise["variance"], B.var() * (x**2).sum(1) / 2)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_model_with_missing_outcomes_scores_new_rows():
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Data("x", np.arange(4.0))
        pm.Normal("y", mean, observed=[0, np.nan, 1, 2])
    with pytest.raises(ValueError, match="missing values"):
        bvd.decompose(trace_of({"b": B}), model=model, new_data={"x": [1.0, 2]})
