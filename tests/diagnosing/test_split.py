"""The parts of the loss, against formulas and simulated truths."""

import numpy as np
import posteriors as fits
import pymc as pm
import pytest
from scipy import special

import pp_bvd as bvd


def first(result):
    return tuple(result.misfit.iloc[0, :2])


def test_loss_and_variance_are_those_of_compare_and_the_parts_add_up():
    rng = np.random.default_rng(1)
    x, y, _ = fits.flawed("square", rng, 200)
    tree, model = fits.regression(x, y, rng)
    for groups in (None, np.arange(200) // 2):
        result = bvd.diagnose(tree, model, groups=groups, progressbar=False)
        table = bvd.compare({"a": tree}, model, groups=groups, progressbar=False)
        assert result.loss == table.loc["a", "loss"]
        assert result.variance == table.loc["a", "from_variance"]
    parts = result.variance + result.prior_bias + result.form_bias + result.remainder
    assert parts == pytest.approx(result.loss)
    assert result.terms["variance"].sum() == pytest.approx(result.variance)
    assert all(each > 0 for each in result.se.values())


@pytest.mark.parametrize(
    ("flaw", "expected"),
    [("square", ("mean", "x1")), ("growing", ("spread", "x2")), ("heavy", ("shape", None))],
)
def test_a_flaw_is_named_first_with_most_of_its_bias(flaw, expected):
    rng, found, true = np.random.default_rng(2), 0, 0
    for _ in range(3):
        x, y, bias = fits.flawed(flaw, rng, size=1.2)
        result = fits.of_normal(x, y, rng, count=400)
        assert first(result) == expected
        assert result.findings[0].code == expected[0]
        found, true = found + result.misfit["gain"][0], true + bias
    assert 0.75 < found / true < 1.25


def test_sound_models_get_one_line():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(300, 3))
    for result in (
        fits.of_normal(x, x[:, 0] + rng.normal(size=300), rng),
        fits.of_glm("Poisson", x, rng.poisson(np.exp(1 + x[:, 0])), rng),
        fits.of_glm("Bernoulli", x, rng.binomial(1, special.expit(x[:, 0] - 3)), rng),
    ):
        assert result.misfit.empty and result.form_bias == 0
        assert [each.code for each in result.findings] == ["sound"]


def test_a_square_in_a_count_is_the_means_fault_and_overdispersion_is_not():
    rng = np.random.default_rng(4)
    x = rng.uniform(-2, 2, (300, 2))
    bent = fits.of_glm("Poisson", x, rng.poisson(np.exp(1 + 0.4 * x[:, 1] ** 2)), rng)
    assert first(bent) == ("mean", "x1") and bent.misfit["gain"][0] > 0.9 * bent.form_bias
    wide = fits.of_glm(
        "Poisson", x, rng.poisson(np.exp(2 + x[:, 0] / 4) * rng.gamma(3, 1 / 3, 300)), rng
    )
    assert first(wide)[0] in ("spread", "shape") and first(wide)[1] is None
    assert "intervals" in [each.code for each in wide.findings]


@pytest.mark.parametrize("scale", [10, 0.3, 0.05])
def test_the_priors_bias_and_the_gain_from_rows_are_those_of_ridge_regression(scale):
    rng = np.random.default_rng(5)
    x, beta = rng.normal(size=(120, 12)), rng.normal(0, 0.3, 12)
    ridge = fits.with_intercept(x), np.diag(np.r_[10, np.full(12, scale)] ** -2.0), np.r_[0, beta]
    bias, variance = fits.ridge_loss(*ridge, 1)
    gains = [bias + variance - sum(fits.ridge_loss(*ridge, c)) for c in (2, 4)]
    results = [fits.of_normal(x, rng.normal(x @ beta), rng, scale, 1.0) for _ in range(5)]
    forecast = np.mean([each.more_data([2, 4]) for each in results], 0)
    assert forecast == pytest.approx(gains, rel=0.3)
    assert np.mean([each.prior_bias for each in results]) == pytest.approx(bias, rel=0.25, abs=0.2)
    assert all(each.misfit.empty for each in results)
    assert all((each.findings[0].code == "prior") == (scale < 0.1) for each in results)


def test_terms_are_the_hat_matrixs_blocks_and_refit_sd_is_the_sandwich():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(2000, 3))
    y = 0.1 * x[:, 0] + np.exp(0.5 * x[:, 1]) * rng.normal(size=len(x))
    result = bvd.diagnose(*fits.regression(x, y, rng, 0.04, 4000), progressbar=False)
    precision = np.diag(np.r_[10, np.full(3, 0.04)] ** -2.0)
    blocks, sandwich = fits.hat_and_sandwich(fits.with_intercept(x), y, precision)
    found = result.terms["effective_parameters"][["a", "b", "sigma"]]
    assert found.to_numpy() == pytest.approx([blocks[0], blocks[1:].sum(), 1], rel=0.05)
    assert result.parameters["refit_sd"][:4].to_numpy() == pytest.approx(sandwich, rel=0.15)


def test_groups_make_refit_sd_robust_to_clusters():
    rng, cluster = np.random.default_rng(7), np.arange(1500) // 6
    x = rng.normal(size=(250, 2))[cluster]
    y = x[:, 0] + rng.normal(size=250)[cluster] + rng.normal(size=1500)
    tree, model = fits.regression(x, y, rng, count=2000)
    result = bvd.diagnose(tree, model, groups=cluster, progressbar=False)
    _, sandwich = fits.hat_and_sandwich(fits.with_intercept(x), y, np.eye(3) / 100, cluster)
    assert result.parameters["refit_sd"][:3].to_numpy() == pytest.approx(sandwich, rel=0.15)
    assert [each.code for each in result.findings] == ["intervals"]


def test_centred_and_non_centred_forms_agree():
    rng, group = np.random.default_rng(8), np.arange(160) // 8
    y = rng.normal(size=20)[group] + rng.normal(size=160)
    draws = fits.grouped_draws(group, y, rng)
    draws["z"] = (draws["effect"] - draws["mu"][:, None]) / draws["tau"][:, None]
    results = []
    for centred in (True, False):
        with pm.Model() as model:
            mu, tau = pm.Flat("mu"), pm.HalfFlat("tau")
            if centred:
                effect = pm.Normal("effect", mu, tau, shape=20)
            else:
                effect = pm.Deterministic("effect", mu + tau * pm.Normal("z", shape=20))
            pm.Normal("y", effect[group], pm.HalfFlat("sigma"), observed=y)
        results.append(bvd.diagnose(fits.trace_from(draws), model, progressbar=False))
    assert list(results[1].terms.index) == ["effect", "sigma"]
    np.testing.assert_allclose(results[0].terms, results[1].terms, atol=1e-4)
    assert "effect[3]" in results[1].parameters.index
    assert results[1].findings[0].code == "sound"
