"""The ways to weight the members of a block of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import xarray as xr

from pp_bvd.arguments import one_of
from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import uniform
from pp_bvd.arrays.readers import Reader
from pp_bvd.labels.rows import RowError
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.record import RESAMPLED
from pp_bvd.weights.psis import FEWEST_LOO_DRAWS, leave_one_out, relative_efficiency


class Weighting(ABC):
    # The value of `evaluate` that it stands for.
    name: str

    def readers(self) -> list[Reader]:
        """What ``weigh`` has to be given of each block."""
        return []

    @abstractmethod
    def weigh(
        self, n_members: int, logp: Callable[[], Array], *given: Array
    ) -> tuple[Array, dict[str, Array]]:
        """The weights, and what a result should say of each row's."""


@dataclass(frozen=True)
class Uniform(Weighting):
    name: str = "in_sample"

    def weigh(
        self, n_members: int, logp: Callable[[], Array], *given: Array
    ) -> tuple[Array, dict[str, Array]]:
        return uniform(n_members), {}


@dataclass(frozen=True)
class LeaveOneOut(Weighting):
    """Posterior draws, reweighted by PSIS. ``r_eff`` is ArviZ's relative efficiency."""

    r_eff: float
    name = "loo"

    def weigh(
        self, n_members: int, logp: Callable[[], Array], *given: Array
    ) -> tuple[Array, dict[str, Array]]:
        weights, pareto_k = leave_one_out(logp(), self.r_eff)
        return weights, {"pareto_k": pareto_k}


@dataclass(frozen=True)
class OutOfBag(Weighting):
    """Equal weights for the refits that left a row out."""

    left_out: Reader
    name = "out_of_bag"

    def readers(self) -> list[Reader]:
        return [self.left_out]

    def weigh(
        self, n_members: int, logp: Callable[[], Array], *given: Array
    ) -> tuple[Array, dict[str, Array]]:
        (left_out,) = given
        counts = left_out.sum((1, 2))
        if not counts.all():
            message = "Every refit saw {rows}. Use more refits, so that each row is left out."
            raise RowError(message, counts == 0)
        return left_out / counts[:, None, None], {"n_members": counts}


def weighting_of(evaluate: str | None, ensemble: Ensemble, on_new_rows: bool = False) -> Weighting:
    """The one that a call asks for, or the default for its members."""
    if evaluate is not None:
        evaluate = one_of("evaluate", evaluate, ("in_sample", "loo", "out_of_bag"))
    record = ensemble.record
    if on_new_rows:
        if evaluate not in (None, "in_sample"):
            raise ValueError(
                f"New rows are held out already. Drop evaluate={evaluate!r}, or `new_data`."
            )
        return Uniform("new_data")
    if evaluate == "loo":
        return _leave_one_out(ensemble)
    if evaluate == "in_sample" or not (evaluate or (record and record.resample in RESAMPLED)):
        return Uniform()
    if record is None or record.in_bag is None:
        raise ValueError(
            'evaluate="out_of_bag" needs resampled refits. For a posterior, use "loo".'
        )
    return OutOfBag(record.out_of_bag(ensemble.rows))


def _leave_one_out(ensemble: Ensemble) -> LeaveOneOut:
    if not isinstance(ensemble.origin, xr.Dataset):
        raise ValueError(
            'evaluate="loo" reweights posterior draws, which these members are not. Resampled '
            'refits are held out by evaluate="out_of_bag".'
        )
    if not ensemble.rows.grid.ndim:
        raise ValueError("The outcome is one joint observation, so there is nothing to leave out.")
    if ensemble.draws.count < FEWEST_LOO_DRAWS:
        raise ValueError(f"Leave-one-out needs at least {FEWEST_LOO_DRAWS} draws.")
    return LeaveOneOut(relative_efficiency(ensemble.origin, ensemble.draws))
