"""Awkward input, reports, the stored form and the command."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import posteriors as fits
import pytest
import xarray as xr
from helpers import with_log_likelihood

import pp_bvd as bvd
from pp_bvd.command import main

N = 240


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    x, y, _ = fits.flawed("square", rng, N)
    return (*fits.regression(x, y, rng, count=600), x, y)


@pytest.fixture(scope="module")
def result(fit):
    return bvd.diagnose(*fit[:2], covariates={"<b>{x}": fit[2][:, 1]}, progressbar=False)


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    tree, path = with_log_likelihood(*fit[:2]), tmp_path_factory.mktemp("fit") / "trace.nc"
    tree["constant_data"] = xr.Dataset(
        {"x": (("row", "feature"), fit[2])},
        tree["posterior"]["b"][0, 0].reset_coords(drop=True).coords,
    )
    tree.to_netcdf(path, engine="h5netcdf")
    return path


def test_awkward_covariates_do_no_harm(fit, result):
    rng, x, y = np.random.default_rng(1), *fit[2:]
    frame = pd.DataFrame(
        {
            "gaps": np.where(rng.random(N) < 0.3, np.nan, rng.normal(size=N)),
            "nullable": pd.array([None, *rng.integers(3, size=N - 1)], "Int64"),
            "text": rng.choice(["a", "b", None], N),
            "dates": pd.date_range("2020-01-01", periods=N, tz="UTC"),
            "durations": pd.to_timedelta(rng.random(N), "D"),
            "constant": 1.0,
            "nothing": np.nan,
            "infinite": np.r_[np.inf, rng.normal(size=N - 1)],
            "names": [f"n{k}" for k in range(N)],
            "flag": x[:, 3] > 0,
            "outcome": y,
            "rounded outcome": y.round(),
        }
    )
    found = bvd.diagnose(*fit[:2], covariates=frame, progressbar=False)
    assert found.misfit["along"][0] == "x1" and not set(found.misfit["along"]) & set(frame)
    assert found.misfit["gain"][0] == pytest.approx(result.misfit["gain"][0], rel=0.02)
    assert {"gaps", "nullable", "text", "dates", "durations", "flag"} < set(found.covariates)


def test_bad_input_is_refused(fit):
    tree, model, x, _ = fit
    with pytest.raises(ValueError, match=r"covariates\['short'\].*240 rows"):
        bvd.diagnose(tree, model, covariates={"short": x[1:, 0]})
    with pytest.raises(TypeError, match="data frame"):
        bvd.diagnose(tree, model, covariates=x)
    with pytest.raises(ValueError, match="at least 100 draws"):
        bvd.diagnose(tree.isel(draw=slice(20), missing_dims="ignore"), model)
    rng = np.random.default_rng(2)
    wide = fits.regression(rng.normal(size=(N, 80)), rng.normal(size=N), rng, count=120)
    with pytest.raises(ValueError, match="at least 246 draws"):
        bvd.diagnose(*wide, progressbar=False)


def test_unconverged_chains_come_first(fit):
    tree = fit[0].copy(deep=True)
    tree["posterior"]["b"].values[0, :, 2] += 0.1
    found = bvd.diagnose(tree, fit[1], progressbar=False).findings
    assert [each.code for each in found[:2]] == ["convergence", "mean"] and "b[x2]" in found[0]


def test_reports_keep_users_text_as_text(result):
    assert "The mean bends along <b>{x} (" in repr(result)
    assert "&lt;b&gt;{x}" in result._repr_html_() and "<b>" not in result._repr_html_()
    with pytest.raises(ValueError, match="positive"):
        result.more_data([2, -1])


class Pickling(ThreadPoolExecutor):
    """Sends each task as a process pool would."""

    def submit(self, fn, *args):
        fn, args = cloudpickle.loads(cloudpickle.dumps((fn, args)))
        return super().submit(fn, *args)


def test_a_lazy_trace_and_an_executor_change_nothing(fit, result, saved):
    with Pickling(2) as executor:
        lazy = bvd.diagnose(saved, fit[1], executor=executor, progressbar=False)
    np.testing.assert_allclose(lazy.to_frame(), result.to_frame(), rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(lazy.terms, result.terms, rtol=1e-3, atol=1e-6)


def test_the_command_diagnoses_a_trace_alone_without_pymc(result, saved):
    script = (
        # Before 1.0, ArviZ's statistics import Matplotlib themselves.
        "import sys, arviz_stats.base; before = set(sys.modules); "
        "from pp_bvd.command import main; main(sys.argv[1:]); "
        "assert not {'pymc', 'pytensor', 'matplotlib'} & (set(sys.modules) - before)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, saved, "--diagnose", "--json"], capture_output=True
    )
    assert not run.returncode, run.stderr
    found = json.loads(run.stdout)
    assert found["loss"] == pytest.approx(result.loss)
    assert found["form_bias"] == pytest.approx(result.form_bias, rel=0.02)
    assert found["misfit"][0]["along"] == "x1" and list(found["missing"]) == ["terms"]
    assert main([str(saved), str(saved), "--diagnose"]) == 1


def test_a_bare_log_likelihood_gives_the_loss_and_the_parameters(result, saved):
    tree = xr.open_datatree(saved, engine="h5netcdf").load().drop_nodes("observed_data")
    bare = bvd.diagnose(tree, progressbar=False)
    assert bare.loss == pytest.approx(result.loss) and np.isnan(bare.variance)
    assert {"variance", "prior_bias", "form_bias"} < set(bare.missing)
    np.testing.assert_allclose(bare.parameters, result.parameters, rtol=1e-3)
    assert repr(bvd.Diagnosis.from_datatree(bare.to_datatree())) == repr(bare)


def test_it_survives_a_file(result, tmp_path):
    result.to_datatree().to_netcdf(tmp_path / "d.nc", engine="h5netcdf")
    again = bvd.Diagnosis.from_datatree(tmp_path / "d.nc")
    assert repr(again) == repr(result) and again.findings[0].code == "mean"
    for name in ("terms", "misfit", "parameters"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(result, name))
    pd.testing.assert_series_equal(again.more_data([2, 4]), result.more_data([2, 4]))
    newer = result.to_datatree()
    newer["diagnosis"].attrs["format_version"] = 2
    with pytest.raises(ValueError, match="format version 2"):
        bvd.Diagnosis.from_datatree(newer)


def test_version_1_still_opens():
    stored = bvd.Diagnosis.from_datatree(Path(__file__).parents[1] / "stored" / "diagnosis_v1.nc")
    assert (stored.var_name, stored.n_rows, list(stored.terms.index)) == (
        "y",
        400,
        ["a", "b", "sigma"],
    )
    assert list(stored.misfit["aspect"]) == ["mean", "shape"]
    assert list(stored.misfit["along"]) == ["x1", None]
    assert stored.findings[0].code == "mean" and stored.findings[0] in repr(stored)
    assert stored.more_data(1e9).item() == pytest.approx(stored.variance + stored.prior_bias)
