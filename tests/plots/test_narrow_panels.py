"""Text in narrow panels, under ArviZ's larger fonts."""

from itertools import pairwise

import arviz_plots as azp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pp_bvd as bvd


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 4))
    with pm.Model(coords={"term": [f"independent, someone_{k}" for k in range(4)]}) as model:
        mean = x @ pm.Laplace("party_id", 0, 0.5, dims="term")
        pm.Normal("y", mean, 1, observed=rng.normal(x[:, 0]))
    return model


def gaps(texts):
    boxes = [each.get_window_extent() for each in texts]
    return [(b.x0 - a.x1) * 72 / texts[0].figure.dpi for a, b in pairwise(boxes)]


@pytest.mark.parametrize("is_path", [True, False])
def test_ticks_and_titles_keep_apart(model, is_path):
    if is_path:
        strengths = [0, 0.1, 1, 10, 100]
        comparison = bvd.shrinkage_path(model, "party_id", strengths, n=10, random_seed=0)
    else:
        names = ("flat", "weak", "ridge", "lasso")
        priors = {name: {"party_id": pm.Normal.dist(0, 3.0**-k)} for k, name in enumerate(names)}
        comparison = bvd.compare_priors(model, priors, n=10, random_seed=0)
    with matplotlib.rc_context():
        plt.style.use(azp.style.get("arviz-variat", backend="matplotlib"))
        figure = bvd.plot_shrinkage(comparison, backend="matplotlib").viz["figure"].item()
        figure.canvas.draw()
        assert min(min(gaps(axes.get_xticklabels())) for axes in figure.axes) > 8
        titles = [axes.title for axes in figure.axes]
        assert min(gaps(titles)) > 0
        assert len({each.get_text() for each in titles}) == 4
    plt.close(figure)
