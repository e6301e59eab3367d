import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import arviz_base
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from linear import data, linear

import pp_bvd as bvd

N = 1000  # Four batches.


def assert_same(*traces):
    xr.testing.assert_equal(*map(arviz_base.convert_to_datatree, traces))


@pytest.fixture(scope="module")
def model():
    return linear(*data(), pm.Laplace, 0.2, sigma=None)


@pytest.fixture(scope="module")
def expected(model):
    return bvd.refit(model, N, random_seed=5)


class Inline:
    """Runs each task at once, and is interrupted after some."""

    def __init__(self, most=np.inf):
        self.most, self.ran = most, 0

    def submit(self, call, *args):
        if self.ran == self.most:
            raise KeyboardInterrupt
        self.ran += 1
        future = Future()
        future.set_result(call(*args))
        return future


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_threads_and_processes_give_the_same_refits(model, expected):
    spawn = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, spawn)):
        with executor:
            assert_same(bvd.refit(model, N, random_seed=5, executor=executor), expected)
    assert (
        not bvd.refit(model, N, random_seed=6).posterior["beta"].equals(expected.posterior["beta"])
    )


def test_a_dask_cluster_gives_the_same_refits(model, expected):
    from dask.distributed import Client, LocalCluster

    nuts = {"n": 4, "fit": "nuts", "random_seed": 5}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        assert_same(bvd.refit(model, N, random_seed=5, executor=client), expected)
        posteriors = bvd.refit(model, executor=client.get_executor(), **nuts)
    xr.testing.assert_allclose(
        posteriors.posterior["beta"], bvd.refit(model, **nuts).posterior["beta"]
    )


def test_an_interrupted_run_resumes(model, expected, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        bvd.refit(model, N, random_seed=5, store=tmp_path, executor=Inline(3))
    damaged = sorted(tmp_path.glob("*.npz"))[0]
    damaged.write_bytes(damaged.read_bytes()[:99])
    resumed = bvd.refit(model, N, store=tmp_path, executor=(rest := Inline()))
    assert rest.ran == 2
    assert_same(resumed, expected)


KILLED = """
import os, sys
import pymc as pm, pp_bvd as bvd
from linear import data, linear
from test_long_jobs import Inline, N

submit = Inline.submit
Inline.submit = lambda self, *a: submit(self, *a) if self.ran < 2 else os.kill(os.getpid(), 9)
model = linear(*data(), pm.Laplace, 0.2, sigma=None)
bvd.refit(model, N, random_seed=5, store=sys.argv[1], executor=Inline())
"""


def test_a_killed_run_resumes(model, expected, tmp_path):
    here = Path(__file__).parent
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (here, here.parent)))}
    done = subprocess.run([sys.executable, "-c", KILLED, tmp_path], env=env, check=False)
    assert done.returncode == -signal.SIGKILL
    resumed = bvd.refit(model, N, random_seed=5, store=tmp_path, executor=(rest := Inline()))
    assert rest.ran == 2
    assert_same(resumed, expected)


def test_another_runs_store_is_refused_and_left_intact(model, tmp_path):
    bvd.refit(model, 20, random_seed=5, store=tmp_path)
    before, (x, y) = contents(tmp_path), data()
    others = [
        (model, {"random_seed": 6}, "seed"),
        (model, {"n": 21}, "its n"),
        (model, {"resample": "halves"}, "kind of data sets"),
        (linear(x, y, pm.Laplace, 0.21, sigma=None), {}, "model or data"),
        (
            linear(x, y + 1e-4 * (np.arange(60) == 7), pm.Laplace, 0.2, sigma=None),
            {},
            "model or data",
        ),
    ]
    for other, options, cause in others:
        with pytest.raises(ValueError, match=f"another run.*{cause}"):
            bvd.refit(other, **({"n": 20, "random_seed": 5} | options), store=tmp_path)
    assert contents(tmp_path) == before


def test_an_interrupt_does_not_wait_for_a_long_sampler(model, monkeypatch):
    # A job in the background inherits a shell's indifference to interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from pp_bvd.refitting import nuts

    finished, started = nuts._finished, threading.Event()

    def interrupting(sampler):
        def wait(timeout):
            if not started.is_set():
                started.set()
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return sampler.wait(timeout=timeout)

        return finished(
            SimpleNamespace(wait=wait, cancel=lambda: cancelled.append(sampler.cancel()))
        )

    cancelled = []
    monkeypatch.setattr(nuts, "_finished", interrupting)
    with pytest.raises(KeyboardInterrupt):
        bvd.refit(model, 4, fit="nuts", sample_kwargs={"tune": 500_000})
    assert cancelled


def test_a_folder_of_other_files_is_refused(model, tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(ValueError, match="holds something else"):
        bvd.refit(model, store=tmp_path)


def test_a_store_that_cannot_be_written(model, expected, tmp_path, monkeypatch):
    replace = os.replace

    def full_after_two(*paths):
        if len(list(tmp_path.glob("*.npz"))) == 2:
            raise OSError(28, "No space left on device")
        replace(*paths)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*resume"):
        patch.setattr(os, "replace", full_after_two)
        bvd.refit(model, N, random_seed=5, store=tmp_path, executor=Inline())
    assert_same(bvd.refit(model, N, store=tmp_path, executor=Inline(2)), expected)


def test_a_store_runs_no_code(model, tmp_path):
    expected = bvd.refit(model, 20, random_seed=5, store=tmp_path)

    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(next(tmp_path.glob("*.npz")), theta=np.array([Marker()]))
    assert_same(bvd.refit(model, 20, store=tmp_path), expected)
    assert not (tmp_path / "ran").exists()
