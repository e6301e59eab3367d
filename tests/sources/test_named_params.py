"""``family=`` and ``params=`` in all their forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import integrated_variance, normal_variance, trace_of
from numpy.testing import assert_allclose
from scipy import special, stats

import pp_bvd as bvd

RNG = np.random.default_rng
ROWS = list("abcde")
MU, Y, SCALES = RNG(0).normal(size=(2, 20, 5)), RNG(1).normal(size=5), np.arange(1.0, 6)
NOISE = RNG(2).lognormal(0, 0.2, (2, 20))
FLAT = MU.reshape(-1, 5)


def trace(y=Y, rows=ROWS, **more):
    return trace_of(
        {"mu": MU, "s": NOISE, **more},
        {"mu": ["row"], "y": ["row"], "se": ["row"]},
        {"row": rows},
        observed_data={"y": y},
        constant_data={"se": SCALES},
    )


def variance(data, family, **params):
    return bvd.decompose(data, family=family, params=params).pointwise["variance"]


@pytest.mark.parametrize("family", ["Normal", "normal", "NORMAL", "gaussian", pm.Normal])
def test_any_spelling_of_the_family(family):
    assert_allclose(variance(trace(), family, mu="mu", sigma=2), FLAT.var(0) / 8)


SIGMAS = {
    "constant_data": ("se", SCALES),
    "list": (SCALES.tolist(), SCALES),
    "integers": (SCALES.astype(int), SCALES),
    "column": (SCALES[:, None], SCALES),
    "shuffled series": (pd.Series(SCALES, ROWS)[::-1], SCALES),
    "series without labels": (pd.Series(SCALES), SCALES),
    "shuffled one-column frame": (pd.DataFrame({"se": SCALES}, ROWS)[::-1], SCALES),
    "longer series": (pd.Series([9, *SCALES], ["z", *ROWS]), SCALES),
    "shuffled DataArray": (xr.DataArray(SCALES, {"row": ROWS})[::-1], SCALES),
    "DataArray with another dim": (xr.DataArray(SCALES, {"school": ROWS})[::-1], SCALES),
    "posterior": ("s", NOISE.reshape(-1, 1)),
    "chains by draws": (NOISE, NOISE.reshape(-1, 1)),
    "flat draws": (NOISE.ravel(), NOISE.reshape(-1, 1)),
    "flat draws by rows": (np.exp(FLAT), np.exp(FLAT)),
    "function": (lambda p: np.exp(p["mu"]).T, np.exp(FLAT)),
    "function that returns an array": (lambda p: np.exp(p["mu"].values), np.exp(FLAT)),
    "one value for each chain": (lambda p: p["s"].mean("draw"), NOISE.mean(1).repeat(20)[:, None]),
    "members by labelled rows": (
        pd.DataFrame(np.exp(FLAT), columns=ROWS).iloc[:, ::-1],
        np.exp(FLAT),
    ),
    "labelled rows by members": (pd.DataFrame(np.exp(FLAT).T, ROWS)[::-1], np.exp(FLAT)),
}


@pytest.mark.parametrize("form", SIGMAS)
def test_any_form_of_a_parameter(form):
    given, sigma = SIGMAS[form]
    assert_allclose(variance(trace(), "Normal", mu="mu", sigma=given), normal_variance(FLAT, sigma))


def test_a_shuffled_series_under_plain_row_numbers():
    found = variance(trace(rows=range(5)), "Normal", mu="mu", sigma=pd.Series(SCALES)[::-1])
    assert_allclose(found, normal_variance(FLAT, SCALES))


def test_a_precision_and_a_family_without_a_closed_form():
    assert_allclose(variance(trace(), "Normal", mu="mu", tau=4), FLAT.var(0) * 2)
    expected = [
        integrated_variance(
            lambda y, m=m: stats.t.logpdf(y, 4, m, NOISE.ravel()), [-1e4, -9, 9, 1e4]
        )
        for m in FLAT.T
    ]
    for family in (
        "student_t",
        pm.StudentT.dist,
        lambda nu, mu, sigma: pm.StudentT.dist(nu, mu=mu, sigma=sigma),
    ):
        assert_allclose(variance(trace(), family, nu=4, mu="mu", sigma="s"), expected, rtol=1e-5)


def test_boolean_outcomes():
    result = bvd.decompose(trace(Y > 0), family="Bernoulli", params={"logit_p": "mu"})
    expected = np.logaddexp(0, FLAT).mean(0) - np.logaddexp(0, FLAT.mean(0))
    assert_allclose(result.pointwise["variance"], expected)
    assert result.error == pytest.approx(np.logaddexp(0, -np.sign(Y) * FLAT).mean(0).sum())


def test_class_probabilities_in_any_order_of_dims():
    p = special.softmax(RNG(0).normal(size=(2, 20, 5, 3)), -1)
    data = trace(np.array([0, 1, 2, 0, 1]))
    data["posterior/p"] = xr.DataArray(p, dims=["chain", "draw", "row", "class"]).T
    expected = -np.log(stats.gmean(p.reshape(-1, 5, 3)).sum(-1))
    for given in ("p", p, p.reshape(-1, 5, 3)):
        assert_allclose(variance(data, "Categorical", p=given), expected)


def test_a_square_grid_of_outcomes_takes_arrays_as_numpy_would():
    mu, sigma = RNG(0).normal(size=(1, 20, 3, 3)), np.array([1.0, 2, 3])
    data = trace_of({"mu": mu}, observed_data={"y": np.zeros((3, 3))})
    for given in (sigma, sigma[:, None], np.outer(sigma, sigma + 1)):
        assert_allclose(variance(data, "Normal", mu="mu", sigma=given), mu[0].var(0) / given**2 / 2)


def test_vector_outcomes_whose_components_are_named_and_reordered():
    mu, y, cov = RNG(0).normal(size=(1, 20, 4, 2)), RNG(1).normal(size=(4, 2)), np.diag([1.0, 4])
    dims = dict.fromkeys(("mu", "y"), ("row", "part"))
    data = trace_of({"mu": mu}, dims, {"part": ["u", "v"]}, observed_data={"y": y})
    params = {"mu": lambda p: p["mu"].sel(part=["v", "u"]), "cov": cov}
    result = bvd.decompose(data, family="MvNormal", params=params)
    assert result.error == pytest.approx(-stats.norm.logpdf(y, mu[0], [1, 2]).mean(0).sum())


def test_missing_outcomes_under_their_original_name():
    whole = np.where([0, 1, 0, 0, 1], MU, Y)
    data = trace_of(
        {"mu": MU, "y": whole, "y_unobserved": MU[..., [1, 4]]},
        {"mu": ["row"], "y": ["row"]},
        {"row": ROWS},
        observed_data={"y_observed": Y[[0, 2, 3]]},
        log_likelihood={"y_observed": stats.norm.logpdf(Y, MU, 2)[..., [0, 2, 3]]},
    )
    for given in ({"family": "Normal", "params": {"mu": "mu", "sigma": 2}}, {}):
        found = bvd.decompose(data, var_name="y", **given).pointwise["variance"]
        assert list(found["row"]) == ["a", "c", "d"]
        assert_allclose(found, FLAT.var(0)[[0, 2, 3]] / 8)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"family": "Nromal", "params": {"mu": "mu"}}, "Did you mean .*Normal"),
        ({"family": "Normal", "params": {"loc": "mu", "scale": 1}}, "Normal takes mu, sigma"),
        ({"family": "Normal", "params": {"mu": "Mu", "sigma": 1}}, "'Mu' is not in the trace"),
        ({"family": "Normal", "params": {"mu": "mu", "sigma": [1, 2]}}, "'sigma' .* length 2"),
        ({"family": "Normal", "params": {"mu": "mu", "sigma": -1}}, "negative scale"),
        ({"family": "Normal", "params": {"mu": "mu", "sigma": None}}, "'sigma' must hold numbers"),
        ({"family": "Normal", "params": {"mu": lambda p: p["eta"]}}, "function for 'mu'"),
        ({"family": "Normal", "params": ["mu", "s"]}, "must be a dict"),
        ({"params": {"mu": "mu"}}, "needs `family`"),
        ({"family": "Poisson", "params": {"mu": "s"}}, "whole numbers"),
        (
            {"family": "Normal", "params": {"mu": "mu", "sigma": pd.Series(1.0, list("abcdz"))}},
            "no value for row = 'e'",
        ),
        ({}, "Pass `model=`"),
    ],
)
def test_bad_parameters_name_the_cause(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bvd.decompose(trace(), **given)


def test_parameters_that_miss_the_log_likelihood_are_refused():
    data = trace()
    data["log_likelihood"] = xr.Dataset(
        {"y": data["posterior/mu"].copy(data=stats.norm.logpdf(Y, MU))}
    )
    assert_allclose(variance(data, "Normal", mu="mu", sigma=1), FLAT.var(0) / 2)
    with pytest.raises(ValueError, match="Check `family` and `params`"):
        variance(data, "Normal", mu="mu", sigma=1.001)
