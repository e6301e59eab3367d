"""Axes in which NUTS needs few steps, and next to no tuning."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pp_bvd.arrays import Array

# Beyond this many parameters a matrix costs more than it saves, so each is only scaled.
MOST_ROTATED = 100


@dataclass(frozen=True)
class Frame:
    """The sampler moves in ``z``. ``axes`` is a matrix, or else its diagonal."""

    origin: Array
    axes: Array
    # Whether it comes from a posterior much like the one to be sampled.
    is_adapted: bool = False

    @classmethod
    def plain(cls, origin: Array) -> Self:
        count = len(origin)
        return cls(origin, np.eye(count) if count <= MOST_ROTATED else np.ones(count))

    def parameters(self, z: Array) -> Array:
        """For ``z`` as (parameters, chains, draws)."""
        moved = (
            np.tensordot(self.axes, z, 1) if self.axes.ndim == 2 else self.axes[:, None, None] * z
        )
        return np.asarray(self.origin[:, None, None] + moved)

    def adapted_to(self, theta: Array) -> Frame:
        """The frame in which these draws, (parameters, draws), are uncorrelated and of one size."""
        mean = theta.mean(1)
        if self.axes.ndim == 1:
            return Frame(mean, theta.std(1), True)
        z = np.linalg.solve(self.axes, theta - mean[:, None])
        values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(z)))
        # Chance alone spreads the eigenvalues this far (Marchenko and Pastur 1967).
        reach = np.sqrt(len(z) / z.shape[1])
        lengths = np.sqrt(np.maximum(values, 1e-8))
        lengths[np.abs(lengths - 1) < reach] = 1
        whitening = z.std(1)[:, None] * (vectors * lengths) @ vectors.T
        return Frame(mean, self.axes @ whitening, True)
