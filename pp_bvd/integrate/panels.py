"""Stretches of the outcome's axis, each with a 16-point rule and a test of that rule."""

from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from pp_bvd.arrays import Array

ORDER = 16
_POINTS, _WEIGHTS = legendre.leggauss(ORDER)
# Carries values at the points to Legendre coefficients. The last two show what a rule misses.
_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(_POINTS, ORDER - 1))


@dataclass(frozen=True)
class Table:
    """Arrays that share their first axis."""

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    @classmethod
    def join(cls, *parts: Self) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Panels(Table):
    """Each panel covers ``anchor + sign * distance``, for distances from ``near`` to ``far``.

    A continuous panel is linear if it touches its anchor and logarithmic otherwise, which suits
    both poles and heavy tails. One with ``far == 0`` is a possible atom. A discrete panel
    includes ``near`` but not ``far``.
    """

    row: Array
    anchor: Array
    sign: Array
    near: Array
    far: Array

    @property
    def is_atom(self) -> Array:
        return self.far == 0

    @property
    def is_pole(self) -> Array:
        """Whether a power law stands for the density. The survey marks these by their width."""
        return np.asarray((self.near == 0) & (self.far == pole_width(self.anchor)))

    def order(self) -> Array:
        """Sorts by row, then by outcome."""
        return np.lexsort((self.sign * (self.near + self.far), self.anchor, self.row))

    def at(self, t: Array, discrete: bool) -> tuple[Array, Array]:
        """The outcomes at ``t`` in (-1, 1), in rising order, and their derivative."""
        near, far, sign = self.near[:, None], self.far[:, None], self.sign[:, None]
        share = (1 + sign * t) / 2
        if discrete:
            distance, slope = near - 0.5 + share * (far - near), (far - near) / 2 + 0 * t
        else:
            span = np.log(far) - np.log(near)
            distance = np.where(near > 0, np.exp(np.log(near) + share * span), share * far)
            slope = np.where(near > 0, distance * span, far) / 2
        return self.anchor[:, None] + sign * distance, slope

    def rule(self, discrete: bool) -> tuple[Array, Array, Array]:
        """Nodes and weights, and two more sets of weights whose sums vanish if the rule is good."""
        if discrete:
            widths, which = np.unique(self.far - self.near, return_inverse=True)
            rules = [_integer_rule(int(width)) for width in widths]
            offsets, weights, matrices = (np.array(part) for part in zip(*rules, strict=True))
            start = self.anchor + np.where(self.sign > 0, self.near, 1 - self.far)
            probes = matrices[:, -2:] * np.where(widths > ORDER, widths / 2, 0)[:, None, None]
            return start[:, None] + offsets[which], weights[which], probes[which]
        y, slope = self.at(_POINTS, discrete)
        # A node that rounds onto its anchor would read the atom or the pole that is there.
        slope[y == self.anchor[:, None]] = 0
        weights = slope * _WEIGHTS
        weights[self.is_atom, 0] = 1
        return y, weights, slope[:, None] * _TO_COEFFICIENTS[-2:]

    def coefficients(self, mass: Array, discrete: bool) -> Array:
        """The Legendre series, in ``t``, of the density that put ``mass`` on the nodes."""
        if not discrete:
            return np.asarray((mass / _WEIGHTS) @ _TO_COEFFICIENTS.T)
        series = np.zeros_like(mass)
        widths = self.far - self.near
        for width in np.unique(widths[widths > ORDER]):
            _, weights, matrix = _integer_rule(int(width))
            series[widths == width] = (mass[widths == width] / weights) @ matrix.T * (width / 2)
        return series

    def can_split(self, discrete: bool) -> Array:
        width = self.far - self.near
        if discrete:
            return width > ORDER
        return (width > 256 * np.spacing(np.abs(self.anchor) + self.far)) & ~self.is_pole

    def split(self, discrete: bool) -> Panels:
        if discrete:
            middle = np.floor((self.near + self.far) / 2)
        else:
            middle = np.where(self.near > 0, np.sqrt(self.near) * np.sqrt(self.far), self.far / 4)
        return Panels.join(
            Panels(self.row, self.anchor, self.sign, self.near, middle),
            Panels(self.row, self.anchor, self.sign, middle, self.far),
        )


def pole_width(anchor: Array) -> Array:
    """Narrow enough for a power law to hold, and wide enough for rounding not to hide it."""
    return np.asarray(np.maximum(1.1e-7 * np.abs(anchor), 1.1e-280))


@lru_cache(maxsize=4096)
def _integer_rule(width: int) -> tuple[Array, Array, Array]:
    """Integer nodes and weights that sum any polynomial of degree 15 over ``range(width)``."""
    steps = np.arange(ORDER)
    if width <= ORDER:
        return np.minimum(steps, width - 1.0), 1.0 * (steps < width), np.zeros((ORDER, ORDER))
    # Chebyshev's spacing, on top of one step a node so that no two nodes meet.
    spread = (1 - np.cos(np.pi * steps / (ORDER - 1))) / 2
    offsets = steps + np.round(spread * (width - ORDER))
    matrix = np.linalg.inv(legendre.legvander((2 * offsets + 1) / width - 1, ORDER - 1))
    if width <= 4096:
        sums = legendre.legvander((2 * np.arange(width) + 1) / width - 1, ORDER - 1).sum(0)
    else:
        # Euler-Maclaurin: the integral, less the change in slope.
        sums = width * (steps == 0) - (steps % 2 == 0) * steps * (steps + 1) / (12.0 * width)
    return offsets, sums @ matrix, matrix
