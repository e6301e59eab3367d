"""The pool as a distribution: its moments, quantiles and draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import average
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import ORDER, Panels
from pp_bvd.integrate.pool import MOMENT_DEPTH, integrate, settles
from pp_bvd.integrate.survey import survey

_CHUNK = 2**14


@dataclass(frozen=True)
class Tabulated:
    """Univariate pools, as their mass on the nodes of the integrator's panels, in order."""

    panels: Panels
    mass: Array
    discrete: bool
    # For each row. A moment that does not exist is NaN or infinite. The support is (rows, 2).
    mean: Array
    variance: Array
    support: Array
    # For angles, the mass below the point that is opposite the mean direction. Otherwise NaN.
    before_cut: Array

    def quantile(self, q: Array) -> Array:
        """``q`` and the result are (rows, points). A pool that does not exist gives NaN.

        Angles are counted from half a turn before their mean direction.
        """
        if np.isnan(self.before_cut).all():
            return self._on_the_line(q)
        turns, rest = np.divmod(q + self.before_cut[:, None], 1)
        return self._on_the_line(rest) + 2 * np.pi * (turns - (self.mean[:, None] < 0))

    def _on_the_line(self, q: Array) -> Array:
        row, share = self.panels.row, self.mass.sum(1)
        bounds = np.searchsorted(row, np.arange(len(q) + 1))
        result = np.full(q.shape, np.nan)
        chosen, rest, rows = [], [], []
        for k, (start, stop) in enumerate(pairwise(bounds)):
            held = start + np.flatnonzero(share[start:stop] > 0)
            if held.size:
                ends = np.cumsum(share[held])
                at = np.minimum(np.searchsorted(ends, q[k] * ends[-1]), len(held) - 1)
                chosen.append(held[at])
                rest.append(q[k] * ends[-1] - (ends - share[held])[at])
                rows.append(k)
        if rows:
            panels, left = np.concatenate(chosen), np.concatenate(rest)
            series = self._cumulative()
            found = [
                self._invert(panels[k : k + _CHUNK], left[k : k + _CHUNK], series)
                for k in range(0, len(panels), _CHUNK)
            ]
            result[rows] = np.concatenate(found).reshape(len(rows), -1)
        ends = np.where(q == 0, self.support[:, :1], self.support[:, 1:])
        return np.where((q == 0) | (q == 1), ends, result)

    def _cumulative(self) -> Array:
        density = self.panels.coefficients(self.mass, self.discrete)
        series = legendre.legint(density, lbnd=-1, axis=1)
        if self.discrete:
            # Euler-Maclaurin's step from an integral to a sum over integers.
            slope = (
                legendre.legder(density, axis=1)
                / (6 * (self.panels.far - self.panels.near) ** 2)[:, None]
            )
            series[:, : ORDER - 1] -= slope
            series[:, 0] += legendre.legval(-1.0, slope.T)
        return series

    def _invert(self, which: Array, wanted: Array, series: Array) -> Array:
        panels, coefficients = self.panels[which], series[which].T
        low, high = np.full(len(which), -1.0), np.ones(len(which))
        slope = legendre.legder(coefficients)
        t = np.clip(2 * wanted / self.mass[which].sum(1) - 1, -1, 1)
        for _ in range(60):
            miss = legendre.legval(t, coefficients, tensor=False) - wanted
            low, high = np.where(miss < 0, t, low), np.where(miss < 0, high, t)
            newton = t - miss / legendre.legval(t, slope, tensor=False)
            before, t = t, np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
            if not (np.abs(t - before)[coefficients.any(0) & ~panels.is_atom] > 1e-11).any():
                break
        y = panels.at(t[:, None], self.discrete)[0][:, 0]
        if not self.discrete:
            return np.where(panels.is_atom, panels.anchor, y)
        first = panels.anchor + np.where(panels.sign > 0, panels.near, 1 - panels.far)
        width = panels.far - panels.near
        steps = (np.cumsum(self.mass[which], 1) < wanted[:, None] - 1e-14).sum(1)
        steps = np.where(width <= ORDER, steps, np.ceil(y - 0.5 - 1e-9) - first)
        return np.asarray(first + np.clip(steps, 0, width - 1))


def wrapped(angle: Array) -> Array:
    """In [-pi, pi)."""
    return np.asarray((angle + np.pi) % (2 * np.pi) - np.pi)


def tabulate_angles(members: Members) -> Tabulated:
    """With the mean direction as the mean, and the variance of the angle from it."""

    def total(table: Tabulated, fn: Callable[[Array, Array], Array]) -> Array:
        row, y = table.panels.row, table.panels.rule(False)[0]
        return np.bincount(row, (table.mass * fn(row, y)).sum(1), members.n_rows)

    table = tabulate(members)
    mean = np.arctan2(total(table, lambda _, y: np.sin(y)), total(table, lambda _, y: np.cos(y)))
    # No panel may span the point where the angle from the mean jumps.
    cut = wrapped(mean + np.pi)[:, None]
    table = tabulate(members, cut)
    variance = total(table, lambda row, y: np.square(wrapped(y - mean[row, None])))
    return replace(
        table, mean=mean, variance=variance, before_cut=total(table, lambda row, y: y < cut[row])
    )


def tabulate(members: Members, extra_anchors: Array | None = None) -> Tabulated:
    anchors = survey(members).anchors
    origin = np.nanmean(anchors, 1)

    def powers(rows: Array, y: Array, _: Array) -> list[Array]:
        return [y - origin[rows, None], np.square(y - origin[rows, None])]

    mean, variance = np.full((2, members.n_rows), np.nan)
    tables, masses = [], []
    for part in integrate(members, powers, MOMENT_DEPTH, extra_anchors=extra_anchors):
        rule = part.rule
        done = rule.converged & np.isfinite(rule.variance)
        centre = origin[part.rows] + rule.total(rule.statistics[:, 0])
        squares = np.square(rule.y - centre[rule.panels.row, None])
        spread = np.where(settles(rule, squares), rule.total(squares), np.inf)
        mean[part.rows[done]] = np.where(settles(rule, np.sqrt(squares)), centre, np.nan)[done]
        variance[part.rows[done]] = spread[done]
        kept = done[rule.panels.row] & (rule.mass.sum(1) > 1e-30)
        panels = rule.panels[kept]
        tables.append(
            Panels(part.rows[panels.row], panels.anchor, panels.sign, panels.near, panels.far)
        )
        masses.append(rule.mass[kept])
    joined = Panels.join(*tables)
    order = joined.order()
    joined, mass = joined[order], np.concatenate(masses)[order]
    support = _support(members, anchors, joined, mass)
    return Tabulated(
        joined,
        mass,
        members.family.discrete,
        mean,
        variance,
        support,
        np.full(members.n_rows, np.nan),
    )


def _support(members: Members, anchors: Array, panels: Panels, mass: Array) -> Array:
    """On each side, the nearest anchor past the mass beyond which the pool is nil, or infinity."""
    discrete, ends = members.family.discrete, []
    y = panels.rule(discrete)[0]
    for sign in (-1, 1):
        last = np.full(members.n_rows, -np.inf)
        np.maximum.at(last, panels.row, np.where(mass > 0, sign * y, -np.inf).max(1))
        # A count's break may be written as the first value outside, or as the last one inside.
        at = np.hstack([np.round(anchors) + k for k in (-1, 0, 1)]) if discrete else anchors
        beyond = at + sign * (1 if discrete else 1e-9 * np.abs(at - sign * last[:, None]) + 1e-9)
        nil = np.isneginf(average(members.logp(slice(None), beyond), members.weights)[..., 0])
        end = np.where(nil & (sign * at >= last[:, None]), sign * at, np.inf).min(1)
        ends.append(np.where(np.isfinite(last), sign * end, np.nan))
    return np.stack(ends, 1)
