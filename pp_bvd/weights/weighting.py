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
from pp_bvd.weights.psis import FEWEST_LOO_DRAWS, relative_efficiency, smoothed_weights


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
        weights, pareto_k = smoothed_weights(logp()[:, 0], self.r_eff)
        return weights[:, None], {"pareto_k": pareto_k}


@dataclass(frozen=True)
class LeaveGroupOut(Weighting):
    """Each row has the weights, and the Pareto k, that leave out its whole group."""

    weights: Reader
    pareto_k: Reader
    name = "loo"

    def readers(self) -> list[Reader]:
        return [self.weights, self.pareto_k]

    def weigh(
        self, n_members: int, logp: Callable[[], Array], *given: Array
    ) -> tuple[Array, dict[str, Array]]:
        return given[0], {"pareto_k": given[1][:, 0, 0]}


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
        return leave_one_out_of(ensemble)
    if evaluate == "in_sample" or not (
        evaluate or (record and record.resample in (*RESAMPLED, "folds"))
    ):
        return Uniform()
    if record is None or record.in_bag is None:
        raise ValueError(
            'evaluate="out_of_bag" needs resampled refits. For a posterior, use "loo".'
        )
    return OutOfBag(record.held_out(ensemble.rows, ensemble.var_name))


def leave_one_out_of(ensemble: Ensemble) -> LeaveOneOut:
    if not isinstance(ensemble.origin, xr.Dataset):
        raise ValueError(
            'evaluate="loo" reweights posterior draws, which these members are not. Resampled '
            'refits are held out by evaluate="out_of_bag".'
        )
    if not ensemble.rows.grid.ndim:
        raise ValueError(
            "The outcome is one joint observation, so there is nothing to leave out. Write it "
            "with a term for each row. A state-space model has that if its states are sampled, "
            "with an outcome for each step."
        )
    if ensemble.draws.count < FEWEST_LOO_DRAWS:
        raise ValueError(f"Leave-one-out needs at least {FEWEST_LOO_DRAWS} draws.")
    return LeaveOneOut(relative_efficiency(ensemble.origin, ensemble.draws))
