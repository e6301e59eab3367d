"""Bands, local means and dates."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import trace_of
from scipy import stats

import pp_bvd as bvd
from pp_bvd.plots.summaries import local_mean


def figure_of(collection):
    return collection.viz["figure"].item()


def series(kind, rng):
    n = 5000 if kind in ("many", "alternating") else 600
    x, mean, sigma = np.arange(n), rng.normal(size=n), np.full(n, 0.2)
    if kind == "ties":
        x = x % 5
    if kind == "alternating":
        mean = 3.0 * (x % 5 == 1)
    if kind == "season":
        mean = np.sin(x / 5)
    if kind == "scale":
        mean, sigma = np.zeros(n), np.exp(mean)
    return x, mean, sigma


@pytest.mark.parametrize("kind", ["zigzag", "many", "ties", "alternating", "season", "scale"])
def test_bands_hold_their_share_of_the_points(kind):
    rng = np.random.default_rng(0)
    x, mean, sigma = series(kind, rng)
    y = rng.normal(mean, sigma)
    trace = bvd.from_predictions(y, "Normal", mu=[mean - 0.01, mean + 0.01], sigma=[sigma, sigma])
    axes = figure_of(bvd.plot_pool(bvd.log_pool(trace), x, backend="matplotlib")).axes[0]
    points = np.c_[np.clip(x, 1e-6, x.max() - 1e-6), y]
    held = [band.get_paths()[0].contains_points(points).mean() for band in axes.collections[:2]]
    assert held == pytest.approx([0.9, 0.5], abs=0.04)


def test_new_rows_get_the_posterior_predictive_band():
    with pm.Model() as model:
        x = pm.Data("x", np.linspace(-1, 1, 5))
        pm.Normal("y", pm.Flat("b") * x, 1, observed=np.zeros(5), shape=x.shape)
    slopes, grid = np.random.default_rng(0).normal(size=(1, 50)), np.linspace(0, 9, 12)
    pool = bvd.log_pool(trace_of({"b": slopes}), model=model, new_data={"x": grid})
    band = bvd.plot_pool(pool, grid, backend="none").viz["linear_pool"]["outcome"].item()
    for edge, share in (("y_bottom", 0.05), ("y_top", 0.95)):
        np.testing.assert_allclose(stats.norm.cdf(band[edge], slopes.T * grid).mean(0), share, 1e-6)
    legend = figure_of(bvd.plot_pool(pool, grid, backend="matplotlib")).legends[0]
    assert {each.get_text() for each in legend.texts} == {
        "linear pool (posterior predictive): 90% band",
        "log pool: 90% band",
        "log pool: 50% band",
        "log pool: mean",
    }


def test_the_linear_pool_of_counts_on_request():
    mu = np.array([[1.0], [3.0]]) * np.arange(1, 30)
    pool = bvd.log_pool(bvd.from_predictions(np.ones(29), "Poisson", mu=mu))
    assert "linear_pool" not in bvd.plot_pool(pool, mu[0], backend="none").viz.children
    collection = bvd.plot_pool(pool, mu[0], visuals={"linear_pool": True}, backend="none")
    below = stats.poisson.cdf(np.arange(200)[:, None, None], mu).mean(1) < 0.95
    top = collection.viz["linear_pool"]["outcome"].item()["y_top"]
    np.testing.assert_array_equal(top, below.sum(0))


def test_the_local_mean_keeps_a_narrow_peak_but_not_the_noise():
    x = np.linspace(0, 1, 1000)
    noise = np.random.default_rng(0).chisquare(1, 1000) / 2
    assert local_mean(x, noise)[1].max() < 1
    at, mean = local_mean(x, noise + 10 * np.exp(-0.5 * ((x - 0.4) / 0.005) ** 2))
    assert mean.max() > 8
    assert local_mean(x, np.exp(-0.5 * ((x - 0.4) / 0.003) ** 2))[1].max() > 0.9
    assert at[mean.argmax()] == pytest.approx(0.4, abs=0.005)


@pytest.mark.parametrize(
    "dates",
    [
        *(pd.date_range("2020-03-05", periods=40, freq=f) for f in ("min", "h", "D", "W", "YS")),
        pd.date_range("2020-03-05", periods=40, tz="Europe/Paris"),
        pd.date_range("2020-03-05", periods=40).date,
        pd.period_range("2020-03", periods=40, freq="M"),
    ],
)
def test_dates_are_brief_and_keep_apart(dates):
    mu = np.random.default_rng(0).normal(size=(5, 40))
    result = bvd.decompose(bvd.from_predictions(np.zeros(40), "Normal", mu=mu, sigma=1))
    figure = figure_of(bvd.plot_pointwise(result, dates, backend="matplotlib"))
    figure.draw_without_rendering()
    ticks = figure.axes[1].get_xticklabels()
    assert 2 <= len(ticks) <= 6
    assert all(a.x1 < b.x0 for a, b in pairwise(each.get_window_extent() for each in ticks))
    assert not any("00:00:00" in each.get_text() for each in ticks)


def test_dates_as_labels_of_rows_and_groups():
    days = pd.date_range("2020-03-05", periods=6)
    mu = np.random.default_rng(0).normal(size=(1, 20, 6))
    dims = {"mu": ["day"], "y": ["day"]}
    trace = trace_of({"mu": mu}, dims, {"day": days}, observed_data={"y": np.zeros(6)})
    named = {"family": "Normal", "params": {"mu": "mu", "sigma": 1}}
    result = bvd.decompose(trace, **named)
    for collection in (
        bvd.plot_pointwise(result, backend="none"),
        bvd.plot_decomposition(result, "day", backend="none"),
        bvd.plot_pool(bvd.log_pool(trace, **named), backend="none"),
    ):
        texts = str([(x.get("string"), x.get("labels")) for x in collection.viz["plot"].values[0]])
        assert "2020-03-" in texts and "00:00" not in texts
