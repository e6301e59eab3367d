"""Every univariate family against SciPy's densities on a dense grid."""

import numpy as np
import pymc as pm
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import Entry, members, pool
from helpers import trace_of, with_log_likelihood
from scipy import stats
from scipy.special import expit

import pp_bvd as bvd
from pp_bvd.families.laplace import Laplace
from pp_bvd.integrate import pool as integrator

X = np.array([-1.0, 1.2])
SMOOTH = ["StudentT", "Cauchy", "Gumbel", "Weibull", "SkewNormal", "LogLogistic", "NormalMixture"]
ROUGH = ["Laplace", "AsymmetricLaplace", "CensoredLaplace", "GeneralisedNormal", "Pareto"]


def variances(trace, model):
    return bvd.decompose(trace, model=model).pointwise["variance"].values


@pytest.mark.parametrize(("count", "spread"), [(5, 0.25), (200, 0.03)])
@pytest.mark.parametrize("name", CATALOGUE)
def test_variance_and_error(name, count, spread):
    entry = CATALOGUE[name]
    trace, e, s = members(count, spread, X)
    result = bvd.decompose(trace, model=entry.model(X)).pointwise
    np.testing.assert_allclose(result["variance"], [pool(entry, each, s)[0] for each in e], 1e-4)
    errors = -entry.logp(np.array(float(entry.outcome)), e, s).mean(1)
    np.testing.assert_allclose(result["error"], errors, atol=1e-6)


@pytest.fixture
def no_direct_sums(monkeypatch):
    monkeypatch.setattr(Laplace, "sum_directly", lambda *_: None)


@pytest.mark.parametrize("spread", [1e-3, 0.5, 5])
@pytest.mark.parametrize("name", ["Laplace", "AsymmetricLaplace"])
def test_a_laplace_is_summed_as_it_is_integrated(name, spread, request):
    rng = np.random.default_rng(0)
    params = {
        "mu": rng.normal(0, spread, (800, 4)),
        "b": rng.lognormal(0, min(spread, 0.3), (800, 1)),
    }
    trace = bvd.from_predictions(
        np.zeros(4), name, **params, **({} if name == "Laplace" else {"q": 0.2})
    )
    summed = bvd.decompose(trace)
    request.getfixturevalue("no_direct_sums")
    integrated = bvd.decompose(trace)
    np.testing.assert_allclose(summed.pointwise["variance"], integrated.pointwise["variance"], 1e-4)
    assert summed.mcse["variance"] == pytest.approx(integrated.mcse["variance"], rel=0.02)


@pytest.mark.usefixtures("no_direct_sums")
@pytest.mark.parametrize("spread", [0.02, 0.2])
@pytest.mark.parametrize("name", [*SMOOTH, *ROUGH, "ZeroInflatedNegativeBinomial"])
def test_a_pilot_stands_for_heavy_tailed_draws(name, spread, monkeypatch):
    a, b, log_s = np.random.default_rng(1).standard_t(12, (3, 1, 1500)) * spread
    trace = trace_of({"a": a, "b": b / 2 + 0.3, "s": np.exp(log_s)})
    model = CATALOGUE[name].model(np.linspace(-2, 2, 8))
    compressed = variances(trace, model)
    monkeypatch.setattr(integrator, "_PILOTS", ())
    np.testing.assert_allclose(compressed, variances(trace, model), 1e-4)


@pytest.mark.usefixtures("no_direct_sums")
@pytest.mark.parametrize("name", ["StudentT", "Laplace", "Pareto"])
def test_thousands_of_members_are_seldom_all_scored(name, monkeypatch):
    trace, *_ = members(4000, 0.02, X)
    nodes, logp = [], integrator.Members.logp

    def counted(self, rows, y):
        nodes.append(y.size * (self.count == 4000))
        return logp(self, rows, y)

    monkeypatch.setattr(integrator.Members, "logp", counted)
    variances(trace, CATALOGUE[name].model(X))
    assert 0 < sum(nodes) / len(X) < (90 if name == "Laplace" else 16)


@pytest.mark.parametrize("name", ["Gumbel", "Weibull", "Logistic"])
@pytest.mark.parametrize("count", [30, 600])
def test_one_member_with_a_far_longer_tail(name, count):
    entry = CATALOGUE[name]
    trace, e, s = members(count, 0.01, X)
    s[7] = 0.2 if name == "Weibull" else 12.0
    trace["posterior"]["s"].values[0, 7] = s[7]
    expected = [pool(entry, each, s)[0] for each in e]
    np.testing.assert_allclose(variances(trace, entry.model(X)), expected, 1e-4)


@pytest.mark.parametrize("count", [6, 200])
def test_a_rare_narrow_mode_far_from_the_rest(count):
    share = np.random.default_rng(0).lognormal(np.log(1e-5), 0.5, (1, count))
    with pm.Model() as model:
        narrow, rare = pm.Gamma.dist(1e4, 10.0), pm.Flat("rare")
        parts = [narrow, pm.Gamma.dist(5.0, 1.0)]
        pm.Mixture("y", pm.math.stack([rare, 1 - rare]), parts, observed=[3.0])
    # The components do not overlap, so the variance is that of the choice between them.
    expected = -np.log(np.exp(np.log(share).mean()) + np.exp(np.log1p(-share).mean()))
    np.testing.assert_allclose(variances(trace_of({"rare": share}), model), expected, 1e-4)


LARGE_LITERALS = [
    Entry(lambda e, s: pm.StudentT.dist(1000, mu=e), lambda e, s: stats.t(1000, e)),
    Entry(lambda e, s: pm.StudentT.dist(1000.0, mu=e), lambda e, s: stats.t(1000, e)),
    Entry(
        lambda e, s: pm.ZeroInflatedBinomial.dist(0.5, 400, pm.math.sigmoid(e / 9)),
        lambda e, s: lambda y: np.log((y == 0) + stats.binom.pmf(y, 400, expit(e / 9))) - np.log(2),
        200,
    ),
]


@pytest.mark.parametrize("entry", LARGE_LITERALS)
def test_a_large_literal(entry):
    (trace, e, s), model = members(20, 0.1, X), entry.model(X)
    expected = [pool(entry, each, s)[0] for each in e]
    np.testing.assert_allclose(variances(with_log_likelihood(trace, model), model), expected, 1e-6)
