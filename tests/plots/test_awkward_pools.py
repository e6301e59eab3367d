"""Pools that a plain curve would misrepresent."""

import numpy as np
import pytest
from scipy import stats

import pp_bvd as bvd


def axes_of(pool, *args):
    return bvd.plot_pool(pool, *args, backend="matplotlib").viz["figure"].item().axes[0]


def test_angles_are_drawn_on_the_circle():
    x = np.linspace(0, 1, 25)
    mu = 2.5 + 1.5 * x + np.array([[-0.2], [0.2]])
    pool = bvd.log_pool(bvd.from_predictions(np.full(25, 3.0), "VonMises", mu=mu, kappa=2.0))
    axes = axes_of(pool, x)
    drawn = axes.lines[0].get_ydata()
    visible = np.sort(drawn[np.abs(drawn) < np.pi])
    np.testing.assert_allclose(visible, np.sort(np.angle(np.exp(1j * mu.mean(0)))))
    band = axes.collections[0].get_paths()[0].vertices
    width = np.ptp(band[band[:, 0] == 0, 1])
    assert width == pytest.approx(2 * stats.vonmises.ppf(0.95, 2 * np.cos(0.2)))


def test_a_heap_of_zeros_is_drawn_and_named():
    trace = bvd.from_predictions(
        [50], "ZeroInflatedNegativeBinomial", psi=0.6, mu=[[900.0], [1100.0]], alpha=4.0
    )
    axes = axes_of(bvd.log_pool(trace))
    assert max(np.nanmax(line.get_ydata()) for line in axes.lines[:3]) == pytest.approx(0.4, 0.02)
    assert [each.get_text().strip() for each in axes.texts] == ["P(0) = 0.40"]
