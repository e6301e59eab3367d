"""Families, terms and covariates, as models write them."""

import numpy as np
import pandas as pd
import posteriors as fits
import pymc as pm
import pytest
from scipy import special, stats

import pp_bvd as bvd

N = 300
X = np.random.default_rng(0).uniform(-2, 2, N)


def censored_logp(y, eta, s):
    return np.where(y < 1, stats.norm.logpdf(y, eta, s), stats.norm.logsf(1, eta, s))


def ordinal(link):
    def logp(y, eta, s):
        cuts = np.where(y == 0, 0, s), np.where(y == 2, s, 0)
        upper, lower = (link.cdf(each - eta) for each in cuts)
        return np.log(np.where(y == 2, 1, upper) - np.where(y == 0, 0, lower))

    return lambda eta, rng: np.digitize(eta + link.rvs(size=N, random_state=rng), [0, 1]), logp


# How to draw outcomes, their log density given a predictor and a positive s, and PyMC's form.
FAMILIES = {
    "StudentT": (
        lambda eta, rng: eta + rng.standard_t(5, N),
        lambda y, eta, s: stats.t.logpdf(y, 5, eta, s),
        lambda y, eta, s: pm.StudentT("y", nu=5, mu=eta, sigma=s, observed=y),
    ),
    "NegativeBinomial": (
        lambda eta, rng: rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, N)),
        lambda y, eta, s: stats.nbinom.logpmf(y, s, s / (s + np.exp(eta))),
        lambda y, eta, s: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=s, observed=y),
    ),
    "Gamma": (
        lambda eta, rng: rng.gamma(2, np.exp(eta) / 2),
        lambda y, eta, s: stats.gamma.logpdf(y, s, scale=np.exp(eta) / s),
        lambda y, eta, s: pm.Gamma("y", s, s / pm.math.exp(eta), observed=y),
    ),
    "Censored": (
        lambda eta, rng: np.minimum(rng.normal(eta), 1),
        censored_logp,
        lambda y, eta, s: pm.Censored("y", pm.Normal.dist(eta, s), None, 1, observed=y),
    ),
    "VonMises": (
        lambda eta, rng: rng.vonmises(eta + 2.5, 4),
        lambda y, eta, s: stats.vonmises.logpdf(y, s, eta + 2.5),
        lambda y, eta, s: pm.VonMises("y", eta + 2.5, s, observed=y),
    ),
    "OrderedLogistic": (
        *ordinal(stats.logistic),
        lambda y, eta, s: pm.OrderedLogistic(
            "y", eta, s * np.arange(2), observed=y, compute_p=False
        ),
    ),
    "OrderedProbit": (
        *ordinal(stats.norm),
        lambda y, eta, s: pm.OrderedProbit("y", eta, s * np.arange(2), observed=y, compute_p=False),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_shows_a_missing_square_and_no_more(name):
    draw, logp, build = FAMILIES[name]
    rng = np.random.default_rng(1)
    for bend in (0, 0.6):
        y = draw(0.5 * X + bend * (X**2 - 1.3), rng)

        def total(t, y=y):
            return logp(y, t[:, :1] + t[:, 1:2] * X, np.exp(t[:, 2:])).sum(1)

        a, b, log_s = fits.resampled(total, np.zeros(3), rng, 400).T
        with pm.Model() as model:
            build(y, pm.Flat("a") + pm.Flat("b") * pm.Data("dose", X), pm.HalfFlat("s"))
        tree = fits.trace_from({"a": a, "b": b, "s": np.exp(log_s)})
        result = bvd.diagnose(tree, model, progressbar=False)
        assert not result.missing and sorted(result.terms.index) == ["a", "b", "s"]
        if bend:
            assert tuple(result.misfit.iloc[0, :2]) == ("mean", "dose")
        else:
            assert [each.code for each in result.findings] == ["sound"]
            assert result.terms["effective_parameters"].to_numpy() == pytest.approx(1, abs=0.3)


def test_classes_and_vectors_name_what_is_missing():
    rng = np.random.default_rng(2)
    for count in (1, 5):
        counts = rng.multinomial(count, special.softmax(np.outer(X, [0, 1, -1]), 1))

        def total(t, counts=counts):
            logits = np.pad(t, ((0, 0), (1, 0)))[:, None] * X[:, None]
            return (counts * special.log_softmax(logits, 2)).sum((1, 2))

        with pm.Model() as model:
            slopes = pm.math.concatenate([np.zeros(1), pm.Flat("b", shape=2)])
            p = pm.math.softmax(X[:, None] * slopes, axis=1)
            if count == 1:
                pm.Categorical("y", p, observed=counts.argmax(1))
            else:
                pm.Multinomial("y", count, p, observed=counts)
        tree = fits.trace_from({"b": fits.resampled(total, np.zeros(2), rng, 600)})
        result = bvd.diagnose(tree, model, progressbar=False)
        assert list(result.missing) == ["form_bias"] and np.isnan(result.form_bias)
        assert "Missing: form_bias" in repr(result)
        assert result.terms.loc["b", "effective_parameters"] == pytest.approx(2, rel=0.2)


def test_a_horseshoe_is_one_term_and_plain_arrays_are_named_after_their_coefficients():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(N, 3))
    y = x[:, 1] ** 2 + rng.normal(size=N)
    y[:5] = np.nan
    beta, sigma = fits.normal_draws(fits.with_intercept(x)[5:], y[5:], rng)
    local, tau = rng.lognormal(size=(1000, 3)), rng.lognormal(size=1000)
    draws = {"a": beta[:, 0], "z": beta[:, 1:] / local / tau[:, None], "local": local, "tau": tau}
    with pytest.warns(UserWarning), pm.Model(coords={"f": ["u", "v", "w"]}) as model:
        scales = pm.HalfCauchy("local", 1, shape=3) * pm.HalfCauchy("tau", 1)
        slopes = pm.Deterministic("beta", pm.Normal("z", shape=3) * scales, dims="f")
        pm.Normal("y", pm.Flat("a") + x @ slopes, pm.HalfFlat("sigma"), observed=y)
    result = bvd.diagnose(fits.trace_from(draws | {"sigma": sigma}), model, progressbar=False)
    found = result.terms["effective_parameters"].to_dict()
    assert found == pytest.approx({"a": 1, "beta": 3, "sigma": 1}, rel=0.15)
    assert result.misfit["along"][0] == "v"


def test_bambi_gives_its_terms_and_all_columns_but_the_outcomes():
    bambi = pytest.importorskip("bambi")
    rng, site = np.random.default_rng(4), np.arange(N) % 10
    frame = pd.DataFrame({"u": X, "v": rng.normal(size=N), "unused": rng.normal(size=N)})
    frame = frame.assign(site=[f"s{k}" for k in site])
    frame["y"] = X + frame["unused"] + rng.normal(size=10)[site] + rng.normal(size=N)
    frame["exp_y"] = np.exp(frame["y"])
    design = np.column_stack([np.ones(N), frame[["u", "v"]], np.eye(10)[site]])
    beta, sigma = fits.normal_draws(design, frame["y"].to_numpy(), rng, [9, 9, 9, *[1] * 10])
    draws = {"Intercept": beta[:, 0], "u": beta[:, 1], "v": beta[:, 2], "sigma": sigma}
    draws |= {"1|site_offset": beta[:, 3:], "1|site": beta[:, 3:], "1|site_sigma": np.ones(1000)}
    dims = {name: ["site__factor_dim"] for name in ("1|site", "1|site_offset")}
    tree = fits.trace_from(
        draws, dims=dims, coords={"site__factor_dim": sorted(set(frame["site"]))}
    )
    result = bvd.diagnose(tree, bambi.Model("y ~ u + v + (1|site)", frame), progressbar=False)
    assert set(result.terms.index) == {"Intercept", "u", "v", "1|site", "sigma"}
    assert result.terms.loc[["u", "v"], "effective_parameters"].to_numpy() == pytest.approx(
        1, abs=0.15
    )
    assert result.covariates == ["u", "v", "unused", "site"]
    assert tuple(result.misfit.iloc[0, :2]) == ("mean", "unused")
