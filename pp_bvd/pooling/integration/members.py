"""The weighted members that the integrator works on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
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

    @classmethod
    def of(cls, family: Family, params: Params, weights: Array, n_rows: int = 1) -> Members:
        return cls(family, params, weights, max(n_rows, count_rows(weights, *params)))

    @property
    def count(self) -> int:
        return int(self.weights.shape[-1])

    def rows(self, rows: Array) -> Members:
        if len(rows) == self.n_rows:
            return self
        params = [of_rows(each, rows) for each in self.params]
        return Members(self.family, params, of_rows(self.weights, rows), len(rows))

    def subset(self, members: Array) -> Members:
        """Some members for each row, equally weighted."""
        params = [of_members(each, members) for each in self.params]
        weights = np.full((1, 1, members.shape[-1]), 1 / members.shape[-1])
        return Members(self.family, params, weights, self.n_rows)

    def logp(self, rows: Array | slice, y: Array) -> Array:
        """Each member's log density at ``y``, which has a line of nodes for each of ``rows``."""
        logp = self.family.integrand([of_rows(each, rows) for each in self.params], y[..., None])
        if not logp.max() < np.inf:
            # Overflow far out in a tail. Were there mass, the check of the total would miss it.
            logp = np.where(logp < np.inf, logp, -np.inf)
        return np.broadcast_to(logp, (*y.shape, self.count))

    def chunks(self, n_lines: int, n_nodes: int) -> Iterator[slice]:
        """Ranges of lines whose log densities fit in the cache."""
        step = max(1, _CHUNK_CELLS // (n_nodes * self.count))
        return (slice(start, start + step) for start in range(0, n_lines, step))
