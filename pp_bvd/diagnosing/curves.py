"""What each misfit looks like: its fitted correction, the binned residuals, and a sentence."""

import numpy as np
import pandas as pd
from scipy import special, stats

from pp_bvd.arrays import Array, spread_evenly
from pp_bvd.diagnosing.correction import SCALE, SHIFT, Correction, Corrector, uncorrected
from pp_bvd.diagnosing.misfit import Misfit
from pp_bvd.diagnosing.structure import Past, Slopes

COLUMNS = ["misfit", "part", "x", "y", "se", "label"]
_BINS, _POINTS = 16, 80
_CLEAR_DIP = 1.5


def along_covariate(misfit: Misfit, fit: Correction, corrector: Corrector) -> pd.DataFrame:
    """The shift or the log scale. Each bin has one Newton step from the fit: a partial residual."""
    covariate, (effect,) = misfit.covariate, misfit.effects
    assert covariate
    weight = corrector.information(fit, effect.moves)
    fitted = fit.values_of(effect)
    # Several lags have no one axis but their sum. A level's slope is its shift over a factor.
    x = fitted if isinstance(covariate, Past) else covariate.values
    factor = covariate.factor if isinstance(covariate, Slopes) else 1.0
    rows = pd.DataFrame({"x": x, "fit": fitted * weight * factor, "weight": weight * factor**2})
    rows = rows.assign(total=rows["fit"] + fit.slopes[effect.moves] * factor).dropna()
    rows = rows[rows["weight"] > 0]
    line = rows.groupby("x", as_index=False).sum()
    line = pd.DataFrame({"x": line["x"], "y": line["fit"] / line["weight"]})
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
    if isinstance(misfit.covariate, Past):
        return "follows"
    if isinstance(misfit.covariate, Slopes):
        return "drifts" if misfit.covariate.is_drift else "varies"
    if misfit.by_level:
        return "differs"
    known = ~np.isnan(misfit.covariate.values)
    x, values = misfit.covariate.values[known], fit.values_of(misfit.effects[0])[known]
    straight = np.corrcoef(x, values)[0, 1]
    return "bends" if straight**2 < 0.8 else "rises" if straight > 0 else "falls"


def _pattern_of_scores(aspect: str, fit: Correction, points: Array) -> str:
    if aspect == "mean":
        return "rises" if fit.parameters[SHIFT].mean() > 0 else "falls"
    if aspect == "shape" and _has_two_modes(
        (points - fit.parameters[SHIFT]) * np.exp(-fit.parameters[SCALE])
    ):
        return "clustered"
    if aspect == "spread" or points.std() > 1.5:
        return "wide" if points.std() > 1 else "narrow"
    far_left, left, middle, right, far_right = uncorrected(
        np.array([-2.5, -1, 0, 1, 2.5]), np.median(fit.parameters, 1)
    )
    if abs(np.log((far_right - middle) / (middle - far_left))) > 0.4:
        return "skewed"
    return "heavy" if far_right - far_left > 2.5 * (right - left) else "light"


def _has_two_modes(points: Array) -> bool:
    """Whether a density estimate dips clearly between two peaks that each hold many points."""
    low, high = np.quantile(points, [0.02, 0.98])
    grid, width = np.linspace(low, high, 100), 0.7 * points.std() * len(points) ** -0.2
    near = stats.norm.pdf(grid[:, None], points, width).sum(1) * width * 2 * np.sqrt(np.pi)
    # On this scale a kernel estimate is like a count, so its root has a constant error of a half.
    roots = np.sqrt(near)
    peaks = np.minimum(np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1])
    return bool((peaks - roots).max() > _CLEAR_DIP)
