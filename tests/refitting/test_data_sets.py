import arviz
import arviz_base
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import normal_variance
from linear import counts_of, data, grouped, in_bag, linear
from scipy import stats

import pp_bvd as bvd

X = np.linspace(-1, 1, 15)
SQUARES, OMEGA, NOISE = np.square(X).sum(), 2.0, 0.8


def lecture(penalty, x=X):
    with pm.Model() as model:
        w = pm.Normal("w", 0, NOISE / np.sqrt(penalty)) if penalty else pm.Flat("w")
        pm.Normal("y", w * pm.Data("x", x), NOISE, observed=pm.Data("target", np.zeros(len(x))))
    return model


@pytest.mark.parametrize("penalty", [0, 3])
def test_the_lectures_bias_and_variance(penalty):
    refits = bvd.refit(lecture(penalty), 8000, simulate_from={"w": OMEGA}, random_seed=0)
    row = bvd.decompose_parameters(refits, {"w": OMEGA}).loc["w"]
    variance, mean = (
        NOISE**2 * SQUARES / (penalty + SQUARES) ** 2,
        OMEGA * SQUARES / (penalty + SQUARES),
    )
    assert row["mean"] == pytest.approx(mean, abs=4 * np.sqrt(variance / 8000))
    assert row["variance"] == pytest.approx(variance, rel=4 * np.sqrt(2 / 8000))
    assert row["mse"] == pytest.approx(variance + (mean - OMEGA) ** 2, rel=0.05)
    result = bvd.decompose(refits, model=lecture(penalty), truth={"w": OMEGA})
    assert result.variance == pytest.approx(row["variance"] * SQUARES / (2 * NOISE**2))
    assert result.bias == pytest.approx(row["bias"] ** 2 * SQUARES / (2 * NOISE**2), abs=1e-9)


def test_random_predictors():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(8000, 15))
    datasets = ({"x": x, "target": rng.normal(OMEGA * x, NOISE)} for x in xs)
    row = bvd.decompose_parameters(bvd.refit(lecture(0), datasets=datasets), {"w": OMEGA}).loc["w"]
    # The mean of an inverse chi-square is 1 / (n - 2).
    assert row["variance"] == pytest.approx(NOISE**2 / 13, rel=0.06)
    assert abs(row["bias"]) < 0.01


def test_supplied_data_sets_may_differ_in_length_and_type():
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "target"]) for n in (5, 9, 5, 30)]
    expected = [each.x @ each.target / (each.x @ each.x) for each in frames]
    np.testing.assert_allclose(bvd.refit(lecture(0), datasets=frames).posterior["w"][0], expected)
    named = [{"x": each.x.tolist(), "y": each.target} for each in frames]
    np.testing.assert_allclose(bvd.refit(lecture(0), datasets=named).posterior["w"][0], expected)


def test_more_data_do_not_remove_the_bias_of_too_small_a_class():
    for n_rows in (20, 500):
        x = np.linspace(-1, 1, n_rows)
        with pm.Model() as truth:
            pm.Normal("y", x + 2 * x**2, 1)
        model = linear(x[:, None], np.zeros(n_rows), pm.Flat)
        refits = bvd.refit(model, 1000, simulate_from=truth, random_seed=0)
        result = bvd.decompose(refits, model=model, truth=truth)
        assert result.bias / n_rows == pytest.approx(np.var(2 * x**2) / 2, rel=0.01)
        assert result.variance == pytest.approx(1, rel=0.12)


def test_resamples_claim_no_bias():
    refits = bvd.refit(linear(*data()), 20, random_seed=0)
    table = bvd.decompose_parameters(refits)
    assert list(table.index) == ["a"] + [f"beta[{k}]" for k in range(4)]
    np.testing.assert_allclose(
        table["variance"][1:], refits.posterior["beta"].var(("chain", "draw"))
    )
    with pytest.warns(UserWarning, match="cannot show bias"):
        assert bvd.decompose_parameters(refits, {"a": 0})[["bias", "mse"]].isna().all(axis=None)


def test_out_of_bag_by_hand():
    x, y = data()
    model = linear(x, y, sigma=None)
    refits = bvd.refit(model, random_seed=0)
    result, draws = bvd.decompose(refits, model=model), refits.posterior.isel(chain=0)
    mu, sigma = draws["a"].values[:, None] + draws["beta"].values @ x.T, draws["sigma"].values
    for row, unseen in enumerate(counts_of(model, 200, 0).T == 0):
        own = result.pointwise.isel(y_dim_0=row)
        assert own["variance"] == pytest.approx(normal_variance(mu[unseen, row], sigma[unseen]))
        assert own["error"] == pytest.approx(
            -stats.norm.logpdf(y[row], mu[unseen, row], sigma[unseen]).mean()
        )
    assert (1 / result.pointwise["n_members"]).mean() < 0.03
    assert "out of bag" in repr(result)


def test_monte_carlo_error_is_the_spread_between_seeds():
    model = linear(*data(30, 2))
    results = [bvd.decompose(bvd.refit(model, 100, random_seed=k), model=model) for k in range(30)]
    for term in ("variance", "bias_plus_noise"):
        spread = np.std([getattr(each, term) for each in results], ddof=1)
        assert np.mean([each.mcse[term] for each in results]) == pytest.approx(spread, rel=0.35)


@pytest.mark.parametrize("resample", ["bootstrap", "halves"])
@pytest.mark.parametrize("n", [2, 3, 7])
def test_every_row_gets_members(resample, n):
    model = linear(*data(61, 1))
    counts = counts_of(model, n, 0, resample=resample)
    assert (counts == 0).any(0).all()
    assert (counts.sum(1) == 61).all() if resample == "bootstrap" else counts.max() == 1
    refits = bvd.refit(model, n, resample=resample, random_seed=0)
    np.testing.assert_array_equal(in_bag(refits), counts > 0)
    assert bvd.decompose(refits, model=model).n_observations == 61


@pytest.mark.parametrize("option", ["groups", "block_length"])
def test_clusters_stay_whole_and_set_the_standard_error(option):
    x, y = data(60, 1)
    model = linear(x, y + np.repeat(np.random.default_rng(1).normal(0, 2, 10), 6))
    value = {"groups": pd.Series(np.repeat(list("abcdefghij"), 6)), "block_length": 6}[option]
    refits = bvd.refit(model, 100, random_seed=0, **{option: value})
    assert not np.ptp(in_bag(refits).reshape(100, 10, 6) * 1, axis=2).any()
    result = bvd.decompose(refits, model=model)
    sums = result.pointwise["error"].values.reshape(10, 6).sum(1)
    assert result.se["error"] == pytest.approx(np.sqrt(10 * sums.var(ddof=1)))


def test_missing_outcomes_are_integrated_out():
    _, y = data(40, 1)
    y = np.where(np.arange(40) % 9 == 0, np.nan, np.exp(y).round())
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Poisson("y", pm.math.exp(pm.Flat("a")) * np.ones(40), observed=y)
    refits = bvd.refit(model, 30, random_seed=0)
    counts = counts_of(model, 30, 0) * ~np.isnan(y)
    np.testing.assert_allclose(
        np.exp(refits.posterior["a"][0]), counts @ np.nan_to_num(y) / counts.sum(1)
    )
    members = bvd.decompose(refits, model=model).pointwise["n_members"]
    np.testing.assert_array_equal(members, (counts_of(model, 30, 0) == 0).sum(0)[~np.isnan(y)])
    simulated = bvd.refit(model, 400, simulate_from={"a": 3.0}, random_seed=0)
    assert simulated.posterior["a"].var() == pytest.approx(1 / (35 * np.exp(3)), rel=0.25)


def test_outcomes_on_different_rows_are_each_held_out():
    y = np.random.default_rng(0).normal(size=19)
    with pm.Model() as model:
        pm.Normal("first", pm.Flat("a"), 1, observed=y[:12])
        pm.Normal("second", pm.Flat("b"), 1, observed=np.where(np.arange(7) == 2, 1000, y[12:]))
    refits = bvd.refit(model, 50, random_seed=0)
    result = bvd.decompose(refits, model=model, var_name="second")
    assert result.pointwise["n_members"][2] == (refits.posterior["b"] < 50).sum()


def test_the_model_is_unchanged_and_arviz_takes_the_refits(tmp_path):
    x, y = data()
    model = linear(x, y)
    before = repr(model.named_vars), model.compile_logp(mode="FAST_COMPILE")(model.initial_point())
    with model:
        refits = bvd.refit(n=40, random_seed=0)
        bvd.refit(datasets=[{"x": x[:9], "target": y[:9]}] * 2)
    assert before == (
        repr(model.named_vars),
        model.compile_logp(mode="FAST_COMPILE")(model.initial_point()),
    )
    assert len(arviz.summary(refits, kind="stats")) == 5
    refits.to_netcdf(tmp_path / "refits.nc")
    arviz_base.convert_to_datatree(refits).to_zarr(tmp_path / "refits.zarr")
    expected = bvd.decompose(refits, model=model).pointwise
    for stored in (arviz.from_netcdf(tmp_path / "refits.nc"), tmp_path / "refits.zarr"):
        xr.testing.assert_allclose(bvd.decompose(stored, model=model).pointwise, expected)
    pm.set_data({"x": x + 1}, model=model)
    with pytest.raises(ValueError, match="'x' differs"):
        bvd.decompose(refits, model=model)


def test_bambi():
    import bambi

    x, y = data(50, 2)
    frame = pd.DataFrame({"u": x[:, 0] + 10, "v": x[:, 1], "y": y, "site": np.arange(50) // 5})
    flat = bambi.Prior("Flat")
    model = bambi.Model("y ~ u + v", frame, priors={"common": flat, "Intercept": flat})
    refits = bvd.refit(model, 20, groups="site", random_seed=0)
    counts = counts_of(model, 20, 0, groups=frame["site"])[0]
    design = np.c_[np.ones(50), frame[["u", "v"]]].repeat(counts, 0)
    first = [refits.posterior[name].values[0, 0] for name in ("Intercept", "u", "v")]
    np.testing.assert_allclose(first, np.linalg.lstsq(design, y.repeat(counts))[0], 1e-6)
    assert bvd.decompose(refits, model=model, kind="squared").bias_plus_noise < 2 * 50
    assert not model.built


def test_a_model_with_named_dimensions():
    import pymc.dims as pmd

    x, y = data(30, 2)
    with pm.Model(coords={"row": range(30), "feature": ["u", "v"]}) as model:
        mean = (
            pmd.Data("x", x, dims=("row", "feature")) * pmd.Normal("beta", 0, 1, dims="feature")
        ).sum("feature")
        pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=pmd.as_xtensor(y, dims=("row",)))
    with pm.Model() as plain:
        pm.Normal("y", x @ pm.Normal("beta", shape=2), pm.HalfNormal("sigma"), observed=y)
    ours, theirs = (bvd.refit(each, 20, random_seed=0).posterior for each in (model, plain))
    np.testing.assert_allclose(ours["beta"], theirs["beta"], atol=1e-6)
    assert ours["beta"].dims[-1] == "feature"


def _with(extra):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        extra(mu)
    return model


ROWS = np.arange(6.0)


def _censored_in_a_potential(mu):
    pm.Normal("y", mu, observed=ROWS)
    pm.Potential("censored", 3 * pm.logcdf(pm.Normal.dist(mu), -1.0))


def _rows_in_a_potential(mu):
    pm.Normal("y", mu, observed=ROWS)
    pm.Potential("more", -((ROWS[:4] - mu) ** 2).sum())


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda mu: pm.Potential("all", -((ROWS - mu) ** 2).sum()), "no observed variable"),
        (_censored_in_a_potential, "'censored' may hold data"),
        (_rows_in_a_potential, r"prior_potentials=\['more'\]"),
        (
            lambda mu: pm.MvNormal("y", mu * np.ones(6), np.eye(6), observed=ROWS),
            "joint observation",
        ),
        (
            lambda mu: pm.Normal("y", mu * pm.Bernoulli("on", 0.5), observed=ROWS),
            "'on' is discrete",
        ),
        (lambda mu: pm.Normal("y", mu, observed=ROWS, total_size=60), "total_size"),
    ],
)
def test_what_cannot_be_resampled_is_refused(extra, message):
    with pytest.raises(ValueError, match=message):
        bvd.refit(_with(extra))


def test_a_joint_observation_can_be_simulated():
    model = _with(lambda mu: pm.MvNormal("y", mu * np.ones(6), np.eye(6), observed=ROWS))
    refits = bvd.refit(model, 2000, simulate_from={"mu": 1.0}, random_seed=0)
    assert refits.posterior["mu"].mean() == pytest.approx(6 / 7, abs=0.03)


def test_a_declared_potential_is_prior():
    model = _with(_rows_in_a_potential)
    refits = bvd.refit(model, 10, prior_potentials=["more"], random_seed=0)
    counts = counts_of(model, 10, 0, prior_potentials=["more"])
    np.testing.assert_allclose(refits.posterior["mu"][0], (counts @ ROWS + 12) / 15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 1}, "at least 2"),
        ({"n": 2.5}, "integer"),
        ({"fit": "advi"}, "'map', 'nuts'"),
        ({"groups": [0, 1]}, "each of 60 rows"),
        ({"groups": "county"}, "not among"),
        ({"groups": [1.0] * 59 + [np.nan]}, "missing"),
        ({"block_length": 60}, "at least 3 blocks"),
        ({"groups": range(60), "simulate_from": {"a": 0}}, "not both"),
        ({"simulate_from": {"a": 0}}, "needs a value for 'beta'"),
        ({"datasets": [{"z": [1]}] * 2}, "not 'z'"),
        ({"datasets": [{"target": np.ones(7)}] * 2}, "does not fit"),
        ({"datasets": [{"target": np.ones(60)}, {"x": np.ones((60, 4))}]}, "Only some"),
        ({"n": 10**9}, "limit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        bvd.refit(linear(*data()), **options)


def test_the_joint_mode_of_a_centred_hierarchy_is_refused():
    with (
        pytest.warns(UserWarning, match="learns a prior scale"),
        pytest.raises(ValueError, match="'tau'"),
    ):
        bvd.refit(grouped(centred=True, each=1)[0], fit="map")
