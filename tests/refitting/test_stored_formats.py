"""Refits, comparisons and stores that a release wrote."""

import shutil
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pp_bvd as bvd
from pp_bvd.refitting.modes.search import ModeJob

STORED = Path(__file__).parents[1] / "stored"
Y = np.sin(np.arange(12)) + 1


def stored_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=Y)
    return model


def test_refits_v1():
    refits = STORED / "refits_v1.nc"
    result = bvd.decompose(refits, model=stored_model())
    assert result.evaluate == "out_of_bag" and "40 MAP refits on half-samples" in result.ensemble
    everyone = bvd.decompose(refits, model=stored_model(), evaluate="in_sample")
    spread = bvd.decompose_parameters(refits).loc["mu", "variance"]
    assert everyone.variance == pytest.approx(len(Y) * spread / 2)


def test_prior_comparison_v1():
    path = bvd.PriorComparison.from_datatree(STORED / "prior_comparison_v1.nc")
    strengths = np.array([0, 1, 30])
    assert path.table.index.tolist() == strengths.tolist() and path.variables == ("mu",)
    np.testing.assert_allclose(path.estimates["mu"], Y.sum() / (len(Y) + strengths), 1e-6)
    np.testing.assert_allclose(path.coefficients["estimate"], path.estimates["mu"])
    assert "Best" in repr(path)


def test_store_v1(tmp_path, monkeypatch):
    store = shutil.copytree(STORED / "store_v1", tmp_path / "store")
    monkeypatch.setattr(ModeJob, "__call__", None)
    refits = bvd.refit(stored_model(), 40, resample="halves", store=store)
    seen = np.unpackbits(refits["refits"]["in_bag"].values, 1, len(Y))
    np.testing.assert_allclose(refits.posterior["mu"][0], seen @ Y / (seen.sum(1) + 1), 1e-6)


def test_refits_and_their_decomposition_v2():
    refits, folds = STORED / "refits_v2.nc", np.arange(12) % 3
    others = np.array([Y[folds != k].sum() / 9 for k in folds])
    expected = (np.square(Y - others) + np.log(2 * np.pi)).sum() / 2
    for result in (
        bvd.decompose(refits, model=stored_model()),
        bvd.Decomposition.from_trace(refits),
    ):
        assert result.error == pytest.approx(expected)
        assert result.variance is None and result.members == "refits"
    assert xr.load_datatree(refits)["full_fit"]["mu"].item() == pytest.approx(Y.sum() / 13)


def test_store_v2(tmp_path, monkeypatch):
    store = shutil.copytree(STORED / "store_v2", tmp_path / "store")
    monkeypatch.setattr(ModeJob, "__call__", None)
    refits = bvd.refit(stored_model(), folds=np.arange(12) % 3, store=store)
    expected = [Y[np.arange(12) % 3 != k].sum() / 9 for k in range(3)]
    np.testing.assert_allclose(refits.posterior["mu"][0], expected, 1e-6)
