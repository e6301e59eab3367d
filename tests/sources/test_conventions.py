"""Traces as other samplers and older releases write them."""

import numpy as np
import pytest
import xarray as xr
from arviz_base import rc_context
from helpers import normal_variance, trace_of
from scipy import stats

import pp_bvd as bvd

RNG = np.random.default_rng(0)
Y, MU = RNG.normal(size=6), RNG.normal(0, 0.3, (2, 60, 6))
LOGP = stats.norm.logpdf(Y, MU)
NORMAL = {"family": "Normal", "params": {"mu": "mu", "sigma": 1}}
DIMS = {name: ["row"] for name in ("mu", "y", "log_likelihood")}


def trace(mu=MU, **groups):
    return trace_of({"mu": mu}, DIMS, observed_data={"y": Y}, **groups)


def test_a_log_likelihood_among_the_sample_stats_checks_the_parameters():
    old = trace(sample_stats={"log_likelihood": LOGP})
    assert bvd.decompose(old, **NORMAL).error == pytest.approx(-LOGP.mean((0, 1)).sum())
    with pytest.raises(ValueError, match=r"log.likelihood"):
        bvd.decompose(old, family="Normal", params={"mu": "mu", "sigma": 2})


def test_draws_that_pad_a_shorter_chain_are_left_out():
    mu = MU.copy()
    mu[1, 45:] = np.nan
    result = bvd.decompose(trace(mu), **NORMAL)
    kept = np.concatenate([MU[0], MU[1, :45]])
    assert result.variance == pytest.approx(normal_variance(kept, 1.0).sum())
    assert result.n_members == 105 and "15 draws" in " ".join(result.notes)
    mu[0, 7] = np.nan
    with pytest.raises(ValueError, match=r"NaN|finite"):
        bvd.decompose(trace(mu), **NORMAL)


def test_masked_rows_are_left_out():
    result = bvd.decompose(trace(log_likelihood={"y": LOGP * (np.arange(6) != 2)}), **NORMAL)
    assert result.n_observations == 5 and result.notes
    assert result.error == pytest.approx(-np.delete(LOGP.mean((0, 1)), 2).sum())


def test_a_cmdstan_csv_gets_the_call_that_converts_it(tmp_path):
    (tmp_path / "chain.csv").write_text("# model = a_model\nlp__,mu\n-1,0\n")
    with pytest.raises(ValueError, match="from_cmdstanpy"):
        bvd.decompose(tmp_path / "chain.csv")


@pytest.mark.parametrize("origin", [0, 1])
def test_labels_are_followed_or_refused(origin):
    sigma = np.linspace(1, 2, 6)
    with rc_context({"data.index_origin": origin}):
        data, labels = trace(), np.arange(6) + origin
        backwards = xr.DataArray(sigma[::-1], {"row": labels[::-1]})
        result = bvd.decompose(data, family="Normal", params={"mu": "mu", "sigma": backwards})
        assert result.error == pytest.approx(-stats.norm.logpdf(Y, MU, sigma).mean((0, 1)).sum())
        shifted = xr.DataArray(sigma, {"row": labels + 2})
        with pytest.raises(ValueError, match="labels"):
            bvd.decompose(data, family="Normal", params={"mu": "mu", "sigma": shifted})


@pytest.mark.parametrize("dim", ["variance", "error", "pareto_k"])
def test_a_row_dim_with_the_name_of_a_term(dim):
    data = trace_of({"mu": MU}, {"mu": [dim], "y": [dim]}, observed_data={"y": Y})
    result = bvd.decompose(data, evaluate="loo", **NORMAL)
    expected = bvd.decompose(trace(), evaluate="loo", **NORMAL)
    np.testing.assert_allclose(result.to_frame(), expected.to_frame())
    assert result.pointwise["variance"].dims == (f"{dim}_",)
