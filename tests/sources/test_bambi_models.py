"""Bambi models, against Bambi's own predictions."""

import numpy as np
import pandas as pd
import pytest
from helpers import normal_variance
from numpy.testing import assert_allclose
from scipy import special, stats

import pp_bvd as bvd

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.filterwarnings("ignore")


def table(n, seed):
    rng = np.random.default_rng(seed)
    x, levels = rng.normal(3, 1, n), ["low", "mid", "high"]
    columns = {
        "x": x,
        "z": rng.normal(-2, 1, n),
        "g": rng.permutation(np.resize(list("abcd"), n)),
        "f": rng.permutation(np.resize(["u", "v", "w"], n)),
        "y": rng.normal(x, 1),
        "t": rng.gamma(3, size=n),
        "count": rng.poisson(2, n),
        "other": rng.poisson(2, n) + 1,
        "trials": rng.integers(10, 15, n),
        "flag": np.resize([0, 1], n),
        "answer": np.resize(["yes", "no"], n),
        "level": pd.Categorical(np.resize(levels, n), levels, ordered=True),
        "status": np.resize(["none", "right", "none"], n),
    }
    return pd.DataFrame(columns, index=rng.permutation(n) + 100)


DATA, NEW = table(24, 0), table(7, 1)
# Bambi's defaults are NaN for a response with an infinite bound.
PRIORS = dict.fromkeys(("Intercept", "x"), bmb.Prior("Normal", mu=0, sigma=1))
PRIORS["sigma"] = bmb.Prior("HalfNormal", sigma=1)


def fit(model, monkeypatch, **kwargs):
    """``model.fit()``, with made-up draws of the graph's variables in place of a sampler's."""
    import pymc as pm
    from helpers import trace_of

    def sample(*_, **options):
        graph, rng = model.backend.model, np.random.default_rng(0)
        wanted = options.get("var_names") or [v.name for v in graph.unobserved_RVs]
        outputs = [v for v in graph.unobserved_value_vars if v.name in wanted]
        values = graph.compile_fn(
            outputs, inputs=graph.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        start = pm.initial_point.make_initial_point_fn(model=graph, return_transformed=True)(0)
        points = [
            values({k: v + rng.normal(0, 0.1, v.shape) for k, v in start.items()})
            for _ in range(30)
        ]
        draws = {v.name: np.array([[p[k] for p in points]]) for k, v in enumerate(outputs)}
        dims = {name: list(each) for name, each in graph.named_vars_to_dims.items()}
        coords = {name: list(each) for name, each in graph.coords.items()}
        observed = {rv.name: graph.rvs_to_values[rv].data for rv in graph.observed_RVs}
        return trace_of(draws, dims, coords, observed_data=observed)

    monkeypatch.setattr(pm, "sample", sample)
    return model.fit(inference_method="pymc", **kwargs)


def predicted(model, trace, frame):
    """Bambi's parameters of the response, as members by rows."""
    posterior = model.predict(trace, data=frame, inplace=False)["posterior"]
    arrays = {name: posterior[name].values[0] for name in posterior.data_vars}
    return {name: each[:, None] if each.ndim == 1 else each for name, each in arrays.items()}


def _classes(p, codes):
    return np.log(p[:, np.arange(len(codes)), codes]), -np.log(stats.gmean(p).sum(-1))


def _counts(members, y):
    logs = members.logpmf(np.arange(300)[:, None, None]).mean(1)
    return members.logpmf(y), -special.logsumexp(logs, 0)


def _normal(p, d):
    return stats.norm.logpdf(d["y"], p["mu"], p["sigma"]), normal_variance(p["mu"], p["sigma"])


def _ordered(p, d):
    return _classes(p["p"], d["level"].cat.codes)


def _censored(p, d):
    rate, cut = 1 / p["mu"], (d["status"] == "right").values
    t, mean = d["t"].values, rate.mean(0)
    tail = np.exp(-mean * t) * cut
    return np.log(rate) * ~cut - rate * t, -np.log(stats.gmean(rate) / mean * (1 - tail) + tail)


def _truncated(p, d):
    return stats.truncnorm.logpdf(d["t"], -p["mu"] / p["sigma"], np.inf, p["mu"], p["sigma"]), None


def _multinomial(p, d):
    y = d[["count", "other"]].values
    variance = -y.sum(1) * np.log(stats.gmean(p["p"]).sum(-1))
    return stats.binom.logpmf(y[:, 0], y.sum(1), p["p"][..., 0]), variance


# A formula, the model's options, and from Bambi's predictions the log-likelihood and the variance.
CASES = {
    "plain": ("y ~ x + f + x:z", {}, _normal),
    "intercept only": ("y ~ 1", {}, _normal),
    "not centred": ("y ~ scale(x)", {"center_predictors": False}, _normal),
    "group effects": ("y ~ x + (x | g) + (0 + f | g)", {}, _normal),
    "splines": ("y ~ bs(x, df=4) + poly(z, 2)", {}, _normal),
    "scaled outcome": (
        "scale(y) ~ x",
        {},
        lambda p, d: _normal(p, {"y": (d["y"] - DATA["y"].mean()) / DATA["y"].std(ddof=0)}),
    ),
    "distributional": (("y ~ x", "sigma ~ z + (1 | g)"), {}, _normal),
    "transformed": ("log(t) ~ x", {}, lambda p, d: _normal(p, {"y": np.log(d["t"])})),
    "bernoulli": (
        "flag ~ x",
        {"family": "bernoulli"},
        lambda p, d: _counts(stats.bernoulli(p["p"]), d["flag"]),
    ),
    "two labels": (
        "answer ~ x",
        {"family": "bernoulli"},
        lambda p, d: _counts(stats.bernoulli(p["p"]), d["answer"] == "no"),
    ),
    "labels": (
        "answer['no'] ~ x",
        {"family": "bernoulli", "link": "probit"},
        lambda p, d: _counts(stats.bernoulli(p["p"]), d["answer"] == "no"),
    ),
    "binomial": (
        "p(count, trials) ~ x",
        {"family": "binomial"},
        lambda p, d: _counts(stats.binom(d["trials"], p["p"]), d["count"]),
    ),
    "offset": (
        "count ~ x + offset(log(t))",
        {"family": "negativebinomial"},
        lambda p, d: _counts(
            stats.nbinom(p["alpha"], p["alpha"] / (p["alpha"] + p["mu"])), d["count"]
        ),
    ),
    "gamma": (
        "t ~ x",
        {"family": "gamma", "link": "log"},
        lambda p, d: (stats.gamma.logpdf(d["t"], p["alpha"], 0, p["mu"] / p["alpha"]), None),
    ),
    "fixed parameter": (
        "y ~ x",
        {"family": "t", "priors": {"nu": 4}},
        lambda p, d: (stats.t.logpdf(d["y"], 4, p["mu"], p["sigma"]), None),
    ),
    "categorical": ("level ~ x + f + (1 | g)", {"family": "categorical"}, _ordered),
    "cumulative": ("level ~ x", {"family": "cumulative"}, _ordered),
    "stopping ratio": ("level ~ x", {"family": "sratio"}, _ordered),
    "multinomial": ("c(count, other) ~ x", {"family": "multinomial"}, _multinomial),
    "censored": ("censored(t, status) ~ x", {"family": "exponential"}, _censored),
    "truncated": ("truncated(t, 0) ~ x", {"priors": PRIORS}, _truncated),
    "constrained": ("constrained(t, 0) ~ x", {"priors": PRIORS}, _truncated),
}


@pytest.mark.parametrize("case", CASES)
def test_training_rows_and_new_ones(case, monkeypatch):
    formula, options, expect = CASES[case]
    model = bmb.Model(bmb.Formula(*np.atleast_1d(formula).tolist()), DATA, **options)
    trace = fit(model, monkeypatch)
    before = trace["posterior"].copy(deep=True)
    for frame, new_data in ((DATA, None), (NEW, NEW), (NEW, NEW[:1])):
        logp, variance = expect(predicted(model, trace, frame), frame)
        rows = slice(None if new_data is None else len(new_data))
        found = bvd.decompose(trace, model=model, new_data=new_data).pointwise
        assert_allclose(found["error"], -logp.mean(0)[rows], rtol=1e-6)
        if variance is not None:
            assert_allclose(found["variance"], variance[rows], rtol=1e-5)
    assert trace["posterior"].identical(before)


@pytest.mark.parametrize("case", ["plain", "labels", "binomial", "cumulative", "truncated"])
def test_new_rows_without_outcomes(case, monkeypatch):
    formula, options, _ = CASES[case]
    model = bmb.Model(formula, DATA, **options)
    trace = fit(model, monkeypatch)
    bare = NEW.drop(columns=["y", "answer", "count", "level", "t"])
    found, full = (bvd.decompose(trace, model=model, new_data=each) for each in (bare, NEW))
    assert found.error is None
    assert list(found.pointwise["__obs__"]) == list(NEW.index)
    assert_allclose(found.pointwise["variance"], full.pointwise["variance"])


@pytest.mark.parametrize("options", [{}, {"omit_offsets": False, "include_response_params": True}])
def test_bambis_log_likelihood_aliases_and_a_model_that_is_not_built(options, monkeypatch):
    def make():
        model = bmb.Model("y ~ x + (1 | g)", DATA)
        model.set_alias({"Intercept": "a", "x": "slope", "sigma": "s"})
        return model

    model, fresh = make(), make()
    trace = fit(model, monkeypatch, **options)
    model.compute_log_likelihood(trace)
    expected = -trace["log_likelihood"]["y"].mean(["chain", "draw"])
    for each in (model, fresh):
        assert_allclose(bvd.decompose(trace, model=each).pointwise["error"], expected)
        again = bvd.decompose(trace, model=each, new_data=DATA)
        assert_allclose(again.pointwise["error"], expected)
    assert not fresh.built


def test_a_trace_that_predict_has_filled_with_other_rows(monkeypatch):
    model = bmb.Model("y ~ x + (1 | g)", DATA)
    trace = fit(model, monkeypatch)
    expected = _normal(predicted(model, trace, DATA), DATA)[1]
    model.predict(trace, data=NEW)
    assert_allclose(bvd.decompose(trace, model=model).pointwise["variance"], expected)


def test_thinned_and_stacked_draws_and_missing_outcomes_on_new_rows(monkeypatch):
    model = bmb.Model("y ~ x + (1 | g)", DATA)
    trace = fit(model, monkeypatch)
    p = predicted(model, trace, NEW)
    posterior = trace["posterior"]
    posterior = posterior.to_dataset() if hasattr(posterior, "to_dataset") else posterior
    thinned = posterior.isel(draw=slice(None, None, 3))
    frame = NEW.assign(y=NEW["y"].where(NEW.index != NEW.index[0]))
    for draws in (thinned, thinned.stack(sample=["chain", "draw"]), thinned.isel(chain=0)):
        found = bvd.decompose(draws, model=model, new_data=frame).pointwise["variance"]
        assert_allclose(found, normal_variance(p["mu"][::3], p["sigma"][::3])[1:])


def test_bad_frames_name_the_cause(monkeypatch):
    model = bmb.Model("answer ~ x + f + (1 | g)", DATA, family="bernoulli")
    trace = fit(model, monkeypatch)
    for frame, message in (
        (NEW.drop(columns="x"), "lacks 'x'"),
        (NEW.assign(answer="maybe"), "never seen answer = 'maybe'"),
        (NEW.assign(f="q"), "q.* not present in the original data"),
        (NEW.assign(x=np.nan), "'x' is missing"),
    ):
        with pytest.raises(ValueError, match=message):
            bvd.decompose(trace, model=model, new_data=frame)
    with pytest.raises(ValueError, match="Bambi model itself"):
        bvd.decompose(trace, model=model.backend.model)


def test_a_new_group_is_less_sure_than_a_known_one(monkeypatch):
    model = bmb.Model("y ~ (1 | g)", DATA)
    trace = fit(model, monkeypatch)
    effects = trace["posterior"]["1|g"]
    effects += 10 * np.arange(4)
    result = bvd.decompose(trace, model=model, new_data=pd.DataFrame({"g": ["a", "q"]}))
    known, new = result.pointwise["variance"].values
    assert new > 10 * known
    assert "g = 'q'" in result.notes[-1]


def test_training_rows_that_bambi_dropped(monkeypatch):
    data = DATA.assign(x=DATA["x"].where(np.arange(24) != 0))
    model = bmb.Model("answer ~ x", data, family="bernoulli", dropna=True)
    trace = fit(model, monkeypatch)
    for frame, new_data in ((DATA[1:], None), (NEW, NEW)):
        logp = stats.bernoulli.logpmf(frame["answer"] == "no", predicted(model, trace, frame)["p"])
        found = bvd.decompose(trace, model=model, new_data=new_data).pointwise
        assert_allclose(found["error"], -logp.mean(0))


def test_a_real_fit_with_default_settings():
    model = bmb.Model("y ~ x + (1 | g)", DATA)
    trace = model.fit(150, 150, chains=1, random_seed=0, progressbar=False)
    expected = _normal(predicted(model, trace, DATA), DATA)[1]
    assert_allclose(bvd.decompose(trace, model=model).pointwise["variance"], expected)
    model.compute_log_likelihood(trace)
    assert_allclose(bvd.decompose(trace).pointwise["variance"], expected, rtol=1e-6)
