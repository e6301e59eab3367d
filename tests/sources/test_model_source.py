"""``model=``, with traces as users hold them."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
import xarray as xr
from helpers import normal_variance, regression, trace_of, with_log_likelihood
from numpy.testing import assert_allclose
from scipy import stats

import pp_bvd as bvd

RNG = np.random.default_rng


@pytest.fixture(scope="module")
def fitted():
    model, trace, mu, sigma = regression(20, 60)
    return model, with_log_likelihood(trace, model), mu, sigma


def changed(tree, change, *groups):
    tree = tree.copy(deep=True)
    groups = {name: tree[name].to_dataset() for name in tree.children} | {
        name: change(tree[name].to_dataset()) for name in groups
    }
    return xr.DataTree.from_dict(groups)


def test_error_is_pymcs_mean_log_loss_and_variance_is_heskes_formula(fitted):
    model, trace, mu, sigma = fitted
    with model:
        result = bvd.decompose(trace)
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma), rtol=1e-9)
    assert_allclose(result.pointwise["error"], -trace["log_likelihood/y"].mean(["chain", "draw"]))
    assert list(result.pointwise["row"]) == list(model.coords["row"])


def test_model_and_trace_are_left_unchanged(fitted):
    model, trace, _, _ = fitted
    before, x = trace.copy(deep=True), model["x"].get_value().copy()
    graph, names = model["y"].dprint(file="str"), list(model.named_vars)
    bvd.decompose(trace, model=model, evaluate="in_sample")
    bvd.decompose(trace, model=model, new_data={"x": x[:3], "target": np.zeros(3)})
    assert trace.identical(before)
    assert (model["y"].dprint(file="str"), list(model.named_vars)) == (graph, names)
    assert np.array_equal(model["x"].get_value(), x)


BOTH = ("posterior", "log_likelihood")
EVERY_DRAW = np.arange(120).reshape(2, 60)
REARRANGED = {
    "dims reversed": (lambda d: d.transpose(*list(d.dims)[::-1]), BOTH, EVERY_DRAW),
    "draws reversed in one group": (lambda d: d.isel(draw=slice(None, None, -1)), BOTH[1:], None),
    "chains swapped in one group": (lambda d: d.isel(chain=[1, 0]), BOTH[:1], None),
    "rows shuffled": (lambda d: d.isel(row=RNG(0).permutation(20)), BOTH[1:], None),
    "outcomes shuffled": (lambda d: d.isel(row=RNG(0).permutation(20)), ["observed_data"], None),
    "features reversed": (lambda d: d.isel(feature=[1, 0]), BOTH[:1], None),
    "posterior thinned": (lambda d: d.isel(draw=slice(0, 60, 3)), BOTH[:1], EVERY_DRAW[:, ::3]),
    "log-likelihood thinned": (lambda d: d.isel(draw=slice(9, 60)), BOTH[1:], EVERY_DRAW[:, 9:]),
    "one chain": (lambda d: d.isel(chain=[1]), BOTH, EVERY_DRAW[1]),
    "chain dropped": (lambda d: d.isel(chain=1), BOTH, EVERY_DRAW[1]),
    "chain dropped from the posterior": (lambda d: d.isel(chain=1), BOTH[:1], EVERY_DRAW[1]),
    "chain dropped from the log-likelihood": (lambda d: d.isel(chain=1), BOTH[1:], EVERY_DRAW[1]),
    "stacked": (lambda d: d.stack(sample=["chain", "draw"]), BOTH, None),
    "posterior stacked and subset": (
        lambda d: d.stack(sample=["chain", "draw"]).isel(sample=[70, 3, 9, 100]),
        BOTH[:1],
        np.array([70, 3, 9, 100]),
    ),
    "log-likelihood stacked": (lambda d: d.stack(sample=["chain", "draw"]), BOTH[1:], None),
    "no coords": (lambda d: d.drop_vars(list(d.coords)), [*BOTH, "observed_data"], None),
}


@pytest.mark.parametrize("case", REARRANGED)
@pytest.mark.parametrize("way", ["model", "params"])
def test_groups_are_aligned_by_label(fitted, case, way):
    model, trace, mu, sigma = fitted
    change, groups, used = REARRANGED[case]
    used = (EVERY_DRAW if used is None else used).ravel()
    trace = changed(trace, change, *groups)
    coords = {dim: list(labels) for dim, labels in model.coords.items()}
    x = xr.DataArray(model["x"].get_value(), coords, ["row", "feature"])
    params = {"mu": lambda p: p["a"] + (p["b"] * x).sum("feature"), "sigma": "sigma"}
    given = {"model": model} if way == "model" else {"family": "Normal", "params": params}
    variance = bvd.decompose(trace, **given).pointwise["variance"]
    variance = variance.sel(row=coords["row"]) if "row" in variance.coords else variance
    assert_allclose(variance, normal_variance(mu[used], sigma[used]), rtol=1e-9)


def test_groups_of_one_length_use_the_draws_that_they_share(fitted):
    model, trace, mu, sigma = fitted
    trace = changed(trace, lambda d: d.isel(draw=slice(30)), "posterior")
    trace = changed(trace, lambda d: d.isel(draw=slice(20, 50)), "log_likelihood")
    used = EVERY_DRAW[:, 20:30].ravel()
    result = bvd.decompose(trace, model=model)
    assert_allclose(result.pointwise["variance"], normal_variance(mu[used], sigma[used]))


def test_sample_dims_may_have_any_name(fitted):
    model, trace, mu, sigma = fitted
    trace = changed(trace, lambda d: d.rename(chain="walker", draw="step"), *BOTH)
    with pytest.raises(ValueError, match="sample_dims"):
        bvd.decompose(trace, model=model)
    result = bvd.decompose(trace, model=model, sample_dims=["walker", "step"])
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma), rtol=1e-9)


@pytest.mark.parametrize("at", [{"chain": [0], "draw": [5]}, {"chain": 0, "draw": 5}])
def test_a_single_draw_has_no_variance(fitted, at):
    model, trace, _, _ = fitted
    result = bvd.decompose(changed(trace, lambda d: d.isel(at), *BOTH), model=model)
    assert result.variance == pytest.approx(0, abs=1e-14)
    assert result.error == pytest.approx(-float(trace["log_likelihood/y"][0, 5].sum()))


@pytest.mark.parametrize("groups", [["log_likelihood"], ["log_likelihood", "observed_data"]])
def test_a_subset_of_rows_is_scored_under_its_labels(fitted, groups):
    model, trace, mu, sigma = fitted
    result = bvd.decompose(changed(trace, lambda d: d.isel(row=[2, 7]), *groups), model=model)
    assert list(result.pointwise["row"]) == ["r2", "r7"]
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma)[[2, 7]])


def test_float32_draws_pass_the_check(fitted):
    model, trace, mu, sigma = fitted
    trace = changed(trace, lambda d: d.astype("float32"), *BOTH, "observed_data")
    result = bvd.decompose(trace, model=model)
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma), rtol=1e-5)


def test_minus_infinity_spoils_only_its_rows_error(fitted):
    model, trace, mu, sigma = fitted
    trace = trace.copy(deep=True)
    expected = -trace["log_likelihood/y"].mean(["chain", "draw"]).values
    trace["log_likelihood/y"][1, 4, 3], expected[3] = -np.inf, np.inf
    for given in ({"model": model}, {}):
        result = bvd.decompose(trace, **given)
        assert_allclose(result.pointwise["error"], expected, rtol=1e-7)
        assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma), rtol=1e-6)


def test_nan_names_its_rows(fitted):
    model, trace, _, _ = fitted
    trace = trace.copy(deep=True)
    trace["log_likelihood/y"][1, 4, [3, 11]] = np.nan
    for given in ({"model": model}, {}, {"kind": "linear"}):
        with pytest.raises(ValueError, match="NaN for row = 'r3', 'r11'"):
            bvd.decompose(trace, **given)


def test_another_models_trace_is_refused(fitted):
    model, trace, _, _ = fitted
    with pm.Model(coords=model.coords):
        mean = pm.Normal("a") + model["x"].get_value() @ pm.Normal("b", dims="feature")
        y = model["target"].get_value()
        pm.Laplace("y", mean, pm.HalfNormal("sigma"), observed=y, dims="row")
        with pytest.raises(ValueError, match="not the model that made the trace"):
            bvd.decompose(trace)
    with pm.Model(coords=model.coords):
        pm.Normal("y", pm.Normal("level"), observed=y, dims="row")
        with pytest.raises(ValueError, match="needs 'level'"):
            bvd.decompose(trace)


@pytest.mark.parametrize("with_logs", [True, False])
@pytest.mark.parametrize("change", ["x", "target", "fewer", "more", "relabelled"])
def test_data_changed_since_sampling_is_refused(change, with_logs):
    model, trace, _, _ = regression(20, 30)
    trace = with_log_likelihood(trace, model)
    x, y = model["x"].get_value(), model["target"].get_value()
    coords = {dim: list(labels) for dim, labels in model.coords.items()}
    trace["constant_data"] = xr.Dataset({"x": (("row", "feature"), x.copy())}, coords)
    if not with_logs:
        del trace["log_likelihood"]
    rows = np.arange({"fewer": 7, "more": 25}.get(change, 20))
    new = {"x": x[rows % 20] + (change != "target"), "target": y[rows % 20] + (change == "target")}
    labels = [f"{'new' if change == 'relabelled' else 'r'}{k}" for k in rows]
    pm.set_data(new, model=model, coords={"row": labels})
    with pytest.raises(ValueError, match="data changed since sampling"):
        bvd.decompose(trace, model=model)


def test_data_that_the_outcome_does_not_use_may_change():
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Deterministic("curve", a * pm.Data("grid", np.arange(9.0)))
        pm.Normal("y", 2 * pm.Normal("first", a, observed=[1.0, 2]) + a, observed=[0.0, 0])
    a = RNG(0).normal(size=(1, 30))
    trace = trace_of({"a": a}, constant_data={"grid": np.arange(3.0)})
    result = bvd.decompose(trace, model=model, var_name="y")
    assert_allclose(
        result.pointwise["error"], -stats.norm.logpdf(0, a.T + np.array([2, 4])).mean(0)
    )


def test_several_outcomes_are_listed():
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Normal("height", a, 2, observed=np.zeros(12))
        pm.Poisson("visits", pm.math.exp(a), observed=np.arange(7))
    a = RNG(0).normal(size=(2, 50))
    trace = with_log_likelihood(trace_of({"a": a}), model)
    for given in ({"model": model}, {}):
        with pytest.raises(ValueError, match=r"(?=.*'height').*'visits'"):
            bvd.decompose(trace, **given)
        result = bvd.decompose(trace, var_name="visits", **given)
        assert result.variance == pytest.approx(7 * (np.exp(a).mean() - np.exp(a.mean())))
    with pytest.raises(ValueError, match="one outcome at a time"):
        bvd.decompose(trace, model=model, var_name=["height", "visits"])
    assert bvd.decompose(trace, model=model, var_name=["height"]).var_name == "height"


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
@pytest.mark.parametrize("family", ["Normal", "Weibull", "Poisson"])
@pytest.mark.parametrize("shape", [(10,), (5, 2)])
def test_missing_outcomes_are_left_out_under_their_own_labels(family, shape):
    y, x = np.arange(1.0, 11).reshape(shape), np.linspace(1, 2, 10).reshape(shape)
    y.flat[[2, 7]] = np.nan
    coords = {dim: list("abcdefghij"[:n]) for dim, n in zip(("row", "side"), shape, strict=False)}
    with pm.Model(coords=coords) as model:
        scale = pm.HalfNormal("a") * x
        arguments = {"Normal": (scale, 1), "Weibull": (1, scale), "Poisson": (scale,)}[family]
        getattr(pm, family)("y", *arguments, observed=y, dims=list(coords))
    a = RNG(0).lognormal(0, 0.2, (2, 40))
    trace = trace_of({"a": a, "y_unobserved": RNG(1).poisson(3, (2, 40, 2)) + 1})
    m = np.multiply.outer(a.ravel(), x)
    variance, logp = {
        "Normal": (m.var(0) / 2, stats.norm.logpdf(y, m)),
        "Weibull": (np.log(m).mean(0) + np.log((1 / m).mean(0)), stats.expon.logpdf(y, 0, m)),
        "Poisson": (m.mean(0) - stats.gmean(m), stats.poisson.logpmf(y, m)),
    }[family]
    result = bvd.decompose(trace, model=model, var_name="y")
    found = result.pointwise.reindex(coords)
    assert (result.var_name, result.n_observations) == ("y", 8)
    assert_allclose(found["variance"], np.where(np.isnan(y), np.nan, variance), rtol=1e-6)
    assert_allclose(found["error"], -logp.mean(0))


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_vector_with_a_missing_cell_is_left_out():
    y, cov = RNG(0).normal(size=(6, 3)), np.eye(3) + 0.5
    y[4, 1] = np.nan
    with pm.Model(coords={"row": list("abcdef"), "part": list("uvw")}) as model:
        pm.MvNormal("y", pm.Normal("m", dims="part"), cov, observed=y, dims=("row", "part"))
    m = RNG(1).normal(size=(2, 30, 3))
    trace = trace_of({"m": m, "y_unobserved": m[..., :1]})
    result, m = bvd.decompose(trace, model=model, var_name="y"), m.reshape(-1, 3)
    assert list(result.pointwise["row"]) == list("abcdf")
    variance = np.trace(np.linalg.solve(cov, np.cov(m.T, ddof=0))) / 2
    assert_allclose(result.pointwise["variance"], variance)
    errors = [-stats.multivariate_normal(row, cov).logpdf(m).mean() for row in np.delete(y, 4, 0)]
    assert_allclose(result.pointwise["error"], errors)


LABELS = {
    "none": None,
    "dates": pd.date_range("2020-01-01", periods=4),
    "dates with a zone": pd.date_range("2020-01-01", periods=4, tz="Europe/Oslo"),
    "periods": pd.period_range("2020-01", periods=4, freq="M"),
    "pairs": pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["site", "visit"]),
    "repeated": ["a", "a", "b", "b"],
    "categories": pd.CategoricalIndex(list("dcba")),
    "reversed numbers": [3, 2, 1, 0],
}


@pytest.mark.parametrize("labels", LABELS)
def test_outcomes_with_two_dims_and_any_labels(labels, tmp_path):
    y = RNG(0).normal(size=(4, 4))
    a, labels = RNG(1).normal(size=(40, 4)), LABELS[labels]
    with pm.Model(coords={"side": list("wxyz")}) as model:
        model.add_coord("row", labels, length=4)
        mean = pm.Normal("a", dims="row")[:, None] * np.arange(4)
        pm.Normal("y", mean, 2, observed=y, dims=("row", "side"))
    rows = {} if labels is None else {"row": labels}
    if isinstance(labels, pd.MultiIndex):
        rows = xr.Coordinates.from_pandas_multiindex(labels, "row")
    logs = stats.norm.logpdf(y, a[None, ..., None] * np.arange(4), 2)
    groups = {
        "posterior": {"a": (("chain", "draw", "row"), a[None])},
        "observed_data": {"y": (("row", "side"), y)},
        "log_likelihood": {"y": (("chain", "draw", "row", "side"), logs)},
    }
    trace = xr.DataTree.from_dict({k: xr.Dataset(v, rows) for k, v in groups.items()})
    assert bvd.decompose(
        trace,
        family="Normal",
        params={"mu": lambda p: p["a"] * xr.DataArray(np.arange(4), dims="side"), "sigma": 2},
    ).variance == pytest.approx(a.var(0).sum() * 14 / 8)
    result = bvd.decompose(trace, model=model, extend_inferencedata=True)
    assert result.pointwise["variance"].dims == ("row", "side")
    assert_allclose(
        result.pointwise["variance"], np.outer(a.var(0), np.arange(4) ** 2) / 8, atol=1e-14
    )
    assert list(result.pointwise.get_index("row")) == list(range(4) if labels is None else labels)
    xr.DataTree.from_dict({"bias_variance": trace["bias_variance"]}).to_netcdf(tmp_path / "r.nc")
    stored = bvd.Decomposition.from_trace(tmp_path / "r.nc")
    assert stored.variance == result.variance
    if not isinstance(labels, pd.MultiIndex):
        assert list(stored.pointwise.get_index("row")) == list(result.pointwise.get_index("row"))


@pytest.mark.parametrize("order", [("row", "side"), ("side", "row")])
def test_a_dims_model(order):
    coords = {"row": list("abc"), "side": list("xyz")}
    x, y = RNG(0).normal(size=3), xr.DataArray(RNG(1).normal(size=(3, 3)), coords)
    with pm.Model(coords=coords) as model:
        mean = pmd.Normal("b", dims="side") * pmd.Data("x", x, dims="row")
        observed = pmd.Data("t", y.transpose(*order).values, dims=order)
        pmd.Normal("y", mean, pmd.HalfNormal("s"), observed=observed, dims=("row", "side"))
    b, s = RNG(2).normal(size=(1, 50, 3)), RNG(3).lognormal(0, 0.2, (1, 50))
    trace = trace_of({"b": b, "s": s}, {"b": ["side"]}, coords)
    mu, sigma = b[0, :, None] * x[:, None], s[0, :, None, None]
    found = bvd.decompose(trace, model=model).pointwise.transpose("row", "side")
    assert_allclose(found["variance"], normal_variance(mu, sigma))
    assert_allclose(found["error"], -stats.norm.logpdf(y, mu, sigma).mean(0))
    new = bvd.decompose(trace, model=model, new_data={"x": x[:2]}).pointwise
    assert_allclose(new["variance"].transpose("row", "side"), normal_variance(mu, sigma)[:2])


def test_a_potential_or_total_size_is_refused():
    trace, y = trace_of({"a": RNG(0).normal(size=(1, 20))}), np.arange(10.0)
    with pm.Model():
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("a")), y))
        with pytest.raises(ValueError, match="Potential"):
            bvd.decompose(trace)
    with pytest.raises(ValueError, match="Potential"):
        bvd.decompose(trace)
    for observed in (y, pm.Minibatch(y, batch_size=4)):
        with pm.Model():
            pm.Normal("y", pm.Normal("a"), observed=observed, total_size=100)
            with pytest.raises(ValueError, match="total_size"):
                bvd.decompose(trace)


@pytest.mark.parametrize("bounds", ["infinite", "shifted", "doubled", "by design", "common"])
def test_censoring_bounds_that_come_from_the_outcomes_are_noted(bounds):
    t, event = np.array([1.0, 2, 4, 5, 5]), np.array([True, True, True, False, False])
    stand_ins = {"infinite": np.inf, "shifted": t + 1, "doubled": 2 * t}
    upper = (stand_ins | {"by design": [9, 3, 7, 5, 5], "common": 5})[bounds]
    with pm.Model() as model:
        lifetime = pm.Exponential.dist(pm.HalfNormal("rate"))
        pm.Censored("y", lifetime, None, np.where(event, upper, t), observed=t)
    result = bvd.decompose(trace_of({"rate": RNG(0).lognormal(0, 0.1, (1, 9))}), model=model)
    assert any("set from the outcomes" in note for note in result.notes) == (bounds in stand_ins)


def test_a_stored_deterministic_stands_in_for_dropped_variables():
    with pm.Model() as model:
        effect = pm.Deterministic("effect", pm.HalfNormal("tau") * pm.Normal("z", shape=3))
        pm.Normal("y", effect[[0, 1, 2, 2]], observed=np.zeros(4))
    effect = RNG(0).normal(size=(1, 30, 3))
    result = bvd.decompose(trace_of({"effect": effect}), model=model)
    assert_allclose(result.pointwise["variance"], effect[0].var(0)[[0, 1, 2, 2]] / 2)


def test_a_trace_with_more_groups_than_the_model_is_refused():
    with pm.Model() as model:
        model.add_coord("group", length=3)
        pm.Normal("y", pm.Normal("a", dims="group")[[0, 1, 2]], observed=np.zeros(3))
    with pytest.raises(ValueError, match="'a' has shape"):
        bvd.decompose(trace_of({"a": RNG(0).normal(size=(1, 30, 5))}), model=model)


def test_a_scalar_outcome_in_a_nested_model():
    with pm.Model() as model, pm.Model("inner"):
        pm.Normal("y", pm.Normal("a"), observed=0.5)
    a = RNG(0).normal(size=(1, 30))
    trace = trace_of({"inner::a": a}, observed_data={"inner::y": np.array([0.5])})
    assert bvd.decompose(trace, model=model).variance == pytest.approx(a.var() / 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sampler", ["nutpie", "advi"])
def test_other_samplers_traces(sampler):
    model, _, _, _ = regression(20)
    with model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        if sampler == "advi":
            trace = pm.fit(100, random_seed=0, progressbar=False).sample(200, random_seed=0)
        else:
            import nutpie

            compiled = nutpie.compile_pymc_model(model)
            trace = nutpie.sample(compiled, draws=100, chains=2, seed=0, progress_bar=False)
    draws = trace["posterior"]
    mu = draws["a"].values[..., None] + draws["b"].values @ model["x"].get_value().T
    expected = normal_variance(mu.reshape(-1, 20), draws["sigma"].values.reshape(-1, 1))
    assert_allclose(bvd.decompose(trace, model=model).pointwise["variance"], expected)
