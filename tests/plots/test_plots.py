import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_base.labels import MapLabeller
from arviz_plots import PlotCollection
from helpers import regression, trace_of
from linear import data, linear
from scipy import stats

import pp_bvd as bvd

MARKUP = r"<b>$\frac$</b>"


@pytest.fixture(scope="module")
def made():
    model, trace, _, _ = regression()
    refit = linear(*data(), pm.Laplace)
    candidates = {
        MARKUP: {},
        "flat": {"beta": pm.Flat.dist()},
        "tight": {"beta": pm.Normal.dist(0, 0.1)},
    }
    return {
        "result": bvd.decompose(trace, model=model),
        "pool": bvd.log_pool(trace, model=model),
        "path": bvd.shrinkage_path(refit, "beta", n=30, random_seed=0),
        "priors": bvd.compare_priors(refit, candidates, 30, random_seed=0),
        "known": bvd.shrinkage_path(
            refit, "beta", [0, 5], 30, simulate_from={"a": 0, "beta": 1}, random_seed=0
        ),
    }


def drawn(collection, visual, panel=0):
    (artists,) = collection.viz[visual].data_vars.values()
    return artists.squeeze(set(artists.dims) & {"turn"}).values[panel]


CALLS = [
    (bvd.plot_decomposition, "result", {}),
    (bvd.plot_decomposition, "result", {"by": [MARKUP, "b"] * 20}),
    (bvd.plot_pointwise, "result", {}),
    (bvd.plot_pointwise, "result", {"x": pd.date_range("2020", periods=40)}),
    (bvd.plot_pool, "pool", {"coords": {"row": ["r1", "r5"]}}),
    (bvd.plot_pool, "pool", {"x": np.arange(40)}),
    (bvd.plot_compare, "priors", {}),
    *(
        (plot, name, {})
        for plot in (bvd.plot_tradeoff, bvd.plot_shrinkage)
        for name in ("path", "priors", "known")
    ),
]


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
@pytest.mark.parametrize(("plot", "name", "options"), CALLS)
def test_every_plot_renders_and_users_text_stays_text(made, plot, name, options, backend, tmp_path):
    collection = plot(made[name], backend=backend, **options)
    assert isinstance(collection, PlotCollection) and collection.backend == backend
    # Matplotlib fails on MARKUP if it reads it as mathematics.
    collection.savefig(path := tmp_path / ("a.png" if backend == "matplotlib" else "a.html"))
    assert path.stat().st_size > 5000
    if backend == "plotly":
        assert "<b>" not in str(collection.viz["figure"].item().to_dict())


def test_bars_add_up_also_below_zero():
    mu = np.random.default_rng(0).normal(0, 0.003, (30, 50))
    result = bvd.decompose(bvd.from_predictions(np.zeros(50), "Normal", mu=mu, sigma=0.01))
    assert result.error < 0
    whole, magnified = bvd.plot_decomposition(result, backend="none").viz["plot"].values
    bars = [np.sort(each["x"]) for each in whole if each["function"] == "fill_between_y"]
    rest = result.bias_plus_noise
    np.testing.assert_allclose(bars, [[rest, 0], [rest, result.error], [result.error, 0]])
    (limits,) = (each["lims"] for each in magnified if each["function"] == "xlim")
    assert result.variance < limits[1] < 2 * result.variance


def test_groups_are_matched_by_label(made):
    result = made["result"]
    groups = pd.Series(np.arange(40) % 4, result.pointwise["row"].values)
    expected = (
        result.pointwise["variance"].to_series().groupby(groups).mean().sort_values(ascending=False)
    )
    collection = bvd.plot_decomposition(
        result, groups.sample(frac=1, random_state=0), backend="none"
    )
    np.testing.assert_allclose(drawn(collection, "point", 1)["x"], expected)
    few = bvd.plot_decomposition(result, "row", max_groups=5, backend="none")
    assert len(drawn(few, "point", 1)["x"]) == 5


def test_a_trace_that_holds_a_result_and_its_data():
    model, trace, _, _ = regression()
    trace["constant_data"] = xr.Dataset(
        {"age": ("row", np.arange(40.0))}, {"row": list(model.coords["row"])}
    )
    with pytest.raises(ValueError, match="extend_inferencedata"):
        bvd.plot_pointwise(trace)
    result = bvd.decompose(trace, model=model, extend_inferencedata=True)
    points = drawn(
        bvd.plot_pointwise(trace, "age", coords={"row": ["r3", "r9"]}, backend="none"), "point", 1
    )
    np.testing.assert_allclose(
        [points["x"], points["y"]], [[3, 9], result.pointwise["variance"][[3, 9]]]
    )


def test_extremes_and_high_k_are_marked():
    rng = np.random.default_rng(0)
    mu = rng.normal(0, 0.1, (2, 500, 30)) * np.where(np.arange(30) == 4, 30, 1)
    y, rows = np.where(np.arange(30) == 9, 7.0, 0), {"row": [f"r{k}" for k in range(30)]}
    trace = trace_of({"mu": mu}, {"mu": ["row"], "y": ["row"]}, rows, observed_data={"y": y})
    with pytest.warns(UserWarning, match="Pareto k"):
        result = bvd.decompose(
            trace, family="Normal", params={"mu": "mu", "sigma": 1}, evaluate="loo"
        )
    labeller = MapLabeller(coord_map={"row": {"r9": "outlier"}})
    collection = bvd.plot_pointwise(result, labeller=labeller, backend="none")
    texts = {
        each["string"].strip()
        for each in collection.viz["plot"].item()
        if each["function"] == "text"
    }
    assert {"r4", "outlier"} <= texts
    np.testing.assert_allclose(
        drawn(collection, "high_k")["y"], result.pointwise["bias_plus_noise"][[4]]
    )


def test_many_rows_are_thinned_but_not_their_extremes():
    rng = np.random.default_rng(0)
    trace = bvd.from_predictions(
        rng.normal(size=100_000), "Normal", mu=rng.normal(size=(5, 100_000)), sigma=1
    )
    result = bvd.decompose(trace)
    points = drawn(bvd.plot_pointwise(result, backend="none"), "point")
    assert len(points["y"]) < 20_000
    assert points["y"].max() == pytest.approx(
        result.pointwise["bias_plus_noise"].values.max(), rel=0.005
    )


def test_an_infinite_row_stays_in_sight():
    trace = bvd.from_predictions([1, 1, 0], "Bernoulli", p=[[0.0, 0.4, 0.5], [0.2, 0.6, 0.3]])
    result = bvd.decompose(trace)
    assert np.isfinite(drawn(bvd.plot_pointwise(result, backend="none"), "infinite")["y"]).all()
    assert "inf" in drawn(bvd.plot_decomposition(result, backend="none"), "value")["string"]


def test_the_pools_are_drawn_as_they_are():
    trace = bvd.from_predictions([0.5], "Normal", mu=[[-1.0], [2.0]], sigma=1.0)
    collection = bvd.plot_pool(bvd.log_pool(trace), backend="none")
    log, linear = drawn(collection, "log_pool"), drawn(collection, "linear_pool")
    np.testing.assert_allclose(log["y"], stats.norm.pdf(log["x"], 0.5))
    np.testing.assert_allclose(linear["y"], stats.norm.pdf(linear["x"], [[-1], [2]]).mean(0))


def test_counts_and_atoms():
    counts = bvd.log_pool(bvd.from_predictions([2], "Poisson", mu=[[1.0], [4.0]]))
    steps = drawn(bvd.plot_pool(counts, backend="none"), "log_pool")
    np.testing.assert_allclose(
        steps["y"][::3], stats.poisson.pmf(np.arange(len(steps["y"][::3])), 2)
    )
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Flat("mu")), 0, None, observed=[0.0])
    pool = bvd.log_pool(trace_of({"mu": np.full((1, 2), 0.5)}), model=model)
    assert (
        f"P = {stats.norm.cdf(-0.5):.2f}"
        in drawn(bvd.plot_pool(pool, backend="none"), "log_pool_4")["string"]
    )


def test_a_band_along_a_covariate():
    x = np.random.default_rng(0).uniform(size=50)
    pool = bvd.log_pool(bvd.from_predictions(x, "Normal", mu=[x, 3 * x], sigma=1.0))
    band = drawn(bvd.plot_pool(pool, x, backend="none"), "band_2")
    np.testing.assert_allclose(band["y_top"], 2 * np.sort(x) + stats.norm.ppf(0.75))


def test_comparisons_show_their_tables(made):
    table = made["priors"].table
    points = drawn(bvd.plot_compare(table, backend="none"), "point", 2)
    np.testing.assert_allclose(points["x"], table["from_variance_diff"])
    path = made["path"]
    tradeoff = bvd.plot_tradeoff(path, backend="none")
    loss = drawn(tradeoff, "line")[0]
    assert drawn(tradeoff, "best")["x"] == loss["x"][path.table.index.get_loc(path.best)]
    assert drawn(tradeoff, "best")["x"] == loss["x"][np.argmin(loss["y"])]
    np.testing.assert_allclose(loss["x"][1:], np.log10(path.table.index[1:]))
    shrinkage = bvd.plot_shrinkage(path, coords={"beta_dim_0": [0, 2]}, backend="none")
    expected = path.estimates["beta"].values[:, 2]
    np.testing.assert_allclose(drawn(shrinkage, "estimate", 1)["y"], expected)
    assert len(drawn(shrinkage, "zero", 1)["x"]) == (expected == 0).sum()
    assert bvd.plot_shrinkage(path, max_panels=3, backend="none").data["panel"].values.tolist() == [
        "all",
        "beta[0]",
        "beta[1]",
    ]


def test_visuals_and_figure_options(made):
    collection = bvd.plot_pointwise(
        made["result"],
        visuals={"label": False, "point": {"color": "red"}},
        figure_kwargs={"figsize": (3, 2)},
        backend="matplotlib",
    )
    assert "label" not in collection.viz.children
    assert drawn(collection, "point").get_facecolor()[0, :3].tolist() == [1, 0, 0]
    assert collection.viz["figure"].item().get_size_inches().tolist() == [3, 2]
    assert bvd.plot_pointwise(made["result"], plot_collection=collection) is collection


@pytest.mark.parametrize(
    ("plot", "name", "options", "message"),
    [
        (bvd.plot_pointwise, "result", {"visuals": {"dots": False}}, "No visual 'dots'"),
        (bvd.plot_pointwise, "result", {"x": [1, 2]}, "one value for each"),
        (bvd.plot_pointwise, "result", {"coords": {"row": ["zz"]}}, "not among the rows"),
        (bvd.plot_pointwise, "result", {"backend": "ggplot"}, "must be one of"),
        (bvd.plot_decomposition, "result", {"by": "county"}, "not among"),
        (bvd.plot_pool, "result", {}, "result of `log_pool`"),
        (bvd.plot_compare, "result", {}, "Pass the result"),
        (bvd.plot_shrinkage, "path", {"var_names": "gamma"}, "has no 'gamma'"),
    ],
)
def test_mistakes(made, plot, name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plot(made[name], **options)
