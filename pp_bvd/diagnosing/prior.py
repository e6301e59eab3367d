"""What the prior costs, and what more rows would gain, from a quadratic log-likelihood.

Along a direction of which the data settle the share l, the fit's variance costs l^2 / 2 nats. The
prior holds the fit where the log-likelihood still has a slope, g in the same units. Noise alone
gives g^2 the mean (1 - l)^2, and half of the rest is the prior's bias. With c times the rows the
precision grows by D = 1 + (c - 1) l, and the two become c l^2 / (2 D^2) and bias / D^2.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.spectrum import Spectrum

_FALSE_ALARMS, _LEAST_GAIN = 0.002, 2.0
_WIDER = np.geomspace(1, 1e4, 41)


@dataclass(frozen=True)
class Directions:
    """The data's share of each direction, and the variance and the prior's bias along it."""

    settled: Array
    variance: Array
    bias: Array

    def left(self, factor: float) -> float:
        """The avoidable loss on today's rows, were there ``factor`` times as many."""
        growth = 1 + (factor - 1) * np.minimum(self.settled, 1)
        return float(((factor * self.variance + self.bias) / growth**2).sum())

    def gain_from_rows(self, factor: float) -> float:
        gain = self.left(1) - self.left(factor)
        # Estimates of the bias along single directions are noisy, and may be negative.
        return max(gain, 0) if factor >= 1 else min(gain, 0)

    def gain_from_widening(self) -> float:
        """From the best multiple of the prior's scale. It trades bias for variance."""
        share, weight = np.minimum(self.settled, 1), _WIDER[:, None] ** -2
        precision = share + weight * (1 - share)
        left = ((self.variance + weight**2 * self.bias) / precision**2).sum(1)
        return float(left[0] - left.min())


@dataclass(frozen=True)
class PriorBias:
    """For each direction of a spectrum."""

    # From the posterior mean to the likelihood's peak, in posterior standard deviations.
    steps: Array
    # Twice the nats that this step gains in sample, and what noise alone would give.
    squares: Array
    expected: Array
    se: float
    # Whether the data lie further from the prior than it allows, and by enough to matter.
    in_conflict: bool

    @classmethod
    def of(cls, spectrum: Spectrum) -> PriorBias:
        share, slopes = spectrum.settled, spectrum.slopes
        noise = spectrum.slope_noise / share
        # Where the data have next to no say, Monte Carlo noise may swamp the slope.
        known = ((noise < 1) | (slopes**2 > 25 * spectrum.slope_noise)) & ~spectrum.are_bends()
        squares = np.where(known, slopes**2 / share, 0)
        spread = np.where(known, np.maximum(1 - share, 0) ** 2 + noise, 0)
        expected = np.where(known, (1 - share) ** 2 - spectrum.square_noise(), 0)
        expected = np.where(known, np.clip(expected, 0, spread) + noise, 0)
        excess = squares - expected
        se = np.sqrt(max((4 * excess * spread).sum(), 0) + (2 * spread**2).sum()) / 2
        # Were the truth a draw from the prior, each square would be (1 - l) times a chi-square.
        allowed = np.where(known, np.maximum(1 - share, 0.05) + noise, 0)
        conflict = excess.sum() / 2 > _LEAST_GAIN and _is_beyond(squares.sum(), allowed)
        return cls(np.where(known, slopes / share, 0), squares, expected, float(se), bool(conflict))

    @property
    def total(self) -> float:
        return max(float((self.squares - self.expected).sum() / 2), 0)

    def share_of(self, term: Array, settled: Array) -> float:
        """``term`` is its matrix from `Spectrum.shares`."""
        return float(self.steps @ term @ self.steps - term.diagonal() / settled @ self.expected) / 2


def _is_beyond(value: float, weights: Array) -> bool:
    """For a weighted sum of chi-squares, by Satterthwaite's (1946) approximation."""
    scale = np.square(weights).sum() / weights.sum()
    return bool(stats.chi2.sf(value / scale, weights.sum() / scale) < _FALSE_ALARMS)


def scaled_to(total: float, parts: Array) -> Array:
    """The parts, stretched so that they add up to a total that is known better than they are."""
    return np.asarray(parts * (total / parts.sum() if parts.sum() > 0 else 0))
