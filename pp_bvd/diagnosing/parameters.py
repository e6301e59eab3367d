"""Whether the chains converged, and whether the posterior's intervals would hold over refits."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array, spread_evenly
from pp_bvd.held_out.jackknife import Jackknife
from pp_bvd.io.traces import group
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.parameters import CIRCULAR, parameter_names, unwrapped
from pp_bvd.sources.ensemble import Ensemble

# A variable with an entry for each of more rows than this is a prediction, and is not listed.
_MOST_ROWS = 2000
_CHUNK_CELLS, _CHECKED = 2**22, 8
_WORST_R_HAT, _FEWEST_EFFECTIVE, _MOST_DIVERGENT = 1.05, 100, 0.01
_UNEXPLAINED = 0.3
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
        cls, tree: xr.DataTree, ensemble: Ensemble, jackknife: Jackknife, angles: Collection[str]
    ) -> Parameters:
        draws, rows = ensemble.draws, ensemble.rows
        tables, mixing, left_out = [], [], []
        for name, array in _variables(ensemble).items():
            for_each = _is_by_row(array, ensemble)
            if rows.count > _MOST_ROWS and for_each:
                left_out.append(name)
                continue
            for names, values in _chunks(array, draws, name in angles):
                tables.append(_spreads(values, jackknife).set_axis(names).assign(by_row=for_each))
                some = _most_adrift(values)
                mixing.append(_mixing(values[some], draws).set_axis(np.array(names)[some]))
        if not tables:
            return cls(
                _spreads(np.empty((0, draws.count)), jackknife).iloc[:, :3], [], [], left_out
            )
        table = pd.concat(tables).rename_axis("parameter")
        by_row = table.pop("by_row")
        margin = -special.ndtri(_FALSE_ALARMS / len(table)) * table.pop("error")
        narrow = (table["ratio"] > _NARROW) & (np.log(table["ratio"]) > margin)
        # Stored predictions only repeat what the parameters behind them say.
        narrow = narrow & ~by_row if (narrow & ~by_row).any() else narrow
        faults = [*_unmixed(pd.concat(mixing), draws), *_divergent(tree)]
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
        known = np.vstack([x for name in others for _, x in _chunks(variables[name], draws, False)])
        for name in by_row:
            values = next(_chunks(variables[name], draws, False))[1]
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


def _chunks(array: xr.DataArray, draws: Draws, is_angle: bool) -> Iterator[tuple[list[str], Array]]:
    """Names, and their draws as (entries, draws). A lazy variable is never read whole."""
    array = draws.align(array).transpose(..., *draws.dims)
    lead = array.dims[0] if array.ndim > len(draws.dims) else None
    length = array.sizes[lead] if lead else 1
    if lead and lead not in array.indexes:
        array = array.assign_coords({lead: np.arange(length)})
    step = max(1, _CHUNK_CELLS * length // array.size)
    for start in range(0, length, step):
        part = array.isel({lead: slice(start, start + step)} if lead else {}).compute()
        held = (part.assign_attrs({CIRCULAR: 1}) if is_angle else part).to_dataset()
        values = unwrapped(held, draws.dims)[array.name].values.reshape(-1, draws.count)
        yield parameter_names(held.isel(dict.fromkeys(draws.dims, 0))), values.astype(float)


@np.errstate(all="ignore")
def _spreads(values: Array, jackknife: Jackknife) -> pd.DataFrame:
    """``error`` is that of the log ratio."""
    sd = np.where(np.ptp(values, 1) > 0, values.std(1), 0)
    standard = (values - values.mean(1, keepdims=True)) / sd[:, None]
    by_part = jackknife.covariances(jackknife.shifts(standard))
    # An estimate that noise made negative is unknown, not zero.
    ratio = np.sqrt(np.where(by_part.sum(1) > 0, by_part.sum(1), np.nan))
    error = by_part.std(1) * np.sqrt(jackknife.n_parts) / (2 * ratio**2)
    return pd.DataFrame(
        {"posterior_sd": sd, "refit_sd": ratio * sd, "ratio": ratio, "error": error}
    )


@np.errstate(all="ignore")
def _most_adrift(values: Array) -> Array:
    """The few entries whose mean differs most along the draws. Only they get the costly checks."""
    means = np.stack([each.mean(1) for each in np.array_split(values, 16, 1)])
    return np.argsort(-means.std(0) / values.std(1))[:_CHECKED]


@np.errstate(all="ignore")
def _mixing(values: Array, draws: Draws) -> pd.DataFrame:
    """Rank-normalised R-hat and bulk effective sample size (Vehtari et al. 2021)."""
    from arviz_stats.base import array_stats

    chains = values.reshape(len(values), -1, draws.shape[-1])
    if chains.shape[1] == 1:
        # One chain can still be set against itself.
        chains = chains[..., : draws.count // 2 * 2].reshape(len(values), 2, -1)
    found = np.full((2, len(values)), np.nan)
    moving = np.isfinite(values).all(1) & (np.ptp(values, 1) > 0) & (chains.shape[-1] >= 8)
    if moving.any():
        found[:, moving] = array_stats.rhat(chains[moving]), array_stats.ess(chains[moving])
    return pd.DataFrame({"r_hat": found[0], "ess": found[1]})


def _unmixed(mixing: pd.DataFrame, draws: Draws) -> Iterator[str]:
    r_hat, ess = mixing["r_hat"], mixing["ess"]
    # Short chains scatter more, even if they are sound.
    if r_hat.max() > max(_WORST_R_HAT, 1 + 30 / draws.count):
        yield f"R-hat is {r_hat.max():.2f} for {listed([r_hat.idxmax()])}"
    elif ess.min() < min(_FEWEST_EFFECTIVE, draws.count / 10):
        yield f"{listed([ess.idxmin()])} has only {ess.min():.0f} effective draws"


def _divergent(tree: xr.DataTree) -> Iterator[str]:
    diverging = group(tree, "sample_stats").get("diverging")
    if diverging is not None and float(diverging.mean()) > _MOST_DIVERGENT:
        yield f"{int(diverging.sum()):,} of {diverging.size:,} transitions diverged"
