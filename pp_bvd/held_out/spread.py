"""How far each parameter's posterior mean would move over data sets.

Over rows that is the cross product of `jackknife`. Over groups it is the delete-a-group jackknife,
because a group's own effect absorbs a small change in its weight, so that c misses nearly all of
its pull on the hyperparameters. A group for which PSIS fails has the move of its refit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.held_out.exact import Refit
from pp_bvd.held_out.jackknife import Jackknife, halves_of
from pp_bvd.integrate.tabulate import wrapped
from pp_bvd.labels.parameters import CIRCULAR, entries_of
from pp_bvd.weights.psis import MOST_UNRELIABLE

# A parameter whose posterior widens so much without a group is that group's own.
_OWN = 1.5
_FEWEST_CENTRED = 8


@dataclass(frozen=True)
class Spread:
    jackknife: Jackknife
    # If whole groups are left out: how many there are, the refits, and how many groups have neither
    # a refit nor a Pareto k that will do.
    n_groups: int = 0
    refits: Sequence[Refit] = ()
    unreliable: int = 0
    _moments: dict[tuple[str, int], pd.DataFrame] = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        return self.unreliable <= MOST_UNRELIABLE * self.n_groups

    @np.errstate(all="ignore")
    def of(self, variable: str, names: Sequence[str], values: Array) -> pd.DataFrame:
        """For some entries of a variable, as (entries, draws). ``error`` is the log ratio's."""
        sd = np.where(np.ptp(values, 1) > 0, values.std(1), 0)
        shifts = self.jackknife.shifts((values - values.mean(1, keepdims=True)) / sd[:, None])
        if self.n_groups:
            terms = self._by_group(shifts, variable, names, values)
        else:
            terms = self.jackknife.covariances(shifts)
        # An estimate that noise made negative is unknown, not zero.
        ratio = np.sqrt(np.where((terms.sum(1) > 0) & self.is_known, terms.sum(1), np.nan))
        columns = {
            "posterior_sd": sd,
            "refit_sd": np.where(sd > 0, ratio * sd, 0),
            "ratio": ratio,
            "error": terms.std(1) * np.sqrt(terms.shape[1]) / (2 * ratio**2),
        }
        return pd.DataFrame(columns, list(names))

    def _by_group(self, shifts: Array, variable: str, names: Sequence[str], values: Array) -> Array:
        """In units of the posterior's variance."""
        jackknife, count = self.jackknife, self.n_groups
        refit = np.concatenate([np.zeros(0, int), *(each.units for each in self.refits)])
        gone, held = (
            np.bincount(jackknife.part_of(units), minlength=jackknife.n_parts)
            for units in (refit, np.arange(count))
        )
        left = 1 - gone / np.maximum(held, 1)
        terms = [(jackknife.squared_moves(shifts) * left * (1 - 1 / count))[:, left > 0]]
        if self.refits:
            terms.append(self._of_refits(variable, names, _moments(values)).T)
        return np.hstack(terms)

    def _of_refits(self, variable: str, names: Sequence[str], whole: Array) -> Array:
        """Their squared moves, as (refits, entries)."""
        tables = (self._of_refit(variable, k).reindex(names) for k in range(len(self.refits)))
        found = np.array([each.to_numpy(float) for each in tables])
        moves, sd, is_angle = found[..., :2] - whole[:, :2], found[..., 2], found[..., 3:] == 1
        moves = np.where(is_angle, wrapped(moves), moves) / whole[:, 2:]
        if len(moves) >= _FEWEST_CENTRED:
            # The full fit's Monte Carlo error is in every move, and would not average out.
            moves -= moves.mean(0)
        kept = 1 - np.array([[len(each.units)] for each in self.refits]) / self.n_groups
        return np.where(sd * np.sqrt(kept) > _OWN * whole[:, 2], np.nan, kept * moves.prod(-1))

    def _of_refit(self, variable: str, k: int) -> pd.DataFrame:
        if (variable, k) not in self._moments:
            ensemble, columns = self.refits[k].without[0], ["first", "second", "sd"]
            assert isinstance(ensemble.origin, xr.Dataset)
            table = pd.DataFrame(columns=[*columns, "is_angle"], dtype=float)
            if (array := ensemble.origin.get(variable)) is not None:
                chunks = entries_of(array, ensemble.draws)
                table = pd.concat(pd.DataFrame(_moments(x), at, columns) for at, x in chunks)
                table["is_angle"] = array.attrs.get(CIRCULAR, 0)
            self._moments[variable, k] = table[~table.index.duplicated()]
        return self._moments[variable, k]


def _moments(values: Array) -> Array:
    """The mean of each half of the draws, whose noise cancels in a product, and the spread."""
    means = [values[:, half].mean(1) for half in halves_of(values.shape[1])]
    return np.column_stack([*means, values.std(1)])
