"""Whether the posterior's intervals would hold over refits."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pp_bvd.arrays import Array, spread_evenly
from pp_bvd.diagnosing.convergence import divergent, mixing_of, unmixed
from pp_bvd.held_out.spread import Spread
from pp_bvd.labels.parameters import entries_of
from pp_bvd.sources.ensemble import Ensemble

# A variable with an entry for each of more rows than this is a prediction, and is not listed.
_MOST_ROWS = 2000
_CHECKED, _UNEXPLAINED = 8, 0.3
_NARROW, _FALSE_ALARMS = 1.3, 0.005


@dataclass(frozen=True)
class Parameters:
    table: pd.DataFrame
    # Those whose refits vary more than the posterior says, beyond doubt.
    too_narrow: list[str]
    # What is wrong with the chains.
    faults: list[str]
    left_out: list[str]

    @classmethod
    def of(
        cls, tree: xr.DataTree, ensemble: Ensemble, spread: Spread, angles: Collection[str]
    ) -> Parameters:
        draws, rows = ensemble.draws, ensemble.rows
        tables, mixing, left_out = [], [], []
        for name, array in _variables(ensemble).items():
            for_each = _is_by_row(array, ensemble)
            if rows.count > _MOST_ROWS and for_each:
                left_out.append(name)
                continue
            for names, values in entries_of(array, draws, name in angles):
                tables.append(spread.of(name, names, values).assign(by_row=for_each))
                mixing.append(mixing_of(names, values, draws))
        if not tables:
            return cls(spread.of("", [], np.empty((0, draws.count))).iloc[:, :3], [], [], left_out)
        table = pd.concat(tables).rename_axis("parameter")
        by_row = table.pop("by_row")
        margin = -special.ndtri(_FALSE_ALARMS / len(table)) * table.pop("error")
        narrow = (table["ratio"] > _NARROW) & (np.log(table["ratio"]) > margin)
        # Stored predictions only repeat what the parameters behind them say.
        narrow = narrow & ~by_row if (narrow & ~by_row).any() else narrow
        faults = [*unmixed(pd.concat(mixing), draws), *divergent(tree)]
        return cls(table, list(table.index[narrow]), faults, left_out)


def _variables(ensemble: Ensemble) -> dict[str, xr.DataArray]:
    posterior, draws = ensemble.origin, ensemble.draws
    assert isinstance(posterior, xr.Dataset)
    return {
        str(name): array
        for name, array in posterior.data_vars.items()
        if set(draws.dims) <= set(array.dims) and array.dtype.kind in "biuf" and array.size
    }


def count_parameters(ensemble: Ensemble, free: Collection[str]) -> int:
    """At most. Without a model's ``free`` variables, all count but stored predictions."""
    variables, draws = _variables(ensemble), ensemble.draws
    sizes = {
        name: x.size // math.prod(x.sizes[d] for d in draws.dims) for name, x in variables.items()
    }
    if free and set(free) <= set(variables):
        return sum(sizes[name] for name in free)
    by_row = [name for name, array in variables.items() if _is_by_row(array, ensemble)]
    others = [name for name in variables if name not in by_row]
    if by_row and 0 < sum(sizes[name] for name in others) < draws.count / 10:
        known = np.vstack([x for name in others for _, x in entries_of(variables[name], draws)])
        for name in by_row:
            values = next(entries_of(variables[name], draws))[1]
            sizes[name] *= not _follows(values[spread_evenly(len(values), _CHECKED)], known)
    return max(sum(sizes.values()), 1)


def _follows(values: Array, known: Array) -> bool:
    """Whether a linear function of the ``known`` draws explains most of each of ``values``."""
    if not np.isfinite(values.sum() + known.sum()):
        return False
    y, x = ((each - each.mean(1, keepdims=True)).T for each in (values, known))
    return bool(((y - x @ np.linalg.lstsq(x, y)[0]).var(0) <= _UNEXPLAINED * y.var(0)).all())


def _is_by_row(array: xr.DataArray, ensemble: Ensemble) -> bool:
    own = [n for dim, n in array.sizes.items() if dim not in ensemble.draws.dims]
    return all(n in own for n in ensemble.rows.grid.shape)
