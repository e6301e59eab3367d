"""The rewrites for mixtures of few components, and for censored tails."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from pp_bvd.arrays import Axes
from pp_bvd.graphs.batched import Batched
from pp_bvd.graphs.cheaper import Cheaper
from pp_bvd.graphs.rewriting import Variation, rebuild, stabilised


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("stacked", [False, True])
def test_the_rewrite_keeps_every_value(count, stacked):
    y, mu = pt.dscalar(), pt.tensor(dtype="float64", shape=(count,))
    logs = pt.stack([-abs(y - mu[k]) for k in range(count)]) if stacked else -abs(y - mu)
    inputs = {y: Axes.NODE | Axes.ROW, mu: Axes.MEMBER}
    graph = rebuild(stabilised([pt.logsumexp(logs)]), Cheaper(Variation(inputs)))
    at = np.array([-2000.0, -1, 0.3, 60, np.inf]).reshape(1, -1, 1)
    centres = np.random.default_rng(0).normal(0, [1e-3, 1, 40, 900], (count, 1, 1, 4))
    (found,) = Batched(inputs, graph)(at, centres)
    np.testing.assert_allclose(found, special.logsumexp(-abs(at - centres), 0), 1e-14, 1e-15)


@pytest.mark.parametrize("at", [[1e-9, 0.5, 30], [-1, 0, 2, 720, 900]])
def test_a_censored_tail_keeps_pymcs_values(at):
    y, rate = pt.dscalar(), pt.dscalar()
    inputs = {y: Axes.NODE | Axes.ROW, rate: Axes.MEMBER}
    tail = pt.log1mexp(pt.switch(y < 0, -np.inf, pt.log1mexp(-rate * y)))
    graphs = [tail, *rebuild([tail], Cheaper(Variation(inputs)))]
    values = np.reshape(at, (1, -1, 1)).astype(float), np.array([[[1.0, 1.02]]])
    np.testing.assert_allclose(*(Batched(inputs, [each])(*values)[0] for each in graphs), 1e-12)
