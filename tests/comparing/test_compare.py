import inspect

import arviz_stats
import numpy as np
import pymc as pm
import pytest
from helpers import trace_of, with_log_likelihood
from linear import data, linear

import pp_bvd as bvd

PARTS = ["loss", "from_bias_and_noise", "from_variance"]


def exact_fit(x, y, seed=0, n_draws=1000, rows=None):
    """A flat-prior regression with unit noise, and exact draws from its posterior."""
    coords = {"row": [f"r{k}" for k in (range(len(y)) if rows is None else rows)]}
    with pm.Model(coords=coords) as model:
        pm.Normal("y", x @ pm.Flat("beta", shape=x.shape[1]), 1, observed=y, dims="row")
    cov = np.linalg.inv(x.T @ x)
    beta = np.random.default_rng(seed).multivariate_normal(cov @ x.T @ y, cov, (2, n_draws))
    return model, with_log_likelihood(trace_of({"beta": beta}), model)


@pytest.fixture(scope="module")
def fits():
    x, y = data(100, 6, beta=[1, -0.5, 0, 0, 0, 0])
    return {f"{k} terms": exact_fit(x[:, :k], y - 0.5, k) for k in (1, 6, 2)}


def unrounded_compare(traces):
    rounds = "round_to" in inspect.signature(arviz_stats.compare).parameters
    return arviz_stats.compare(traces, **({"round_to": "none"} if rounds else {}))


def test_on_posteriors_it_is_arviz_compare(fits):
    traces = {name: trace for name, (_, trace) in fits.items()}
    table, theirs = bvd.compare(traces), unrounded_compare(traces)
    assert list(table.index) == list(theirs.index) and table["rank"].tolist() == [0, 1, 2]
    assert set(table) == {"rank"} | {part + end for part in PARTS for end in ("", "_diff", "_dse")}
    np.testing.assert_allclose(table["loss"], -theirs["elpd"].astype(float), rtol=1e-9)
    dse = theirs["dse"].astype(float)
    assert (table["loss_dse"][1:] > dse[1:]).all()
    np.testing.assert_allclose(table["loss_dse"], dse, rtol=0.02)
    # The fit's variance is the sandwich, with each residual corrected for its leverage.
    x, y = data(100, 6, beta=[1, -0.5, 0, 0, 0, 0])
    for name, variance in table["from_variance"].items():
        hat = x[:, : int(name[0])] @ np.linalg.pinv(x[:, : int(name[0])])
        residuals, leverage = (y - 0.5) - hat @ (y - 0.5), np.diag(hat)
        assert variance == pytest.approx(leverage / (1 - leverage) @ residuals**2 / 2, rel=0.12)
    with_models = bvd.compare(traces, {name: model for name, (model, _) in fits.items()})
    np.testing.assert_allclose(with_models, table, rtol=1e-5)


def test_rows_are_paired_by_label():
    x, y = data(50, 2)
    order = np.random.default_rng(0).permutation(50)
    first, second = exact_fit(x[:, :1], y)[1], exact_fit(x, y)[1]
    shuffled = exact_fit(x[order], y[order], rows=order)[1]
    expected = bvd.compare({"a": first, "b": second})
    np.testing.assert_allclose(bvd.compare({"a": first, "b": shuffled}), expected, rtol=1e-5)


def ridge_left_out(x, y, scale):
    """Each row's prediction by the mode of all others."""
    design = np.c_[np.ones(len(y)), x]
    penalty = np.diag([0] + [scale**-2] * x.shape[1])
    hat = design @ np.linalg.solve(design.T @ design + penalty, design.T)
    return y - (y - hat @ y) / (1 - np.diag(hat))


def test_resampled_refits_by_hand():
    x, y = data()
    scales = {"weak": 9, "strong": 0.1}
    models = {name: linear(x, y, scale=scale) for name, scale in scales.items()}
    refits = {name: bvd.refit(model, 20, random_seed=0) for name, model in models.items()}
    table = bvd.compare(refits, models)
    for name, scale in scales.items():
        expected = (np.square(y - ridge_left_out(x, y, scale)) + np.log(2 * np.pi)).sum() / 2
        assert table.loc[name, "loss"] == pytest.approx(expected)
    assert list(table.index) == ["weak", "strong"]
    strong = table.loc["strong"]
    assert strong["from_variance_diff"] < 0 < strong["from_bias_and_noise_diff"]


def test_the_seed_of_the_resamples_does_not_move_the_loss():
    model = linear(*data())
    first, other = (bvd.refit(model, 20, random_seed=seed) for seed in (0, 1))
    table = bvd.compare({"a": first, "b": other}, model)
    assert table["loss_diff"].max() == pytest.approx(0, abs=1e-6)


def test_paired_errors_cover():
    """The difference in held-out loss, against that which new rows would show."""
    covered = []
    for seed in range(100):
        x, y = data(150, 2, seed, beta=[1, 1])
        table = bvd.compare(
            {k: _bare(x[:, :k], y - 0.5, seed) for k in (1, 2)},
            family="Normal",
            params={"mu": "mu", "sigma": 1},
        )
        difference = table.loc[1, "loss"] - table.loc[2, "loss"]
        covered.append(abs(difference - (150 / 2)) < 1.96 * table["loss_dse"].max())
    assert 0.86 <= np.mean(covered) <= 1


def _bare(x, y, seed):
    cov = np.linalg.inv(x.T @ x)
    beta = np.random.default_rng(seed).multivariate_normal(cov @ x.T @ y, cov, (1, 300))
    return trace_of({"mu": beta @ x.T}, observed_data={"y": y})


def test_simulated_refits_are_scored_under_their_truth():
    x, truth = data()[0], {"a": 0.0, "beta": [1, -0.5, 0, 0]}
    models = {("scale", s): linear(x, np.zeros(60), scale=s) for s in (1, 0.01)}
    refits = {k: bvd.refit(m, 400, simulate_from=truth, random_seed=0) for k, m in models.items()}
    table = bvd.compare(refits, models, truth=truth)
    np.testing.assert_allclose(bvd.compare(refits, models), table)
    assert table.index[0] == "('scale', 1)"
    assert table["from_variance"].iloc[0] == pytest.approx(2.5, rel=0.1)
    assert table["bias"].iloc[1] == pytest.approx(np.var(x @ truth["beta"]) * 30, rel=0.03)


def test_folds_of_the_models_own_rows_are_held_out():
    x, y = data(80, 30, beta=np.zeros(30))
    models = {"wide": linear(x, y, scale=9), "tight": linear(x, y, scale=0.01)}
    refits = {name: bvd.refit(model, folds=np.arange(80) % 10) for name, model in models.items()}
    table, draws = bvd.compare(refits, models), refits["wide"].posterior.isel(chain=0)
    own = np.arange(80) % 10
    mu = draws["a"].values[own] + np.vecdot(draws["beta"].values[own], x)
    assert table.loc["wide", "loss"] == pytest.approx(
        (np.square(y - mu) + np.log(2 * np.pi)).sum() / 2
    )
    assert table.index[0] == "tight"


def test_offenders_are_named(fits):
    x, y = data(100, 6, beta=[1, -0.5, 0, 0, 0, 0])
    traces = {name: trace for name, (_, trace) in fits.items()}
    for name, other in {
        "fewer": exact_fit(x[:90], y[:90] - 0.5),
        "scaled": exact_fit(x, 2 * y),
    }.items():
        with pytest.raises(ValueError, match=f"different observations.*; '{name}': "):
            bvd.compare(traces | {name: other[1]})
    model = fits["2 terms"][0]
    refits = {kind: bvd.refit(model, 9, resample=kind) for kind in ("bootstrap", "halves")}
    with pytest.raises(ValueError, match=r"'draws': posterior draws; 'bootstrap': MAP.*'halves'"):
        bvd.compare({"draws": traces["2 terms"], **refits}, model)
    with pytest.raises(ValueError, match=r"In 'bootstrap'.*model"):
        bvd.compare(refits)
    with pytest.raises(TypeError, match="dict"):
        bvd.compare(list(traces.values()))
