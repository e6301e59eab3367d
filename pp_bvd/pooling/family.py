"""What the rest of the package needs to know of a family of distributions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pp_bvd.expressions import Array, kernels
from pp_bvd.pooling.integration.pool import integrate_pool, member_means
from pp_bvd.pooling.integration.survey import Landmarks
from pp_bvd.pooling.weights import Params


@dataclass(frozen=True)
class Pooled:
    """-log Z, with shape (rows, 1, 1), and KL(pool, member), of which it is the weighted mean."""

    variance: Array
    divergences: Array
    # The squared standard error of the variance, where it was found by sampling.
    sampling_variance: Array | float = 0.0


class Family(ABC):
    """A log density. Unless a subclass knows better, its pool is found by integration."""

    name: str
    discrete = False
    event_ndim = 0
    # Rows times members in a block. The integrator needs many rows to spread its overhead over.
    block_cells = 3 * 2**18
    block_rows = 256

    @abstractmethod
    def logp(self, params: Params, y: Array) -> Array:
        """Each member's log density, or log mass, at ``y``."""

    def integrand(self, params: Params, y: Array) -> Array:
        """``logp`` without any rounding that it keeps in order to match PyMC's own."""
        return self.logp(params, y)

    def landmarks(self, params: Params) -> Landmarks:
        """Outcomes at which the density may change abruptly."""
        return Landmarks(breaks=[np.zeros((1, 1, 1))])

    def pool(self, params: Params, weights: Array) -> Pooled:
        # The integrator passes over the members many times, so their layout repays a copy.
        packed = [kernels.as_float(x) if x.dtype == float else x for x in params]
        return Pooled(*integrate_pool(self, packed, weights))

    def mean(self, params: Params) -> Array:
        """Each member's mean."""
        return member_means(self, params)
