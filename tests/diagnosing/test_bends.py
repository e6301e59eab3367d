"""A curved prediction has more principal directions than parameters. No prior acts along those."""

import numpy as np

from pp_bvd.diagnosing.prior import PriorBias
from pp_bvd.diagnosing.spectrum import Spectrum


def test_a_slope_along_a_bend_is_no_bias_of_the_prior():
    z = np.random.default_rng(0).normal(size=(2000, 4))
    # The last is an effect times its scale, which has heavy tails and yet moves freely.
    places = np.c_[z[:, :3], z[:, 0] * z[:, 1], z[:, 2] ** 2, z[:, 3] * np.exp(z[:, 2] / 2)]
    places = (places - places.mean(0)) / places.std(0)
    settled = np.array([1, 1, 0.9, 0.01, 0.01, 0.01])
    spectrum = Spectrum(settled, places, np.array([0, 0, 0, 0.5, 0.5, 0]), 0.0, {})
    assert spectrum.are_bends().tolist() == [False, False, False, True, True, False]
    assert PriorBias.of(spectrum).total == 0
    held_back = Spectrum(settled, places, np.array([0, 0, 0, 0, 0, 0.5]), 0.0, {})
    assert PriorBias.of(held_back).in_conflict
