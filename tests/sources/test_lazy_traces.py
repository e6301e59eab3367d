"""Traces that stay on disk, and executors."""

import multiprocessing
import os
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import normal_variance, trace_of
from numpy.testing import assert_allclose
from scipy import stats

import pp_bvd as bvd
from pp_bvd.scoring import plan as blocks
from pp_bvd.sources.recovery import inversion

N_ROWS, N_DRAWS = 12_000, 400
PARAMS = {"family": "Normal", "params": {"mu": "mu", "sigma": "sigma"}}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    """So that a trace of modest size has many."""
    for module, name in [
        (blocks, "_SLAB_CELLS"),
        (blocks, "_LAZY_SLAB_CELLS"),
        (inversion, "_SLAB_CELLS"),
    ]:
        monkeypatch.setattr(module, name, 2**17)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("large")
    x, y = rng.normal(size=(2, N_ROWS))
    b, sigma = rng.normal(0, 0.1, (2, N_DRAWS // 2)), rng.lognormal(0, 0.05, (2, N_DRAWS // 2))
    mu = b[..., None] * x
    trace = trace_of(
        {"b": b, "sigma": sigma, "mu": mu},
        {"mu": ["row"], "y": ["row"]},
        observed_data={"y": y},
        log_likelihood={"y": stats.norm.logpdf(y, mu, sigma[..., None])},
    )
    trace.to_netcdf(folder / "trace.nc", engine="h5netcdf")
    chunks = {"chunks": (2, N_DRAWS // 2, 300)}
    encoding = {"/posterior": {"mu": chunks}, "/log_likelihood": {"y": chunks}}
    trace.to_zarr(folder / "trace.zarr", encoding=encoding)
    with pm.Model(coords={"row": range(N_ROWS)}) as model:
        pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y, dims="row")
    return folder, model, normal_variance(mu.reshape(N_DRAWS, -1), sigma.reshape(-1, 1))


@pytest.mark.parametrize("name", ["trace.nc", "trace.zarr"])
@pytest.mark.parametrize("way", ["model", "params", "stored mean", "no mean", "dask arrays"])
def test_no_array_of_all_draws_and_rows_is_loaded(large, name, way):
    folder, model, expected = large
    engine = "zarr" if name.endswith("zarr") else "h5netcdf"
    if way == "dask arrays":
        pytest.importorskip("dask")
    chunks = {"row": 300} if way == "dask arrays" else None
    with xr.open_datatree(folder / name, engine=engine, chunks=chunks) as opened:
        trace = opened.copy()
        if way == "no mean":
            del trace["posterior"]["mu"]
        given = {"model": {"model": model}, "params": PARAMS}.get(way, {})
        tracemalloc.start()
        result = bvd.decompose(trace, **given, executor=ThreadPoolExecutor(1))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert not trace["log_likelihood/y"].variable._in_memory
    assert_allclose(result.pointwise["variance"], expected, rtol=1e-6)
    assert peak < 8 * N_ROWS * N_DRAWS


def test_chunks_that_span_all_rows_are_not_all_unpacked_at_once(large, tmp_path):
    trace = xr.load_datatree(large[0] / "trace.nc")
    del trace["log_likelihood"]
    trace.to_zarr(
        tmp_path / "wide.zarr", encoding={"/posterior": {"mu": {"chunks": (1, 45, N_ROWS)}}}
    )
    tracemalloc.start()
    result = bvd.decompose(tmp_path / "wide.zarr", **PARAMS, executor=ThreadPoolExecutor(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result.pointwise["variance"], large[2], rtol=1e-9)
    assert peak < 8 * N_ROWS * N_DRAWS


class Counting:
    """An executor that adds up the size of the arrays that tasks carry."""

    def __init__(self, executor):
        self.executor, self.sent, self.tasks = executor, 0, 0

    def submit(self, *task):
        import cloudpickle

        self.sent, self.tasks = self.sent + len(cloudpickle.dumps(task)), self.tasks + 1
        return self.executor.submit(*task)


def check_workers_read_their_own(large, executor):
    folder, model, expected = large
    for name, given in (("trace.nc", {}), ("trace.zarr", PARAMS), ("trace.zarr", {"model": model})):
        counting = Counting(executor)
        result = bvd.decompose(folder / name, **given, executor=counting)
        assert_allclose(result.pointwise["variance"], expected, rtol=1e-9)
        assert counting.tasks > 10
        assert counting.sent < 8 * N_ROWS * N_DRAWS


def test_processes(large):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        check_workers_read_their_own(large, executor)
        trace = xr.load_datatree(large[0] / "trace.nc").isel(row=slice(20))
        del trace["log_likelihood"]
        laplace = {"family": "Laplace", "params": {"mu": "mu", "b": "sigma"}}
        here, there = (bvd.decompose(trace, **laplace, executor=each) for each in (None, executor))
        assert_allclose(there.pointwise["variance"], here.pointwise["variance"])
        with pytest.raises(ValueError, match="NaN for row = 0, 1"):
            bvd.decompose(
                trace, family="Normal", params={"mu": "mu", "sigma": -1}, executor=executor
            )


def test_a_dask_cluster(large):
    distributed = pytest.importorskip("dask.distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        check_workers_read_their_own(large, client.get_executor())
        folder, _, expected = large
        chunked = xr.open_datatree(folder / "trace.zarr", engine="zarr", chunks={"row": 3000})
        for trace in (chunked, xr.load_datatree(folder / "trace.nc")):
            result = bvd.decompose(trace, **PARAMS, executor=client)
            assert_allclose(result.pointwise["variance"], expected, rtol=1e-9)


def test_a_worker_that_dies_is_reported(large):
    class Dying(ProcessPoolExecutor):
        def submit(self, *_):
            return super().submit(os._exit, 1)

    executor = Dying(1, multiprocessing.get_context("spawn"))
    with executor, pytest.raises(RuntimeError, match="A worker died"):
        bvd.decompose(large[0] / "trace.nc", **PARAMS, executor=executor)


def test_a_lazy_trace_that_is_thinned_and_shuffled(large):
    with xr.open_datatree(large[0] / "trace.nc") as trace:
        part = trace.isel(draw=slice(None, None, 7), row=[9000, 5, 70, 6])
        lazy = bvd.decompose(part, **PARAMS)
        mu, sigma = part["posterior/mu"].values, part["posterior/sigma"].values
    assert_allclose(
        lazy.pointwise["variance"], normal_variance(mu.reshape(-1, 4), sigma.reshape(-1, 1))
    )
