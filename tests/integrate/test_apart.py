"""Ensembles as wide as prior draws are."""

import numpy as np
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members, pool, table
from scipy import special, stats

import pp_bvd as bvd
from pp_bvd.integrate.members import Members

X = np.array([-1.0, 1.2])
NAMES = ["StudentT", "Gumbel", "Weibull", "CensoredNormal", "DiscreteWeibull", "GammaOrLaplace"]


@pytest.mark.parametrize("name", NAMES)
def test_the_variance_and_its_monte_carlo_error(name):
    entry = CATALOGUE[name]
    trace, e, s = members(240, 0.55, X, seed=3)
    result = bvd.decompose(trace, model=entry.model(X))
    pools = [pool(entry, each, s) for each in e]
    np.testing.assert_allclose(result.pointwise["variance"], [each[0] for each in pools], 1e-4)
    pulls = sum(
        mass[mass > 0] @ table(entry, y[mass > 0], each, s)
        for each, (_, y, mass) in zip(e, pools, strict=True)
    )
    # The draws are independent, which the estimate of their effective number only nearly finds.
    assert result.mcse["variance"] == pytest.approx(stats.sem(pulls), rel=0.25)


@pytest.mark.parametrize("width", [3, 12, 60])
def test_a_wide_student_t_takes_few_nodes(width, monkeypatch):
    mu, nodes, logp = np.random.default_rng(4).normal(0, width, (2000, 1)), [], Members.logp

    def counted(self, rows, y):
        nodes.append(y.size * (self.count == 2000))
        return logp(self, rows, y)

    monkeypatch.setattr(Members, "logp", counted)
    result = bvd.decompose(bvd.from_predictions([0.0], "StudentT", nu=4.0, mu=mu, sigma=1.0))
    t = np.linspace(-6, 6, 3001)
    log_pool = stats.t.logpdf(width * np.sinh(t), 4, mu).mean(0)
    expected = -special.logsumexp(log_pool, b=width * np.cosh(t) * (t[1] - t[0]))
    assert result.variance == pytest.approx(expected, 1e-5)
    assert sum(nodes) < (250 if width < 20 else 700)


def test_a_pool_far_from_every_member():
    mu = np.random.default_rng(5).normal(np.tile([-80, 100], 150), 3)[:, None]
    result = bvd.decompose(bvd.from_predictions([0.0], "SkewNormal", mu=mu, sigma=2.0, alpha=0.0))
    assert result.variance == pytest.approx(mu.var() / 8, 1e-6)
