import numpy as np
import pandas as pd
import posteriors as fits
import pytest

import pp_bvd as bvd


@pytest.fixture(scope="module")
def flawed():
    rng, n = np.random.default_rng(0), 500
    x, days, site = rng.normal(size=(n, 2)), np.arange(n), rng.integers(3, size=n)
    y = x[:, 0] ** 2 + 2 * site + np.exp(days / 200) * rng.standard_t(3, n) / 4
    covariates = {
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        "$site$": np.array(["north", "<b>", "south"])[site],
    }
    tree, model = fits.regression(x, y, rng, count=2000)
    return bvd.diagnose(tree, model, covariates=covariates, progressbar=False)


def axes_of(collection):
    plots = collection.viz["plot"]
    return dict(zip(plots["panel"].values, plots.values, strict=True))


def test_each_misfit_has_a_panel_that_shows_its_correction(flawed):
    axes = axes_of(bvd.plot_diagnosis(flawed, backend="matplotlib"))
    assert list(axes)[:3] == ["cause", "term", "more_data"]
    assert len(axes) == 3 + len(flawed.misfit) >= 7
    (bend,) = [each for each in axes.values() if each.get_title().startswith("Mean along x0")]
    x, y = bend.lines[-1].get_xydata().T
    assert pd.Series(x**2).corr(pd.Series(y)) > 0.9
    assert np.nanmax(axes["more_data"].lines[0].get_ydata()) == pytest.approx(
        flawed.more_data(10).item()
    )


@pytest.mark.parametrize("backend", ["bokeh", "plotly", "none"])
def test_a_stored_diagnosis_is_drawn_on_other_backends(flawed, backend):
    stored = bvd.Diagnosis.from_datatree(flawed.to_datatree())
    collection = bvd.plot_diagnosis(stored, backend=backend, visuals={"error_bar": False})
    assert "bar" in collection.viz.children and "error_bar" not in collection.viz.children


def test_a_sound_model_gives_a_calm_figure():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(100, 2))
    result = fits.of_normal(x, x[:, 0] + rng.normal(size=100), rng)
    axes = axes_of(bvd.plot_diagnosis(result, backend="matplotlib"))
    assert list(axes) == ["cause", "more_data"] and "nothing to mend" in axes["cause"].get_title()
    assert axes["cause"].get_xlim()[1] > 5 * result.variance


def test_what_is_missing_is_named():
    axes = axes_of(bvd.plot_diagnosis(bvd.diagnose("non_centered_eight"), backend="matplotlib"))
    assert "missing" in [each.get_text().strip() for each in axes["cause"].texts]
    with pytest.raises(TypeError, match="result of `diagnose`"):
        bvd.plot_diagnosis("non_centered_eight")
