"""The options that ArviZ's users expect of any plot."""

import arviz_plots as azp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_base.labels import MapLabeller
from matplotlib.colors import to_hex

import pp_bvd as bvd
from pp_bvd.io.traces import as_tree

BACKENDS = ["matplotlib", "plotly", "bokeh"]
COAST = ("school", ["east", "west"] * 3 + ["east", "north"])


@pytest.fixture(scope="module")
def trace():
    tree = as_tree("centered_eight").load()
    bvd.decompose(tree, extend_inferencedata=True)
    tree["bias_variance"] = tree["bias_variance"].to_dataset().assign_coords(coast=COAST)
    return tree


@pytest.fixture(scope="module")
def table():
    return bvd.compare({name: name for name in ["centered_eight", "non_centered_eight"]})


def shapes(collection, function, panel=0):
    return [x for x in collection.viz["plot"].values[panel] if x["function"] == function]


def test_colour_follows_a_coordinate_of_the_rows(trace):
    collection = bvd.plot_pointwise(
        trace, aes={"color": ["coast"]}, color=["red", "green", "blue"], backend="none"
    )
    artists = collection.viz["point"]["term"].sel(panel="pointwise")
    misfit = trace["bias_variance"]["bias_plus_noise"]
    for coast, color in (("east", "red"), ("north", "green"), ("west", "blue")):
        points = artists.sel(coast=coast).item()
        assert points["facecolor"] == color
        np.testing.assert_allclose(points["y"], misfit[misfit["coast"] == coast])


@pytest.mark.parametrize("backend", BACKENDS)
def test_aesthetics_reach_every_backend_and_its_legend(trace, table, backend):
    pool = bvd.log_pool(trace)
    for plot, source, options, dim, visual, count in [
        (bvd.plot_decomposition, trace, {}, "term", "bar", 4),
        (bvd.plot_decomposition, trace, {"by": "coast"}, "coast", "point", 6),
        (bvd.plot_pointwise, trace, {}, "school", "point", 8),
        (bvd.plot_pool, pool, {"n_members": 4}, "member", "members", 12),
        (bvd.plot_pool, pool, {"x": np.arange(8)}, "school", "observed", 8),
        (bvd.plot_compare, table, {}, "model", "point", 6),
        (bvd.plot_tradeoff, table, {}, "term", "line", 3),
    ]:
        hidden = {"legend": False}
        collection = plot(source, aes={"color": [dim]}, visuals=hidden, backend=backend, **options)
        (artists,) = collection.viz[visual].data_vars.values()
        assert sum(each is not None for each in artists.values.flat) == count
        collection.add_legend(dim)
        assert "legend" in collection.viz.children


def test_aes_by_visuals_chooses_the_visuals(table):
    collection = bvd.plot_compare(
        table,
        aes={"color": ["panel"]},
        color=["red", "green", "blue"],
        aes_by_visuals={"title": ["color"], "point": []},
        backend="none",
    )
    assert shapes(collection, "title", 2)[0]["color"] == "blue"
    assert shapes(collection, "line", 2)[0]["color"] == "blue"
    assert shapes(collection, "scatter", 2)[0]["facecolor"] == "#0072B2"


def test_the_legend_shows_the_colours_that_were_drawn(table):
    colors = ["#110000", "#002200", "#000033"]
    collection = bvd.plot_tradeoff(
        table, aes={"color": ["term"]}, color=colors, backend="matplotlib"
    )
    handles = collection.viz["figure"].item().legends[0].legend_handles
    assert [to_hex(each.get_color()) for each in handles[:3]] == colors


def test_the_labeller_reaches_titles_and_ticks(trace):
    labeller = MapLabeller({"variance": "Varianz", "obs": "score"}, {}, {"coast": {"east": "Ost"}})
    grouped = bvd.plot_decomposition(trace, "coast", labeller=labeller, backend="none")
    assert shapes(grouped, "title", 1)[0]["string"] == "Varianz"
    assert "Ost (4)" in shapes(grouped, "yticks")[0]["labels"]
    total = bvd.plot_decomposition(trace, labeller=labeller, backend="none")
    assert shapes(total, "title")[0]["string"] == "Error of score"


def test_a_collection_of_the_users_own(trace):
    data = xr.Dataset({"a": ("panel", [0, 0, 0])}, {"panel": ["variance", "x", "bias_plus_noise"]})
    own = azp.PlotCollection.wrap(data, cols=["panel"], backend="none")
    assert bvd.plot_decomposition(trace, "school", plot_collection=own) is own
    expected = np.sort(trace["bias_variance"]["variance"])[::-1]
    np.testing.assert_allclose(shapes(own, "scatter")[0]["x"], expected)
    assert not shapes(own, "scatter", 1)
    with pytest.raises(ValueError, match="faceted along 'panel'"):
        bvd.plot_decomposition(trace, plot_collection=own)
    with pytest.raises(ValueError, match="cannot change"):
        bvd.plot_decomposition(trace, "school", plot_collection=own, aes={"color": ["panel"]})


@pytest.mark.parametrize("backend", BACKENDS)
def test_combine_plots(trace, backend, tmp_path):
    plots = [(bvd.plot_decomposition, {"by": "coast"}), (bvd.plot_pointwise, {"x": "school"})]
    combined = azp.combine_plots(
        trace,
        [*plots, (bvd.plot_pointwise, {}), (bvd.plot_decomposition, {})],
        group="bias_variance",
        var_names=["variance", "bias_plus_noise"],
        sample_dims=["school"],
        backend=backend,
    )
    combined.savefig(path := tmp_path / ("a.png" if backend == "matplotlib" else "a.html"))
    assert path.stat().st_size > 5000
    if backend == "matplotlib":
        cells = combined.viz["plot"].to_series()
        grouped, along = cells[cells.index.str.endswith("[variance]")][:2]
        assert grouped.get_title() == "variance"
        heights = along.collections[1].get_offsets()[:, 1]
        np.testing.assert_allclose(heights, trace["bias_variance"]["variance"])


def test_combine_plots_with_arvizs_own(trace):
    plots = [(azp.plot_dist, {}), (bvd.plot_pointwise, {}), (bvd.plot_pool, {"x": "school"})]
    combined = azp.combine_plots(trace, plots, var_names=["mu"], backend="matplotlib")
    titles = [each.get_title() for each in combined.viz["plot"].values[1:]]
    assert titles == ["Observations of obs, in-sample", "The average model of obs"]
    alone = azp.combine_plots(trace, [(bvd.plot_decomposition, {})], backend="matplotlib")
    assert [x.get_title() for x in alone.viz["plot"].values][1:] == ["Variance is 2.7% of it"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aes": {"color": ["chain"]}}, "must be a list from"),
        ({"aes": {"linestyle": ["school"]}}, "No visual here can follow"),
        ({"aes": {"color": ["school"], "marker": ["coast"]}}, "only one coordinate"),
        ({"aes_by_visuals": {"point": ["color"]}}, "does not map"),
        ({"aes": {"color": ["school"]}, "aes_by_visuals": {"title": ["color"]}}, "cannot follow"),
        ({"cols": ["school"]}, "chooses its own panels"),
    ],
)
def test_options_that_cannot_apply(trace, options, message):
    with pytest.raises(ValueError, match=message):
        bvd.plot_pointwise(trace, backend="none", **options)


def test_a_path_of_scales_has_its_strongest_on_the_right(table):
    path = pd.DataFrame(table).set_axis(pd.Index([0.1, 10.0], name="value"))
    collection = bvd.plot_tradeoff(path, backend="none")
    (ticks,) = shapes(collection, "xticks")
    assert ticks["labels"][np.argmax(ticks["ticks"])] == "0.1"
    assert shapes(collection, "xlabel")[0]["string"].startswith("value")
    loss = shapes(collection, "line")[0]
    np.testing.assert_allclose(loss["x"], [-1, 1])
    np.testing.assert_allclose(np.diff(loss["y"]), path["loss"][0.1] - path["loss"][10.0])


@pytest.mark.parametrize("drop", [True, False])
def test_a_variance_that_is_absent(trace, table, drop):
    columns = [name for name in table if name.startswith("from_variance")]
    table = table.drop(columns=columns) if drop else table.assign(**dict.fromkeys(columns, np.nan))
    panels = bvd.plot_compare(table, backend="none").data["panel"].values.tolist()
    assert panels == ["loss", "from_bias_and_noise"]
    assert len(shapes(bvd.plot_tradeoff(table, backend="none"), "scatter")) == 2
    result = bvd.Decomposition.from_trace(trace)
    result.pointwise["variance"] *= np.nan
    if drop:
        del result.pointwise["variance"]
    for plot, options, panel in [
        (bvd.plot_decomposition, {}, "all"),
        (bvd.plot_decomposition, {"by": "coast"}, "bias_plus_noise"),
        (bvd.plot_pointwise, {}, "bias_plus_noise"),
    ]:
        assert plot(result, backend="none", **options).data["panel"].values.tolist() == [panel]
