"""Calls whose parts do not belong together, and arguments that would go unused."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import trace_of
from sklearn.model_selection import LeaveOneOut

import pp_bvd as bvd


def fitted(y, sd=0.1):
    with pm.Model() as model:
        data = pm.Data("data", y)
        pm.Normal("y", pm.Flat("mu"), 1, observed=data, shape=data.shape)
    mu = np.random.default_rng(0).normal(np.mean(y), sd, (2, 200))
    return trace_of({"mu": mu}, observed_data={"y": y}), model


@pytest.fixture
def y():
    return np.random.default_rng(1).normal(size=30)


def test_rows_that_were_added_after_the_fit(y):
    trace, model = fitted(y)
    pm.set_data({"data": np.r_[y, 1, 2]}, model)
    with pytest.raises(ValueError, match="differs between the model and the trace"):
        bvd.decompose(trace, model, evaluate="loo")


def test_large_outcomes_that_differ_in_their_last_digits(y):
    (first, one), (second, other) = fitted(1e7 + y), fitted(1e7 + y[::-1])
    with pytest.raises(ValueError, match="differs between the model and the trace"):
        bvd.decompose(first, other)
    with pytest.raises(ValueError, match="different observations"):
        bvd.compare({"a": first, "b": second}, {"a": one, "b": other})


@pytest.mark.parametrize("rounded", [np.float32, np.vectorize(lambda x: float(f"{x:.6g}"))])
def test_outcomes_that_a_file_rounded(y, rounded):
    (trace, model), copy = fitted(y), fitted(rounded(y))[0]
    assert bvd.decompose(copy, model).error == pytest.approx(
        bvd.decompose(trace, model).error, 1e-5
    )


def test_a_pool_that_leaves_out_an_outlier(y):
    with pytest.warns(UserWarning, match=r"Pareto k is too high for .* = 30"):
        bvd.log_pool(*fitted(np.r_[y, 40]), evaluate="loo")


def test_a_file_can_be_written_again_after_a_call(y, tmp_path):
    (trace, model), path = fitted(y), tmp_path / "trace.nc"
    trace.to_netcdf(path, engine="h5netcdf")
    kept = [bvd.decompose(path, model), bvd.log_pool(path, model), bvd.diagnose(path, model)]
    kept.append(bvd.compare({"a": path}, model))
    trace.to_netcdf(path, engine="h5netcdf")
    np.testing.assert_allclose(kept[1].mean(), trace.posterior["mu"].mean())


def test_a_family_that_nothing_would_use(y):
    trace, model = fitted(y)
    with pytest.raises(ValueError, match="Every entry has a model"):
        bvd.compare({"a": trace}, model, family="StudentT")
    with pytest.raises(ValueError, match="from_predictions"):
        bvd.decompose(
            bvd.from_predictions([0.0], "Normal", mu=[[0], [1]], sigma=1), family="Laplace"
        )


def test_folds_that_test_other_rows(y):
    class Splitter:
        def __init__(self, start):
            self.start = start

        def split(self, *_):
            return [(np.arange(n), np.arange(3) + n + self.start) for n in (10, 20)]

    model = fitted(y)[1]
    refits = {k: bvd.refit(model, folds=Splitter(k)) for k in (0, 3)}
    with pytest.raises(ValueError, match="differ in their folds"):
        bvd.compare(refits, model)


@pytest.mark.parametrize("folds", [100_000, np.arange(100_000), LeaveOneOut()], ids=type)
def test_too_many_folds_are_refused_before_they_are_built(folds):
    with pytest.raises(MemoryError, match="fewer folds"):
        bvd.refit(fitted(np.zeros(100_000))[1], folds=folds)


def test_the_samplers_own_seed_counts(y):
    model, settings = fitted(y)[1], {"draws": 20, "tune": 100}
    first = bvd.refit(model, 2, fit="nuts", sample_kwargs=settings | {"random_seed": 4})
    second = bvd.refit(model, 2, fit="nuts", sample_kwargs=settings, random_seed=4)
    assert first.posterior.equals(second.posterior)
    with pytest.raises(ValueError, match="not both"):
        bvd.refit(model, fit="nuts", sample_kwargs={"seed": 1}, random_seed=2)
    with pytest.raises(ValueError, match="nutpie"):
        bvd.refit(model, fit="nuts", sample_kwargs={"nuts_sampler": "numpyro"})


def test_a_bambi_term_stands_for_its_scale(y):
    model = bambi.Model("y ~ (1|site)", pd.DataFrame({"y": y, "site": np.arange(30) % 6}))
    path = bvd.shrinkage_path(model, "1|site", values=[0.01, 1.0], random_seed=0)
    assert path.variables == ("1|site",)
    assert path.table["shrinkage"][0.01] > 0.95
    tight = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=0.01))
    found = bvd.compare_priors(model, {"tight": {"1|site": tight}}, random_seed=0)
    assert found.estimates["1|site_sigma"].item() == pytest.approx(0.008, rel=0.2)


@pytest.mark.parametrize(
    "dist",
    [
        lambda e: pm.Triangular.dist(-2, 2, e),
        lambda e: pm.StudentT.dist(4, sigma=2 - e),
        lambda e: pm.ZeroInflatedPoisson.dist(0.4 + e / 3, 2),
        lambda e: pm.Censored.dist(pm.Logistic.dist(0, 2 - e), None, 3),
    ],
)
def test_parameters_that_leave_their_range_on_new_rows(dist):
    with pm.Model() as model:
        x = pm.Data("x", np.linspace(0, 1, 5))
        model.register_rv(dist(pm.Flat("b") * x), "y", observed=pm.Data("seen", np.ones(5, int)))
    trace = trace_of({"b": np.array([[0.5, 1.2, 0.6]])})
    assert 0 < bvd.decompose(trace, model).variance < 1
    with pytest.raises(ValueError, match=r"= 1\b.*out of range"):
        bvd.decompose(trace, model, new_data={"x": [0.5, 2.0], "seen": [1, 1]})


def test_an_oversized_path_is_refused_before_any_fit(y):
    with pm.Model() as model:
        pm.Normal("y", np.ones((30, 1000)) @ pm.Normal("b", shape=1000), 1, observed=y)
    with pytest.raises(MemoryError, match="limits are 4 GiB"):
        bvd.shrinkage_path(model, "b", np.arange(1, 3001))


def test_endless_large_data_sets():
    import itertools

    y = np.zeros(10**6)
    with pytest.raises(ValueError, match="Say how many"):
        bvd.refit(fitted(y)[1], datasets=itertools.repeat({"data": y}))
