"""Series, varying slopes and clusters, and groups' pull on the hyperparameters."""

import numpy as np
import pandas as pd
import posteriors as fits
import pymc as pm
import pytest
import structured

import pp_bvd as bvd


@pytest.mark.parametrize(
    ("simulate", "along", "advice"),
    [
        (structured.trend, "earlier rows in week", "Add a lag"),
        (structured.one_lag, "earlier rows", "Add a lag"),
        (structured.slopes, "x by site", "Give each level a slope"),
    ],
)
def test_it_is_named_with_most_of_its_bias(simulate, along, advice):
    rng = np.random.default_rng(11)
    results, biases = zip(*(simulate(rng) for _ in range(3)), strict=True)
    for each in results:
        assert tuple(each.misfit.iloc[0, :2]) == ("mean", along)
        assert advice in each.findings[0]
    assert 0.65 < sum(each.misfit["gain"][0] for each in results) / sum(biases) < 1.3
    again = bvd.Diagnosis.from_datatree(results[0].to_datatree())
    assert "misfit_1" in bvd.plot_diagnosis(again, backend="none").viz["plot"]["panel"]


def test_levels_that_are_numbers_are_drawn_in_their_order():
    curves = structured.slopes(np.random.default_rng(12))[0].curves
    bins = curves[(curves["misfit"] == 0) & (curves["part"] == "bin")]
    assert bins["label"].tolist() == list(map(str, range(15)))


@pytest.mark.parametrize("simulate", [structured.smooth, structured.sorted_table])
def test_neighbours_that_only_seem_alike_are_no_series(simulate):
    rng = np.random.default_rng(13)
    assert all("follows" not in simulate(rng)[0].details["pattern"].tolist() for _ in range(3))


@pytest.mark.parametrize(("kind", "advice"), [("clusters", "a mixture"), ("skewed", "a skewed")])
def test_two_clusters_are_no_skew(kind, advice):
    assert advice in structured.noise(np.random.default_rng(14), kind)[0].findings[0]


def test_a_covariate_does_not_hide_its_namesake():
    rng = np.random.default_rng(15)
    x, y, _ = fits.flawed("square", rng, 200, 1.5)
    result = bvd.diagnose(*fits.regression(x, y, rng), covariates={"x1": rng.normal(size=200)})
    assert result.misfit["along"][0] == "x1 in the model"


@pytest.fixture(scope="module")
def hierarchy():
    rng, site = np.random.default_rng(16), np.repeat(np.arange(14), 25)
    y = rng.normal(size=14)[site] + rng.normal(size=len(site))
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Flat("mu"), pm.HalfFlat("tau"), shape=14)
        pm.Normal("y", effect[site], pm.HalfFlat("sigma"), observed=y)
    draws = fits.grouped_draws(site, y, rng, 2000)
    return fits.trace_from(draws, observed_data={"y": y}), model, site, y


def test_the_grand_mean_moves_with_the_groups(hierarchy):
    trace, model, site, y = hierarchy
    result = bvd.diagnose(trace, model, groups=site)
    expected = pd.Series(y).groupby(site).mean().sem()
    assert result.parameters["refit_sd"]["mu"] == pytest.approx(expected, rel=0.15)
    assert np.isnan(result.parameters["refit_sd"]["effect[3]"])
    assert "intervals" not in [each.code for each in result.findings]


def test_groups_that_cannot_be_refit_give_no_refit_sd(hierarchy):
    trace, _, site, _ = hierarchy
    params = {
        "mu": lambda x: (
            x["effect"].isel(effect_dim_0=site).rename(effect_dim_0="y_dim_0").drop_vars("y_dim_0")
        ),
        "sigma": "sigma",
    }
    with pytest.warns(UserWarning, match="Pareto k"):
        result = bvd.diagnose(trace, family="Normal", params=params, groups=site)
    assert result.parameters["refit_sd"].isna().all()
    assert "model=" in result.missing["refit_sd"]


def test_a_short_panel_does_not_give_its_outcomes_away():
    rng = np.random.default_rng(17)
    for _ in range(3):
        result = structured.panel(rng)[0]
        assert result.details["pattern"][0] in ("follows", "drifts")
        assert "subject" not in result.misfit["along"][result.misfit["aspect"] == "mean"].tolist()
        # Even if the intercepts were known, the series would gain only this much.
        assert result.form_bias < -30 * 11 / 2 * np.log(1 - 0.7**2)


def test_missing_intercepts_are_no_series():
    result = structured.panel(np.random.default_rng(18), rho=0, modelled=False)[0]
    assert "differs by subject" in result.findings[0]


def test_a_treatment_that_is_coded_as_a_number():
    rng = np.random.default_rng(19)
    x = np.c_[rng.normal(size=300), rng.integers(2, size=300)]
    result = fits.of_normal(x, x.prod(1) + rng.normal(size=300), rng)
    assert result.misfit["along"][0] == "x0 by x1"


def test_the_ids_of_a_table_that_is_sorted_by_its_counts():
    rng = np.random.default_rng(20)
    y, x = np.sort(rng.poisson(2, 200)), rng.normal(size=(200, 1))
    mu = np.exp(fits.glm_draws("Poisson", x**0, y, rng) @ (x**0).T)
    assert fits.diagnosed("Poisson", y, np.c_[x, np.arange(200)], {"mu": mu}).covariates == ["x0"]
