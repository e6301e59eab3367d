"""Mass that lies closer to a pole than floating point can tell apart.

A density like ``(1 - y) ** -0.95`` has a sixth of its mass between 1 and the float below it. So the
panel that touches such a pole is not split. A power law is fitted on it, and integrated exactly.
"""

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import average
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import Panels, pole_width

# Panels get about this much closer to an anchor than a pole's width, and may miss this much mass.
_RESOLVED, _MISSED = 1e-6, 1e-7
_STEP = 8.0


def find_poles(sides: Panels, leader: Members, extremes: Members) -> Array:
    """The sides on which the leader follows a power law, and some member has mass out of reach."""
    distance = pole_width(sides.anchor)[:, None] / _STEP ** np.arange(3)
    y = sides.anchor[:, None] + sides.sign[:, None] * distance
    logp = np.concatenate([each.logp(sides.row, y) for each in (leader, extremes)], -1)
    mass = logp + np.log(np.abs(y - sides.anchor[:, None]))[..., None]
    power, again = -np.diff(mass, axis=1).swapaxes(0, 1) / np.log(_STEP)
    hidden = (power > 0) & (np.exp(mass[:, 0]) * _RESOLVED**power > _MISSED * power)
    straight = np.abs(power - again)[:, 0] < 1e-4
    return np.asarray(straight & hidden.any(1) & (sides.far > 100 * distance[:, 0]))


class PowerLaws:
    """Least squares in the log of the distance, on the nodes of some panels at poles."""

    def __init__(self, panels: Panels, y: Array, weight: Array) -> None:
        self._width = panels.far[:, None]
        self._shares = weight / self._width
        logs = np.log(np.abs(y - panels.anchor[:, None]) / self._width)
        self._mean = self._dot(logs, np.ones(1))
        self._line = logs - self._mean
        self._slope = self._line / self._dot(self._line, self._line)

    def _dot(self, a: Array, b: Array) -> Array:
        return np.vecdot(self._shares, a * b)[..., None]

    def _power(self, logp: Array) -> Array:
        """The mass within a distance grows as this power of it."""
        power = 1 + self._dot(self._slope, logp)
        return np.where((power > 0) & (power < np.inf), power, 1)

    def flattened(self, logp: Array) -> Array:
        """The log of a level density with the same mass, plus whatever the fit left over."""
        power = self._power(logp)
        return np.asarray(logp - (power - 1) * (self._line + self._mean) - np.log(power))

    def pools(self, logp: Array, weights: Array) -> tuple[Array, Array]:
        """The members' log geometric mean and their arithmetic mean, both flattened."""
        each = np.moveaxis(self.flattened(np.moveaxis(logp, -1, 0)), 0, -1)
        return self.flattened(average(logp, weights)[..., 0]), average(np.exp(each), weights)[
            ..., 0
        ]

    def rule(self, log_pool: Array) -> tuple[Array, Array]:
        """Weights that give a log density its mean under the pool, and probes of any curvature."""
        power = self._power(log_pool)
        weight = self._width * self._shares * (1 - (1 / power + self._mean) * self._slope)
        curve = self._line**2 - self._dot(self._line, self._line)
        curve -= self._dot(curve, self._slope) * self._line
        probe = self._width * self._shares * curve / (self._dot(curve, curve) * power)
        return weight, probe[:, None]
