"""What each misfit looks like: its fitted correction, the binned residuals, and a sentence."""

import numpy as np
import pandas as pd
from scipy import special

from pp_bvd.arrays import Array, spread_evenly
from pp_bvd.diagnosing.correction import SHIFT, Correction, Corrector, uncorrected
from pp_bvd.diagnosing.misfit import Misfit

COLUMNS = ["misfit", "part", "x", "y", "se", "label"]
_BINS, _POINTS = 16, 80


def along_covariate(misfit: Misfit, fit: Correction, corrector: Corrector) -> pd.DataFrame:
    """The shift or the log scale. Each bin has one Newton step from the fit: a partial residual."""
    covariate, (effect,) = misfit.covariate, misfit.effects
    assert covariate
    weight = corrector.information(fit, effect.moves)
    rows = pd.DataFrame({"x": covariate.values, "y": fit.values_of(effect), "weight": weight})
    rows = rows.assign(total=rows["y"] * weight + fit.slopes[effect.moves]).dropna()
    line = rows.groupby("x", as_index=False)["y"].first()
    if misfit.by_level or len(line) <= _BINS:
        bins = rows["x"].where(rows["x"].isin(rows["x"].value_counts().index[: 2 * _BINS]))
    else:
        bins = pd.qcut(rows["x"], min(_BINS, max(len(rows) // 12, 3)), False, duplicates="drop")
    sums = rows.groupby(bins).agg(x=("x", "mean"), total=("total", "sum"), n=("weight", "sum"))
    binned = pd.DataFrame({"x": sums["x"], "y": sums["total"] / sums["n"], "se": sums["n"] ** -0.5})
    if misfit.by_level:
        line = line[line["x"].isin(binned["x"])]
        names = [covariate.labels[int(x)] if covariate.labels else f"{x:g}" for x in binned["x"]]
        places = np.arange(len(names), dtype=float)
        binned, line = binned.assign(label=names, x=places), line.assign(x=places)
    line = line.iloc[spread_evenly(len(line), _POINTS)] if len(line) <= _POINTS else _thinned(line)
    return pd.concat([line.assign(part="fit"), binned.assign(part="bin")])


def _thinned(line: pd.DataFrame) -> pd.DataFrame:
    """Evenly by rank and by value, so that neither a crowd nor a tail loses its shape."""
    by_value = line["x"].searchsorted(np.linspace(line["x"].min(), line["x"].max(), _POINTS))
    return line.iloc[np.union1d(spread_evenly(len(line), _POINTS), by_value)]


def quantiles(points: Array, fit: Correction) -> pd.DataFrame:
    """The scores' quantiles against the standard normal's, as they are and as corrected."""
    reach = -special.ndtri(1 / (len(points) + 1))
    expected, fine = np.linspace(-reach, reach, _BINS + 1), np.linspace(-reach, reach, _POINTS)
    # The fitted scores of some rows, pooled as the observed ones are.
    grid = special.ndtri(
        (np.arange(4 * len(points))[:: 1 + len(points) // 500] + 0.5) / (4 * len(points))
    )
    pooled = uncorrected(grid[:, None], fit.parameters[:, spread_evenly(len(points), 200)])
    line = pd.DataFrame({"x": fine, "y": np.quantile(pooled, special.ndtr(fine))})
    binned = pd.DataFrame({"x": expected, "y": np.quantile(points, special.ndtr(expected))})
    return pd.concat([line.assign(part="fit"), binned.assign(part="bin")])


def pattern_of(misfit: Misfit, fit: Correction, points: Array) -> str:
    """One word for how it is wrong."""
    if misfit.covariate is None:
        return _pattern_of_scores(misfit.aspect, fit, points)
    if misfit.by_level:
        return "differs"
    known = ~np.isnan(misfit.covariate.values)
    x, values = misfit.covariate.values[known], fit.values_of(misfit.effects[0])[known]
    straight = np.corrcoef(x, values)[0, 1]
    return "bends" if straight**2 < 0.8 else "rises" if straight > 0 else "falls"


def _pattern_of_scores(aspect: str, fit: Correction, points: Array) -> str:
    if aspect == "mean":
        return "rises" if fit.parameters[SHIFT].mean() > 0 else "falls"
    if aspect == "spread" or points.std() > 1.5:
        return "wide" if points.std() > 1 else "narrow"
    far_left, left, middle, right, far_right = uncorrected(
        np.array([-2.5, -1, 0, 1, 2.5]), np.median(fit.parameters, 1)
    )
    if abs(np.log((far_right - middle) / (middle - far_left))) > 0.4:
        return "skewed"
    return "heavy" if far_right - far_left > 2.5 * (right - left) else "light"
