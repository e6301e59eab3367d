"""Whether the chains converged."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.io.traces import group
from pp_bvd.labels.draws import Draws

_CHECKED = 8
_WORST_R_HAT, _FEWEST_EFFECTIVE, _MOST_DIVERGENT = 1.05, 100, 0.01


@np.errstate(all="ignore")
def _most_adrift(values: Array) -> Array:
    """The few entries whose mean differs most along the draws. Only they get the costly checks."""
    means = np.stack([each.mean(1) for each in np.array_split(values, 16, 1)])
    return np.argsort(-means.std(0) / values.std(1))[:_CHECKED]


@np.errstate(all="ignore")
def mixing_of(names: Sequence[str], values: Array, draws: Draws) -> pd.DataFrame:
    """Rank-normalised R-hat and bulk effective sample size (Vehtari et al. 2021)."""
    from arviz_stats.base import array_stats

    some = _most_adrift(values)
    values = values[some]
    chains = values.reshape(len(values), -1, draws.shape[-1])
    if chains.shape[1] == 1:
        # One chain can still be set against itself.
        chains = chains[..., : draws.count // 2 * 2].reshape(len(values), 2, -1)
    found = np.full((2, len(values)), np.nan)
    moving = np.isfinite(values).all(1) & (np.ptp(values, 1) > 0) & (chains.shape[-1] >= 8)
    if moving.any():
        found[:, moving] = array_stats.rhat(chains[moving]), array_stats.ess(chains[moving])
    return pd.DataFrame({"r_hat": found[0], "ess": found[1]}, np.array(names)[some])


def unmixed(mixing: pd.DataFrame, draws: Draws) -> Iterator[str]:
    r_hat, ess = mixing["r_hat"], mixing["ess"]
    # Short chains scatter more, even if they are sound.
    if r_hat.max() > max(_WORST_R_HAT, 1 + 30 / draws.count):
        yield f"R-hat is {r_hat.max():.2f} for {listed([r_hat.idxmax()])}"
    elif ess.min() < min(_FEWEST_EFFECTIVE, draws.count / 10):
        yield f"{listed([ess.idxmin()])} has only {ess.min():.0f} effective draws"


def divergent(tree: xr.DataTree) -> Iterator[str]:
    diverging = group(tree, "sample_stats").get("diverging")
    if diverging is not None and float(diverging.mean()) > _MOST_DIVERGENT:
        yield f"{int(diverging.sum()):,} of {diverging.size:,} transitions diverged"
