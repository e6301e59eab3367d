"""What the rest of the package needs to know of a family of distributions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pp_bvd.arrays import Array, Params, kernels, spread_evenly
from pp_bvd.arrays.averages import count_rows, uniform
from pp_bvd.arrays.factored import Factored
from pp_bvd.integrate.members import Chart, Landmarks, Members
from pp_bvd.integrate.pool import integrate_pool, member_means
from pp_bvd.integrate.tabulate import tabulate


@dataclass(frozen=True)
class Pooled:
    """-log Z, with shape (rows, 1, 1), and KL(pool, member), of which it is the weighted mean."""

    variance: Array
    divergences: Factored
    # The squared standard error of the variance, where it was found by sampling.
    sampling_variance: Array | float = 0.0


@dataclass(frozen=True)
class BlockSize:
    """The most rows times members, and the most rows, that are worked on at once."""

    cells: int
    rows: int
    # From this many rows times members in all, compiled arithmetic repays loading Numba.
    compiled_from: int = 2**27


# The integrator needs many rows to spread its overhead over. A formula's block is large enough
# that threads seldom wait for the interpreter, and small enough for the cache.
FOR_INTEGRALS, FOR_FORMULAS = BlockSize(3 * 2**19, 512, 2**23), BlockSize(2**18, 2**16)


_PILOT, _OUTCOMES = 16, 6


class Family(ABC):
    """A log density. Unless a subclass knows better, its pool is found by integration."""

    name: str
    discrete = False
    # Whether an outcome is one of some classes, and whether those have an order.
    of_classes = ordered = False
    # Whether an outcome is an angle.
    circular = False
    event_ndim = 0
    block = FOR_INTEGRALS

    @abstractmethod
    def logp(self, params: Params, y: Array) -> Array:
        """Each member's log density, or log mass, at ``y``."""

    def checks(self, params: Params) -> list[Array]:
        """Flags that are false where a parameter is out of range, if ``logp`` would not be NaN."""
        return []

    def prepare(self, keyword: str, value: Array) -> dict[str, Array]:
        """Costly work on one keyword alone. It is done once if all rows share the value."""
        return {keyword: value}

    def parametrize(self, given: dict[str, Array]) -> Params:
        """Turn one set of prepared keywords into ``params``.

        A graph gives some with their link undone, such as ``log_mu``, which keeps their digits.
        """
        raise NotImplementedError

    def landmarks(self, params: Params) -> Landmarks:
        """Outcomes at which the density may change abruptly."""
        return Landmarks(breaks=[np.zeros((1, 1, 1))])

    def chart(self, params: Params) -> Chart | None:
        """Coordinates in which the integrator may make up members."""
        return None

    def pool(self, params: Params, weights: Array) -> Pooled:
        # The integrator passes over the members many times, so their layout repays a copy.
        packed = [kernels.packed(x) if x.dtype == float else x for x in params]
        variance, divergences = integrate_pool(self, packed, weights)
        return Pooled(variance, Factored(divergences))

    def expanded(self, params: Params, weights: Array, y: Array) -> tuple[Pooled, Factored] | None:
        """The pool and ``-logp``, where the work on the first gives the second for nothing."""
        return None

    def directions(self, params: Params, n_members: int) -> Iterable[Array]:
        """Each member's place along some directions, such that half a squared distance is KL.

        Each is (rows, members), with one row if all share it. In general it is the log density
        at some outcomes, centred over those, and scaled by the root of the
        pool's probability of each. In an exponential family that is the natural parameter times
        the root of its Fisher information.
        """
        chosen = spread_evenly(n_members, _PILOT)
        pilot, weights = (
            [x[..., chosen] if x.shape[-1] > 1 else x for x in params],
            uniform(len(chosen)),
        )
        y, chances = self.typical_outcomes(pilot, weights)
        logp = np.broadcast_to(
            self.logp(params, y), (count_rows(y, *params), y.shape[-2], n_members)
        )
        places = np.nan_to_num(logp - logp.mean(-1, keepdims=True), posinf=0, neginf=0)
        places = (places - (chances * places).sum(1, keepdims=True)) * np.sqrt(chances)
        # So few outcomes give the directions, but their scale is taken from the exact variance.
        rough = places[..., chosen].var(-1).sum(1) / 2
        ratio = self.pool(pilot, weights).variance[:, 0, 0] / rough
        return np.moveaxis(
            places * np.sqrt(np.where(np.isfinite(ratio), ratio, 1))[:, None, None], 1, 0
        )

    def typical_outcomes(self, params: Params, weights: Array) -> tuple[Array, Array]:
        """A few outcomes along the node axis, and the share of the pool that each stands for."""
        members = Members.of(self, params, weights)
        scores, chances = np.polynomial.hermite_e.hermegauss(_OUTCOMES)
        y = tabulate(members).quantile(np.tile(special.ndtr(scores), (members.n_rows, 1)))
        return y[..., None], (chances / chances.sum())[:, None]

    def mean(self, params: Params) -> Array:
        """Each member's mean."""
        return member_means(self, params)

    def class_log_probabilities(self, params: Params) -> Array:
        """For a family ``of_classes``, with the classes along a core axis."""
        raise NotImplementedError
