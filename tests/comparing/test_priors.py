import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from linear import counts_of, data, grouped, linear, logistic
from sklearn.linear_model import Lasso, Ridge

import pp_bvd as bvd
from pp_bvd.refitting.runs import Job


def test_the_lectures_path():
    x, omega = np.linspace(-1, 1, 15), 0.7
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w") * x, 1, observed=np.zeros(15))
    squares, best = x @ x, 1 / omega**2
    penalties = np.r_[0, best * 2.0 ** np.arange(-3, 5)]
    path = bvd.shrinkage_path(
        model, "w", penalties, 20_000, simulate_from={"w": omega}, random_seed=0
    )
    bias, variance = (
        -omega * penalties / (penalties + squares),
        squares / (penalties + squares) ** 2,
    )
    np.testing.assert_allclose(path.coefficients["bias"], bias, atol=0.01)
    np.testing.assert_allclose(path.coefficients["variance"], variance, rtol=0.03)
    np.testing.assert_allclose(path.table["bias"], bias**2 * squares / 2, atol=0.01)
    np.testing.assert_allclose(path.table["from_variance"], variance * squares / 2, rtol=0.03)
    np.testing.assert_allclose(path.table["noise"], 7.5 * np.log(2 * np.pi * np.e))
    assert path.best == pytest.approx(best)
    # The model's own outcomes are stand-ins here, and must not set the range.
    found = bvd.shrinkage_path(model, "w", n=50, simulate_from={"w": omega}, random_seed=0)
    assert found.table.index[1] < 0.05 * squares and found.table.index[-1] > 20 * squares


def test_without_a_truth_the_parts_track_the_true_curves():
    penalties, rng = [0, 8, 32, 128], np.random.default_rng(0)
    beta, tables, fitted = rng.normal(0, 0.3, 8), [], []
    for seed in range(2000):
        x, y = data(67, 8, seed, beta)
        design = np.c_[np.ones(67), x]
        fitted.append(
            [
                np.linalg.solve(design.T @ design + np.diag([0] + [p] * 8), design.T @ y)
                for p in penalties
            ]
        )
        if seed < 40:
            tables.append(
                bvd.shrinkage_path(linear(x, y), "beta", penalties, 100, random_seed=seed).table
            )
    table = sum(tables) / 40 * 2 / 67
    variance = np.var(fitted, 0).sum(1)
    rest = 1 + np.log(2 * np.pi) + np.square(np.mean(fitted, 0) - np.r_[0.5, beta]).sum(1)
    np.testing.assert_allclose(table["from_variance"], variance, rtol=0.2)
    np.testing.assert_allclose(table["from_bias_and_noise"], rest, atol=0.08)
    np.testing.assert_allclose(np.diff(table["loss"]), np.diff(rest + variance), atol=0.03)


@pytest.mark.parametrize("prior", [pm.Normal, pm.Laplace])
@pytest.mark.parametrize("shape", [(60, 6), (25, 50)])
def test_paths_match_scikit_learn(prior, shape):
    x, y = data(*shape)
    model = linear(x, y, prior)
    path = bvd.shrinkage_path(model, "beta", n=10, random_seed=0)
    counts = counts_of(model, 10, 0)
    for strength in [each for each in path.table.index if each > 0.05][::2]:
        lasso = Lasso(strength / len(y), tol=1e-14, max_iter=10**6)
        estimator = Ridge(strength) if prior is pm.Normal else lasso
        expected = estimator.fit(x, y).coef_.copy()
        ours = path.estimates["beta"].sel(prior=strength)
        np.testing.assert_allclose(ours, expected, atol=1e-5)
        np.testing.assert_array_equal(ours == 0, expected == 0)
        refits = np.array([estimator.fit(x.repeat(c, 0), y.repeat(c)).coef_.copy() for c in counts])
        rows = path.coefficients.loc[strength].query("variable == 'beta'")
        np.testing.assert_allclose(rows["sd"], refits.std(0), atol=1e-5)
        np.testing.assert_allclose(rows["zero_share"], (refits == 0).mean(0))
    assert path.table["shrinkage"].iloc[1] < 0.03 and path.table["shrinkage"].iloc[-1] > 0.97
    assert (path.table.index[0] == 0) == (shape[0] > shape[1])
    assert ("The path starts at" in repr(path)) == (shape[0] < shape[1])


def test_on_an_orthogonal_design_the_lasso_is_soft_thresholding():
    x, y = data(40, 5)
    x = np.linalg.qr(x - x.mean(0))[0]
    path = bvd.shrinkage_path(linear(x, y, pm.Laplace), ["beta"], [2, 0, 0.5], 5, random_seed=0)
    expected = np.sign(x.T @ y) * np.maximum(np.abs(x.T @ y) - np.array([[0], [0.5], [2]]), 0)
    np.testing.assert_allclose(path.estimates["beta"], expected, atol=1e-7)
    np.testing.assert_allclose(path.estimates["a"], y.mean())
    shrinkage = path.coefficients.loc[2.0].query("variable == 'beta'")["shrinkage"]
    np.testing.assert_allclose(shrinkage, 1 - expected[2] / expected[0], atol=1e-6)


def test_the_default_range_outlasts_a_huge_mle():
    x, y = data(80, 6)
    x[:, 5] = x[:, 4] + 1e-4 * x[:, 5]
    path = bvd.shrinkage_path(linear(x, y), "beta", n=50, random_seed=0)
    ends = path.estimates["beta"].values[[1, -1]]
    np.testing.assert_allclose(ends[0], path.estimates["beta"].values[0], rtol=0.03, atol=0.01)
    assert abs(ends[1, 0]) < 0.03


def test_a_path_without_an_mle_starts_above_zero():
    x, _ = data()
    with pytest.warns(UserWarning, match="starts at 0.1, above 0"):
        path = bvd.shrinkage_path(logistic(x, x[:, 0] > 0), "beta", [0, 0.1, 1], 20, random_seed=0)
    assert path.table.index.tolist() == [0.1, 1]


@pytest.mark.parametrize(
    ("beta", "winner"), [(np.full(30, 0.25), "ridge"), (np.r_[3, -3, np.zeros(28)], "lasso")]
)
def test_which_prior_wins_depends_on_the_effects(beta, winner):
    x, y = data(70, 30, beta=beta)
    paths = {"ridge": pm.Normal, "lasso": pm.Laplace}
    losses = {
        name: bvd.shrinkage_path(linear(x, y, prior), "beta", n=100, random_seed=0)
        .table["loss"]
        .min()
        for name, prior in paths.items()
    }
    assert min(losses, key=losses.get) == winner


@pytest.fixture(scope="module")
def comparison():
    candidates = {
        "flat": {"beta": pm.Flat.dist()},
        "own": {},
        "<b>lasso</b>": {"beta": pm.Laplace.dist(0, np.array([1, 1, 0.05, 0.05]))},
        "t": {"beta": pm.StudentT.dist(3, sigma=0.3), "sigma": pm.HalfFlat.dist()},
        "tight": {"beta": pm.Normal.dist(0, 0.05)},
    }
    return bvd.compare_priors(linear(*data(), sigma=None), candidates, 60, random_seed=0)


def test_a_swapped_prior_equals_the_model_written_with_it(comparison):
    x, y = data()
    models = {
        "flat": linear(x, y, pm.Flat, sigma=None),
        "own": linear(x, y, sigma=None),
        "<b>lasso</b>": linear(x, y, pm.Laplace, [1, 1, 0.05, 0.05], None),
        "tight": linear(x, y, scale=0.05, sigma=None),
    }
    refits = {name: bvd.refit(model, 60, random_seed=0) for name, model in models.items()}
    expected = bvd.compare(refits, models).drop(columns="rank")
    np.testing.assert_allclose(
        comparison.table.loc[expected.index, expected.columns], expected, 1e-4, 1e-6
    )
    assert (comparison.best, comparison.least_penalised) == ("<b>lasso</b>", "flat")
    assert comparison.estimates["prior"].values.tolist() == [
        "flat",
        "own",
        "<b>lasso</b>",
        "t",
        "tight",
    ]


def test_it_prints_shrinkage_beside_the_loss(comparison):
    line = next(each for each in repr(comparison).splitlines() if each.startswith("tight"))
    assert f"{comparison.table.loc['tight', 'loss']:.2f}" in line
    assert f"{comparison.table.loc['tight', 'shrinkage']:.0%}" in line
    assert "<b>" not in comparison._repr_html_() and "&lt;b&gt;lasso" in comparison._repr_html_()


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.table, second.table)
    pd.testing.assert_frame_equal(first.coefficients, second.coefficients)
    xr.testing.assert_equal(first.estimates, second.estimates)
    assert repr(first) == repr(second)


def test_saving(comparison, tmp_path):
    path = bvd.shrinkage_path(linear(*data()), "beta", [0, 1], 9, simulate_from={"a": 0, "beta": 1})
    for k, each in enumerate([comparison, path]):
        each.to_datatree().to_netcdf(tmp_path / f"{k}.nc")
        each.to_datatree().to_zarr(tmp_path / f"{k}.zarr")
        for stored in (
            each.to_datatree(),
            xr.open_datatree(tmp_path / f"{k}.nc"),
            tmp_path / f"{k}.zarr",
        ):
            assert_same(bvd.PriorComparison.from_datatree(stored), each)


def test_hypothesis_classes():
    x = np.linspace(-1, 1, 50)
    with pm.Model() as truth:
        pm.Normal("y", x + 3 * x**2, 1)
    y = np.random.default_rng(0).normal(x + 3 * x**2)
    models = {k: linear(np.vander(x, k + 1, True)[:, 1:], y, pm.Flat) for k in (1, 2, 6)}
    known = bvd.compare_priors(models, n=1500, simulate_from=truth, random_seed=0)
    np.testing.assert_allclose(known.table["from_variance"][[1, 2, 6]], [1, 1.5, 3.5], rtol=0.08)
    assert known.best == 2 and known.table.loc[6, "bias"] < 0.02 < 10 < known.table.loc[1, "bias"]
    found = bvd.compare_priors(models[1], models, random_seed=0)
    assert (found.best_within_se, found.least_penalised) == (2, 6)
    assert found.estimates["beta"].count("beta_dim_0").values.tolist() == [1, 2, 6]


def test_one_hierarchical_candidate_gives_all_nuts():
    x, y = data(40, 4)
    with pm.Model() as learned:
        beta = pm.Deterministic("beta", pm.Normal("z", shape=4) * pm.HalfNormal("tau"))
        pm.Normal("y", pm.Flat("a") + x @ beta, 1, observed=y)
    candidates = {"learned": learned, "tight": {"beta": pm.Normal.dist(0, 0.1)}}
    result = bvd.compare_priors(linear(x, y), candidates, 12, random_seed=0)
    assert "posterior draws" in result.ensemble and result.best == "learned"
    ridge = Ridge(100).fit(x, y).coef_
    np.testing.assert_allclose(result.estimates["beta"].sel(prior="tight"), ridge, atol=0.02)
    assert result.table.loc["tight", "shrinkage"] > 0.5


def test_a_path_of_posteriors():
    x, y = data(40, 2)
    path = bvd.shrinkage_path(linear(x, y), "beta", n=4, fit="nuts", random_seed=0)
    expected = [Ridge(each).fit(x, y).coef_ for each in path.table.index]
    np.testing.assert_allclose(path.estimates["beta"], expected, atol=0.04)
    assert path.table["shrinkage"].iloc[-1] > 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: bvd.shrinkage_path(m, "betta"), "Did you mean 'beta'"),
        (lambda m: bvd.shrinkage_path(m, "beta", [1, -1]), "negative"),
        (lambda m: bvd.shrinkage_path(m, "a"), "flat at every strength"),
        (lambda m: bvd.shrinkage_path(grouped()[0], "z", [1, 2]), "learned.*values"),
        (lambda m: bvd.shrinkage_path(grouped(True)[0], "effect", [1]), "learned.*values"),
        (lambda m: bvd.shrinkage_path(m, "beta", seed=1), "'seed' is not an option"),
        (lambda m: bvd.compare_priors(m, {"p": {"Beta": pm.Flat.dist()}}), "In 'p'.*Did you mean"),
        (lambda m: bvd.compare_priors(m, {"p": {"beta": pm.Normal.dist(np.ones(3))}}), "shape"),
        (lambda m: bvd.compare_priors(m, {"p": {"beta": pm.HalfNormal.dist()}}), "support"),
        (lambda m: bvd.compare_priors(m, {"p": {"beta": pm.Uniform.dist(-9, 9)}}), "support"),
        (lambda m: bvd.compare_priors(m, {"p": {"beta": pm.Poisson.dist(1)}}), "integers"),
        (lambda m: bvd.compare_priors(m, {"p": {"sigma": pm.Flat.dist()}}), "HalfFlat"),
        (lambda m: bvd.compare_priors(m, {"p": {"beta": 1.0}}), r"\.dist\(\)"),
        (lambda m: bvd.compare_priors(m, {"p": pm.Flat.dist()}), "which variable"),
        (
            lambda m: bvd.compare_priors(
                m, {"p": {"beta": pm.Normal.dist(0, pm.HalfNormal.dist())}}
            ),
            "whole model",
        ),
        (lambda m: bvd.compare_priors(m, {"p": {}, "q": linear(*data(seed=1))}), "'q' and 'p'"),
    ],
)
def test_mistakes_are_caught_before_any_fitting(call, message, monkeypatch):
    monkeypatch.delattr(Job, "run")
    with pytest.raises((ValueError, TypeError), match=message):
        call(linear(*data(), sigma=None))


@pytest.mark.parametrize("centred", [True, False])
def test_a_learned_scale_is_held_at_each_value(centred):
    model, group, y = grouped(centred)
    path = bvd.shrinkage_path(model, "tau", values=[0.05, 0.8, 20], n=10, random_seed=0)
    sums = np.bincount(group, y)
    for tau in path.table.index:
        np.testing.assert_allclose(
            path.estimates["effect"].sel(prior=tau), sums / (6 + tau**-2), 1e-4
        )
        others = (sums[group] - y) / (5 + tau**-2)
        expected = (np.square(y - others) + np.log(2 * np.pi)).sum() / 2
        assert path.table.loc[tau, "loss"] == pytest.approx(expected, 1e-5)
    assert path.best == 0.8 and "edge" not in repr(path)
    found = bvd.shrinkage_path(model, "effect" if centred else "z", n=10, random_seed=0)
    assert 0.3 < found.best < 2 and found.table["shrinkage"].max() > 0.9


def test_a_best_value_at_the_edge_is_pointed_out():
    path = bvd.shrinkage_path(linear(*data()), "beta", [100, 1000], 5, random_seed=0)
    assert path.best == 100 and "edge of the grid" in repr(path)


def test_mixtures_of_different_size_have_no_shrinkage():
    y, models = np.random.default_rng(0).normal(np.repeat([-2, 2], 60)), {}
    for k in (2, 3):
        with pm.Model() as models[k]:
            means = pm.Normal("mu", np.linspace(-2, 2, k), 3)
            pm.NormalMixture("y", np.ones(k) / k, means, sigma=1, observed=y)
    result = bvd.compare_priors(models, n=20, random_seed=0)
    assert result.best == 2 and result.table["shrinkage"].isna().sum() == 1
    assert "out of bag" not in repr(result)


def test_several_outcomes_add_up():
    x, y = data(40, 2)
    with pm.Model(coords={"row": range(40)}) as model:
        mean = x @ pm.Normal("b", shape=2)
        pm.Normal("y", mean, 1, observed=y, dims="row")
        pm.Bernoulli("z", logit_p=mean, observed=y > 0, dims="row")
    first, second, both = (
        bvd.shrinkage_path(model, "b", [1, 10], 5, var_name=name).table[["loss", "from_variance"]]
        for name in ("y", "z", ["y", "z"])
    )
    np.testing.assert_allclose(both, first + second)
