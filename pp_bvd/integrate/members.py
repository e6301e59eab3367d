"""The weighted members that the integrator works on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from pp_bvd.arrays import Array, Params
from pp_bvd.arrays.averages import count_rows, of_members, of_rows
from pp_bvd.workers import stop_if_abandoned

_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class Landmarks:
    """Outcomes of interest, each an array over rows and members."""

    breaks: list[Array] = field(default_factory=list)  # may be a kink or the edge of the support
    centres: list[Array] = field(default_factory=list)  # may be near a mode
    atoms: list[Array] = field(default_factory=list)  # may hold mass of its own


@dataclass(frozen=True)
class Chart:
    """A few real numbers that fix a member's density in a row, each over rows and members."""

    coordinates: list[Array]
    # What else that takes, which is the same for all members.
    data: list[Array]
    params_at: Callable[[list[Array], list[Array]], Params]


class Density(Protocol):
    """All that the integrator knows of a family."""

    discrete: bool

    def logp(self, params: Params, y: Array) -> Array: ...

    def landmarks(self, params: Params) -> Landmarks: ...

    def chart(self, params: Params) -> Chart | None: ...


@dataclass(frozen=True)
class Members[D: Density]:
    family: D
    params: Params
    weights: Array
    n_rows: int
    # Outcomes that may hold mass of their own, as (rows, count).
    atoms: Array | None = None

    @staticmethod
    def of[F: Density](family: F, params: Params, weights: Array, n_rows: int = 1) -> Members[F]:
        return Members(family, params, weights, max(n_rows, count_rows(weights, *params)))

    @property
    def count(self) -> int:
        return int(self.weights.shape[-1])

    def rows(self, rows: Array) -> Members[D]:
        return self if len(rows) == self.n_rows else self.part(rows)

    def part(self, rows: Array | slice) -> Members[D]:
        params, count = [of_rows(x, rows) for x in self.params], len(np.arange(self.n_rows)[rows])
        atoms = None if self.atoms is None else self.atoms[rows]
        return Members(self.family, params, of_rows(self.weights, rows), count, atoms)

    def subset(self, members: Array) -> Members[D]:
        """Some members for each row, equally weighted."""
        params = [of_members(each, members) for each in self.params]
        weights = np.full((1, 1, members.shape[-1]), 1 / members.shape[-1])
        return replace(self, params=params, weights=weights)

    def logp(self, rows: Array | slice, y: Array) -> Array:
        """Each member's log density at ``y``, which has a line of nodes for each of ``rows``."""
        if self.atoms is None or y.size * self.count < _CHUNK_CELLS // 16:
            return self._logp(rows, y)
        on_atom = (y[..., None] == self.atoms[rows][:, None]).any(-1)
        if not on_atom.any():
            return self._logp(rows, y)
        # An atom's mass is often a costly distribution function, which other nodes are spared.
        logp = np.empty((*y.shape, self.count))
        if not on_atom.all():
            logp[:] = self._logp(rows, np.where(on_atom, y[~on_atom][0], y))
        lines, places = np.arange(self.n_rows)[rows][np.nonzero(on_atom)[0]], y[on_atom]
        # All nodes of an atom's panel are at one place.
        new = np.r_[True, (np.diff(lines) != 0) | (np.diff(places) != 0)]
        logp[on_atom] = self._logp(lines[new], places[new, None])[new.cumsum() - 1, 0]
        return logp

    def _logp(self, rows: Array | slice, y: Array) -> Array:
        stop_if_abandoned()
        logp = self.family.logp([of_rows(each, rows) for each in self.params], y[..., None])
        if not logp.max() < np.inf:
            # Overflow far out in a tail. Were there mass, the check of the total would miss it.
            logp = np.where(logp < np.inf, logp, -np.inf)
        shape = (*y.shape, self.count)
        return logp if logp.shape == shape else np.broadcast_to(logp, shape)

    def chunks(self, n_lines: int, n_nodes: int) -> Iterator[slice]:
        """Ranges of lines whose log densities fit in the cache."""
        step = max(1, _CHUNK_CELLS // (n_nodes * self.count))
        return (slice(start, start + step) for start in range(0, n_lines, step))
