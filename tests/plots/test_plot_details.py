"""Plots of classes, and text that has to fit."""

import numpy as np
import pymc as pm
import pytest
from helpers import trace_of
from linear import data, linear
from scipy import special

import pp_bvd as bvd


def axes_of(collection):
    return collection.viz["figure"].item().axes[0]


@pytest.mark.parametrize("ordered", [False, True])
def test_classes_get_their_probabilities_along_a_covariate(ordered):
    x, y = np.random.default_rng(0).normal(size=30), np.arange(30) % 3
    with pm.Model() as model:
        eta = pm.Flat("b") * x
        if ordered:
            pm.OrderedLogistic("y", eta, np.array([-1.0, 1.0]), observed=y, compute_p=False)
        else:
            pm.Categorical("y", logit_p=eta[:, None] * np.arange(3), observed=y)
    pool = bvd.log_pool(trace_of({"b": np.ones((1, 2))}), model=model)
    lines = axes_of(bvd.plot_pool(pool, x, backend="matplotlib")).lines
    along = np.sort(x)[:, None]
    expected = special.softmax(along * np.arange(3), 1)
    if ordered:
        expected = np.diff(special.expit([-np.inf, -1, 1, np.inf] - along))
    np.testing.assert_allclose(np.transpose([line.get_ydata() for line in lines]), expected)


def test_zero_has_no_sign():
    pool = bvd.log_pool(bvd.from_predictions([1], "Bernoulli", p=[[0.3], [0.6]]))
    ticks = axes_of(bvd.plot_pool(pool, backend="matplotlib")).get_xticklabels()
    assert [each.get_text() for each in ticks] == ["0", "1"]


def test_legends_fit_their_figures():
    x, y = data(beta=np.zeros(4))
    path = bvd.shrinkage_path(linear(x, y, scale=1e3), "beta", n=20, random_seed=0)
    for plot, options in (
        (bvd.plot_tradeoff, {}),
        (bvd.plot_shrinkage, {"coords": {"beta_dim_0": [0]}}),
    ):
        figure = plot(path, backend="matplotlib", **options).viz["figure"].item()
        figure.draw_without_rendering()
        box = figure.legends[0].get_window_extent()
        assert 0 <= box.x0 < box.x1 <= figure.bbox.x1


def test_a_narrow_axis_names_every_candidate():
    from pp_bvd.plots.axes import categories

    names = [f"prior {k}" for k in range(12)]
    assert list(categories(names, "", 24)[1].ticks.values()) == names
