"""Each row's range of predictions over refits."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import pp_bvd as bvd
from pp_bvd.io.traces import as_tree

X = np.linspace(-2, 2, 30)


def refitted(family, **options):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        x = pm.Data("x", X)
        eta = pm.Normal("b") * x
        if family == "Bernoulli":
            pm.Bernoulli(
                "y", logit_p=eta, observed=rng.random(30) < special.expit(X), shape=x.shape
            )
        elif family == "VonMises":
            pm.VonMises("y", 3 + 0.1 * eta, 5, observed=rng.vonmises(3 + 0.1 * X, 5))
        else:
            pm.Categorical("y", logit_p=eta[:, None] * np.arange(3), observed=np.arange(30) % 3)
    tree = as_tree(bvd.refit(model, 20, random_seed=0, progressbar=False, **options))
    tree["full_fit"] = xr.Dataset({"b": (("chain", "draw"), [[0.7]])}, {"chain": [0], "draw": [0]})
    return model, tree, tree["posterior"]["b"].values


def ranges(collection, panel=0):
    line = collection.viz["range"]["prediction"].values[panel]
    return line["x"][::3], np.array([line["y"][::3], line["y"][1::3]])


def spread(predictions):
    return np.quantile(predictions, [0.025, 0.975], axis=0)


@pytest.fixture(scope="module")
def risks():
    return refitted("Bernoulli")


def test_ranges_against_the_full_fit(risks):
    model, tree, b = risks
    for x, options in ((X, {}), (X[:4] * 3, {"new_data": {"x": X[:4] * 3}})):
        full, ends = ranges(bvd.plot_instability(tree, model=model, backend="none", **options))
        np.testing.assert_allclose(full, special.expit(0.7 * x))
        np.testing.assert_allclose(ends, spread(special.expit(b.T * x)))


def test_without_the_full_fit_the_axis_says_so(risks):
    model, tree, b = risks
    collection = bvd.plot_instability(tree.drop_nodes("full_fit"), model=model, backend="none")
    np.testing.assert_allclose(ranges(collection)[0], special.expit(b.T * X).mean(0))
    assert (
        collection.viz["xlabel"]["prediction"].item()["string"] == "mean prediction of the refits"
    )


def test_a_posterior_refit_predicts_once():
    model, tree, b = refitted("Bernoulli", fit="nuts")
    _, ends = ranges(bvd.plot_instability(tree, model=model, backend="none"))
    np.testing.assert_allclose(ends, spread(special.expit(b[..., None] * X).mean(1)))


def test_each_class_has_a_panel():
    model, tree, b = refitted("Categorical")
    _, ends = ranges(bvd.plot_instability(tree, model=model, backend="none"), 2)
    p = special.softmax((b.T * X)[..., None] * np.arange(3), -1)
    np.testing.assert_allclose(ends, spread(p[..., 2]))


def test_angles_stay_beside_the_full_fit():
    model, tree, b = refitted("VonMises", fit="map")
    full, ends = ranges(bvd.plot_instability(tree, model=model, backend="none"))
    np.testing.assert_allclose(full, np.angle(np.exp(1j * (3 + 0.07 * X))))
    np.testing.assert_allclose(ends - full, spread(0.1 * (b.T - 0.7) * X))


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
def test_it_renders(risks, backend, tmp_path):
    collection = bvd.plot_instability(risks[1], model=risks[0], backend=backend)
    collection.savefig(path := tmp_path / ("a.png" if backend == "matplotlib" else "a.html"))
    assert path.stat().st_size > 5000


def test_a_posterior_is_refused():
    with pytest.raises(ValueError, match="result of `refit`"):
        bvd.plot_instability("centered_eight")
