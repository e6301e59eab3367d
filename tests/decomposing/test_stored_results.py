"""Results that are kept in a trace, and how they print."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import normal_variance, regression, with_log_likelihood
from numpy.testing import assert_allclose
from scipy import stats

import pp_bvd as bvd

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def fitted():
    model, trace, _, _ = regression(12, 50)
    return model, with_log_likelihood(trace, model)


def saved(trace, path):
    getattr(trace, "to_zarr" if path.suffix == ".zarr" else "to_netcdf")(str(path))
    return path


def assert_same(first, second):
    xr.testing.assert_identical(first.pointwise, second.pointwise)
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())
    assert (repr(first), first.notes) == (repr(second), second.notes)


OPTIONS = {
    "plain": {},
    "loo": {"evaluate": "loo"},
    "truth": {"truth": {"a": 1, "b": [0.5, -1], "sigma": 1}},
    "no outcomes": {"new_data": {"x": np.ones((1, 2))}},
    "no family": {"kind": "linear", "model": None},
}


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("case", OPTIONS)
def test_a_result_survives_a_file(fitted, case, suffix, tmp_path):
    model, trace = fitted[0], fitted[1].copy()
    bvd.decompose(trace, model=model, kind="squared", extend_inferencedata=True)
    result = bvd.decompose(trace, **{"model": model} | OPTIONS[case], extend_inferencedata=True)
    assert_same(result, bvd.Decomposition.from_trace(trace))
    path = saved(trace, tmp_path / f"trace{suffix}")
    assert_same(result, bvd.Decomposition.from_trace(path))
    assert bvd.decompose(path).variance == pytest.approx(bvd.decompose(trace).variance)


INDEXES = [
    pd.MultiIndex.from_arrays([list("aab"), [1, 2, 1]], names=["site", "visit"]),
    pd.MultiIndex.from_arrays([list("aab"), pd.date_range("2020", periods=3, tz="Asia/Tokyo")]),
    pd.date_range("2020", periods=3),
    pd.period_range("2020", periods=3, freq="Q"),
    pd.to_timedelta([1, 2, 3], "D"),
    pd.Index([True, False, True]),
    pd.Index(["å", "<b>", ""], dtype="string"),
    pd.Index([0.5, 1, 2]),
]


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("index", INDEXES)
def test_labels_and_infinities_survive_a_file(index, suffix, tmp_path):
    trace = bvd.from_predictions(pd.Series([0, 1, 1], index), "Bernoulli", p=[[0.2, 0, 0.3]] * 2)
    result = bvd.decompose(trace, extend_inferencedata=True)
    stored = bvd.Decomposition.from_trace(saved(trace, tmp_path / f"trace{suffix}"))
    assert list(stored.pointwise.get_index("observation")) == list(index)
    assert (stored.error, repr(stored)) == (np.inf, repr(result))


def test_reading_back_and_closed_forms_do_not_import_pymc():
    code = (
        "import sys, pp_bvd as bvd; bvd.Decomposition.from_trace(sys.argv[1]); "
        "bvd.decompose(sys.argv[1]); print({'pymc', 'pytensor'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, STORED / "result_v1.nc"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


def test_a_version_1_result_opens_whole():
    trace = xr.load_datatree(STORED / "result_v1.nc")
    result = bvd.Decomposition.from_trace(STORED / "result_v1.nc")
    mu, sigma = trace["posterior/mu"].values[0], trace["posterior/sigma"].values[0, :, None]
    error = -stats.norm.logpdf(trace["observed_data/y"], mu, sigma).mean(0)
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma))
    assert_allclose(result.pointwise["bias_plus_noise"], error - normal_variance(mu, sigma))
    assert result.se["error"] == pytest.approx(error.std() * 2)
    assert result.mcse["error"] > 0
    assert list(result.pointwise["row"]) == list("abcd")
    assert (result.var_name, result.family, result.kind) == ("y", "Normal", "log")
    assert (result.evaluate, result.ensemble, result.n_members) == (
        "in_sample",
        "30 posterior draws",
        30,
    )
    assert result.notes == ("Read from the trace: Normal(mu=mu, sigma=sigma).",)


def test_version_1_predictions_open_whole():
    result = bvd.decompose(STORED / "predictions_v1.nc")
    mu, sigma = np.array([[0.0, 1, 2], [1, 1, 5]]), [1, 2, 3]
    assert_allclose(result.pointwise["variance"], normal_variance(mu, sigma))
    assert_allclose(result.pointwise["error"], -stats.norm.logpdf([0.5, 0, 4], mu, sigma).mean(0))
    assert list(result.pointwise.get_index("observation")) == [("a", 1), ("a", 2), ("b", 1)]


def test_a_newer_or_absent_group_is_refused():
    trace = xr.load_datatree(STORED / "result_v1.nc")
    trace["bias_variance"].attrs["format_version"] = 99
    with pytest.raises(ValueError, match="Upgrade pp_bvd"):
        bvd.Decomposition.from_trace(trace)
    del trace["bias_variance"]
    with pytest.raises(ValueError, match="extend_inferencedata=True"):
        bvd.Decomposition.from_trace(trace)


def test_the_stored_group_and_the_result_do_not_share_their_arrays(fitted):
    model, trace = fitted[0], fitted[1].copy()
    result = bvd.decompose(trace, model=model, extend_inferencedata=True)
    before = result.variance
    result.pointwise["variance"].values[:] = 0
    assert bvd.Decomposition.from_trace(trace).variance == before


def test_files_that_are_no_traces(tmp_path):
    whole = (STORED / "result_v1.nc").read_bytes()
    (tmp_path / "cut.nc").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.nc").touch()
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "folder").mkdir()
    xr.Dataset({"rain": ("day", [1.0])}).to_netcdf(tmp_path / "weather.nc", engine="h5netcdf")
    for name in ("cut.nc", "empty.nc", "table.csv", "folder"):
        with pytest.raises(ValueError, match=f"{name} is truncated or is not a"):
            bvd.decompose(tmp_path / name)
    with pytest.raises(ValueError, match="is not a trace"):
        bvd.decompose(tmp_path / "weather.nc")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        bvd.decompose(tmp_path / "absent.nc")
    with pytest.raises(TypeError, match="from_predictions"):
        bvd.decompose(np.zeros((3, 4)))


@pytest.mark.parametrize("damage", ["removed", "cut"])
def test_a_zarr_store_that_was_not_copied_whole(fitted, damage, tmp_path):
    path = saved(fitted[1], tmp_path / "trace.zarr")
    chunk = next(each for each in (path / "log_likelihood/y/c").rglob("*") if each.is_file())
    if damage == "cut":
        chunk.write_bytes(chunk.read_bytes()[:50])
    else:
        chunk.unlink()
    with pytest.raises(ValueError, match="NaN for" if damage == "removed" else "truncated"):
        bvd.decompose(path)


def test_a_users_text_stays_text_in_html():
    name = "<script>alert(1)"
    posterior = xr.Dataset({name + "m": (("draw", "row"), np.eye(3))})
    observed = xr.Dataset({name: ("row", [0, np.nan, 1])}, {"row": ["a", "<img src=x>", "c"]})
    trace = xr.DataTree.from_dict({"posterior": posterior, "observed_data": observed})
    html = bvd.decompose(
        trace, family="Normal", params={"mu": name + "m", "sigma": 1}
    )._repr_html_()
    assert "<script" not in html and "<img" not in html
    assert "&lt;script&gt;" in html and "&lt;img src=x&gt;" in html and "<table" in html
