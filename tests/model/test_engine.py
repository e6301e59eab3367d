"""What the engine promises of any model: checks, modes, sparsity, dims and no changed state."""

import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
import scipy.sparse
from helpers import normal_variance, trace_of
from pytensor import scalar
from threadpoolctl import threadpool_info, threadpool_limits

import pp_bvd as bvd
from pp_bvd.graphs import numpy_ops

RNG = np.random.default_rng(0)
X, Y, B = RNG.normal(size=(40, 2)), RNG.normal(size=40), RNG.normal(0, 0.2, (1, 30, 2))
TRACE = trace_of({"b": B})


def model_of(family=pm.Normal, link=lambda x: x, **keywords):
    with pm.Model() as model:
        family("y", mu=link(X @ pm.Normal("b", shape=2)), sigma=1.0, observed=Y, **keywords)
    return model


@pytest.mark.parametrize(
    "call", [lambda m: bvd.decompose(TRACE, model=m), lambda m: bvd.refit(m, 8)]
)
@pytest.mark.parametrize(
    "model", [model_of(link=pt.softplus), model_of(pm.StudentT, pt.softplus, nu=4)]
)
def test_a_wrong_rewrite_is_caught(model, call, monkeypatch):
    monkeypatch.setitem(numpy_ops._KERNELS, scalar.Softplus, lambda x: np.maximum(x, 0))
    with pytest.raises(RuntimeError, match="fault in pp_bvd"):
        call(model)


def test_small_jobs_compile_nothing(monkeypatch):
    monkeypatch.setattr(pytensor, "function", None)
    model = model_of(pm.StudentT, nu=4)
    assert bvd.decompose(bvd.refit(model, 20, random_seed=0), model=model).variance > 0


@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_a_mode_is_passed_through(mode):
    pytest.importorskip(mode.lower())
    model, options = model_of(pm.StudentT, nu=4), {"compile_kwargs": {"mode": mode}}
    expected = bvd.decompose(TRACE, model=model).pointwise["variance"]
    np.testing.assert_allclose(
        bvd.decompose(TRACE, model=model, **options).pointwise["variance"], expected, 1e-6
    )
    refits = [bvd.refit(model, 4, random_seed=0, **given).posterior["b"] for given in ({}, options)]
    np.testing.assert_allclose(*refits, atol=1e-6)


def test_an_unknown_mode_is_not_ignored():
    with pytest.raises(ValueError, match="FASTEST"):
        bvd.decompose(TRACE, model=model_of(), compile_kwargs={"mode": "FASTEST"})


def test_a_sparse_design_stays_sparse():
    n_rows, n_columns, rng = 100_000, 10_000, np.random.default_rng(0)
    columns, b = rng.integers(n_columns, size=n_rows), rng.normal(size=(1, 8, n_columns))
    design = scipy.sparse.csr_matrix((np.full(n_rows, 2.0), (np.arange(n_rows), columns)))
    with pm.Model() as model:
        mean = ps.structured_dot(
            ps.as_sparse_variable(design), pm.Normal("b", shape=n_columns)[:, None]
        )
        pm.Normal("y", mean[:, 0], 1, observed=np.zeros(n_rows))
    tracemalloc.start()
    result = bvd.decompose(trace_of({"b": b}), model=model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.variance == pytest.approx(normal_variance(2 * b[0][:, columns], 1.0).sum())
    assert peak < 200e6


def test_a_sum_of_hundreds_of_terms():
    x, b = RNG.normal(size=(40, 400)), RNG.normal(0, 0.1, (1, 9, 400))
    with pm.Model() as model:
        slopes = pm.Normal("b", shape=400)
        pm.Normal("y", sum(slopes[k] * x[:, k] for k in range(400)), 1, observed=Y)
    result = bvd.decompose(trace_of({"b": b}), model=model)
    np.testing.assert_allclose(result.pointwise["variance"], normal_variance(b[0] @ x.T, 1.0))


def test_a_minibatch_model_is_refit_on_all_rows():
    with pm.Model() as model:
        x, y = pm.Minibatch(X, Y, batch_size=5)
        pm.Normal("y", x @ pm.Normal("b", shape=2), 1, observed=y, total_size=40)
    ours, plain = (bvd.refit(each, 20, random_seed=0) for each in (model, model_of()))
    np.testing.assert_allclose(ours.posterior["b"], plain.posterior["b"], atol=1e-6)
    assert bvd.decompose(ours, model=model).error == pytest.approx(
        bvd.decompose(plain, model=model_of()).error
    )


def with_dims():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"row": range(40), "v": ["p", "q"]}) as model:
        x, y = dims.Data("x", X, dims=("row", "v")), dims.Data("target", Y, dims=("row",))
        dims.Normal("y", x.dot(dims.Normal("b", 0, 1, dims=("v",))), 1.0, observed=y, dims=("row",))
    return model


def with_tensors():
    with pm.Model(coords={"row": range(40), "v": ["p", "q"]}) as model:
        x, y = pm.Data("x", X, dims=("row", "v")), pm.Data("target", Y, dims="row")
        pm.Normal(
            "y", x @ pm.Normal("b", 0, 1, dims="v"), 1.0, observed=y, dims="row", shape=y.shape
        )
    return model


LABELLED = trace_of({"b": B}, {"b": ["v"]}, {"v": ["p", "q"]})
TRUTH, SEEDED = {"b": [0.5, -1.0]}, {"random_seed": 0}
CALLS = {
    "decompose": lambda m: bvd.decompose(LABELLED, model=m).variance,
    "new rows": lambda m: (
        bvd.decompose(LABELLED, model=m, new_data={"x": X[:3], "target": Y[:3]}).error
    ),
    "truth": lambda m: bvd.decompose(LABELLED, model=m, truth=TRUTH).bias,
    "log_pool": lambda m: bvd.log_pool(LABELLED, model=m).mean().values,
    "compare": lambda m: bvd.compare({"m": LABELLED}, m)["from_variance"].values,
    "refit": lambda m: bvd.refit(m, 9, **SEEDED).posterior["b"].values,
    "simulated": lambda m: bvd.refit(m, 9, simulate_from=TRUTH, **SEEDED).posterior["b"].values,
    "supplied": lambda m: (
        bvd.refit(m, datasets=[{"x": X[k:], "target": Y[k:]} for k in (3, 9)]).posterior["b"].values
    ),
    "priors": lambda m: (
        bvd.compare_priors(m, {"a": {"b": pm.Laplace.dist(0, 1)}}, **SEEDED).table["loss"].values
    ),
    "path": lambda m: bvd.shrinkage_path(m, "b", [1, 9], **SEEDED).estimates["b"].values,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_model_with_dims_works_in_every_function(name):
    np.testing.assert_allclose(CALLS[name](with_dims()), CALLS[name](with_tensors()), 1e-5, 1e-7)


def test_threads_leave_no_state_changed():
    def state():
        threads = [each["num_threads"] for each in threadpool_info()]
        config = pytensor.config.cxx, pytensor.config.traceback__limit
        return config, threads, sys.getrecursionlimit(), np.getbufsize(), list(warnings.filters)

    def job(seed):
        model = model_of(pm.StudentT, nu=4)
        return bvd.decompose(bvd.refit(model, 600, random_seed=seed % 2), model=model).variance

    expected = [job(0), job(1)]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as users:
        before = state()
        assert list(users.map(job, range(8))) == expected * 4
        assert state() == before
