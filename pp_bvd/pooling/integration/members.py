"""The weighted members that the integrator works on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pp_bvd.expressions import Array
from pp_bvd.pooling.weights import Params, count_rows, of_members, of_rows

if TYPE_CHECKING:
    from pp_bvd.pooling.family import Family

_CHUNK_CELLS = 2**17


@dataclass(frozen=True)
class Members:
    family: Family
    params: Params
    weights: Array
    n_rows: int
    # Outcomes that may hold mass of their own, as (rows, count).
    atoms: Array | None = None

    @classmethod
    def of(cls, family: Family, params: Params, weights: Array, n_rows: int = 1) -> Members:
        return cls(family, params, weights, max(n_rows, count_rows(weights, *params)))

    @property
    def count(self) -> int:
        return int(self.weights.shape[-1])

    def rows(self, rows: Array) -> Members:
        return self if len(rows) == self.n_rows else self.part(rows)

    def part(self, rows: Array | slice) -> Members:
        params, count = [of_rows(x, rows) for x in self.params], len(np.arange(self.n_rows)[rows])
        atoms = None if self.atoms is None else self.atoms[rows]
        return Members(self.family, params, of_rows(self.weights, rows), count, atoms)

    def subset(self, members: Array) -> Members:
        """Some members for each row, equally weighted."""
        params = [of_members(each, members) for each in self.params]
        weights = np.full((1, 1, members.shape[-1]), 1 / members.shape[-1])
        return replace(self, params=params, weights=weights)

    def logp(self, rows: Array | slice, y: Array) -> Array:
        """Each member's log density at ``y``, which has a line of nodes for each of ``rows``."""
        if self.atoms is None or y.size * self.count < _CHUNK_CELLS // 8:
            return self._logp(rows, y)
        on_atom = (y[..., None] == self.atoms[rows][:, None]).any(-1)
        if on_atom.all() or not on_atom.any():
            return self._logp(rows, y)
        # An atom's mass is often a costly distribution function, which other nodes are spared.
        logp = np.array(self._logp(rows, np.where(on_atom, y[~on_atom][0], y)))
        lines = np.arange(self.n_rows)[rows][np.nonzero(on_atom)[0]]
        logp[on_atom] = self._logp(lines, y[on_atom][:, None])[:, 0]
        return logp

    def _logp(self, rows: Array | slice, y: Array) -> Array:
        logp = self.family.integrand([of_rows(each, rows) for each in self.params], y[..., None])
        if not logp.max() < np.inf:
            # Overflow far out in a tail. Were there mass, the check of the total would miss it.
            logp = np.where(logp < np.inf, logp, -np.inf)
        shape = (*y.shape, self.count)
        return logp if logp.shape == shape else np.broadcast_to(logp, shape)

    def chunks(self, n_lines: int, n_nodes: int) -> Iterator[slice]:
        """Ranges of lines whose log densities fit in the cache."""
        step = max(1, _CHUNK_CELLS // (n_nodes * self.count))
        return (slice(start, start + step) for start in range(0, n_lines, step))
