"""The average model along a covariate, for `plot_pool`."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.decomposing import predictive
from pp_bvd.decomposing.log_pool import LogPool
from pp_bvd.families.categorical import Categorical
from pp_bvd.plots import inputs, summaries
from pp_bvd.plots.axes import Axis
from pp_bvd.plots.figure import Figure
from pp_bvd.plots.options import Options
from pp_bvd.plots.style import COLORS, DASHED

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

VISUALS = ("members", "log_pool", "linear_pool", "observed", "band")
LOG_POOL: dict[str, Any] = {"color": COLORS["average"], "width": 2.5, "label": "log pool"}
LINEAR_POOL: dict[str, Any] = {
    "color": COLORS["linear_pool"],
    "width": 2,
    "linestyle": DASHED,
    "label": "linear pool",
}
_MOST_ROWS, _SIZE = 1000, (760, 480)
# Quantiles of equal weight stand for a row's distribution. The bands' edges are among them.
_LEVELS, _EDGES = (np.arange(50) + 0.5) / 50, [0.05, 0.25, 0.75, 0.95]
# Each band's share, edges and opacity, and how opaque it looks on top of the other.
_BANDS = ((90, [0, 3], 0.18, 0.18), (50, [1, 2], 0.28, 0.41))


def along(
    pool: LogPool, chosen: Array, x: Array, axis: Axis, observed: Array, options: Options
) -> "PlotCollection":
    """``x`` and ``observed`` are those of the chosen rows."""
    outcomes = inputs.on_rows(observed, pool.rows, chosen)
    if isinstance(pool.traits, Categorical) and pool.params:
        p = inputs.of_scored(pool.params["p"], pool.rows, event_ndim=1)[chosen]
        figure, y_axis = _classes(p, x, observed, options)
    else:
        figure = Figure(
            outcomes.expand_dims(panel=["pool"]).rename("outcome"), options, VISUALS, (), _SIZE
        )
        asked = (options.visuals or {}).get("linear_pool", predictive.is_on_new_rows(pool))
        _bands(figure, pool, chosen, x, with_linear=asked is not False)
        figure.points("observed", outcomes.copy(data=x), outcomes, color="B2")
        y_axis = Axis(
            options.name(pool.var_name), limits=(-np.pi, np.pi) if pool.traits.circular else None
        )
    return figure.finish([f"The average model of {options.name(pool.var_name)}"], axis, y_axis)


def _classes(p: Array, x: Array, observed: Array, options: Options) -> tuple[Figure, Axis]:
    """The mean of class codes would mean nothing."""
    classes, bins = summaries.likeliest(p), summaries.neighbours(x)
    order, curves, label = np.concatenate(bins), np.c_[x, p[:, classes]], "probability"
    if summaries.has_other_causes(x[order], curves[order, 1:]):
        curves, label = summaries.means(bins, curves), "mean probability of neighbours"
    else:
        curves = curves[order]
    shares = np.where(np.isnan(observed)[:, None], np.nan, observed[:, None] == classes)
    lines, dots = (
        xr.DataArray([each], {"panel": ["pool"], "class": classes}, ["panel", "step", "class"], "p")
        for each in (curves[:, 1:], summaries.means(bins, shares))
    )
    figure = Figure(lines, options, VISUALS, (), _SIZE)
    color = lines["class"].copy(data=[f"C{k}" for k in range(len(classes))])
    names = [options.labels.dim_coord_to_str("class", code, code) for code in classes.tolist()]
    style = {
        "color": color,
        "label": color.copy(data=[f"class {k}" if k.isdigit() else k for k in names]),
    }
    figure.lines("log_pool", _steps(curves[:, 0]), lines, "step", **LOG_POOL | style)
    figure.points("observed", _steps(summaries.means(bins, x)), dots, 5, color=color)
    return figure, Axis(label + " (points: observed)" * bool(dots.count()), limits=(-0.03, 1.03))


def _steps(values: Array) -> xr.DataArray:
    return xr.DataArray(values, dims=["step", "interval_end"][: values.ndim])


def _some_rows(x: Array) -> list[Array]:
    """Enough of each bin, and its ends. Even steps could keep time with a season."""
    bins, rng = summaries.neighbours(x), np.random.default_rng(0)
    most = len(x) if len(x) <= _MOST_ROWS else _MOST_ROWS // len(bins)
    return [b[np.union1d([0, len(b) - 1], rng.permutation(len(b))[:most])] for b in bins]


def _bands(figure: Figure, pool: LogPool, chosen: Array, x: Array, with_linear: bool) -> None:
    bins, circular = _some_rows(x), pool.traits.circular
    order = np.concatenate(bins)
    x, rows = x[order], chosen[order]
    centre, found = pool.outline(rows, np.r_[0.5, _LEVELS])
    name = "mean direction" if circular else "mean"
    if not np.isfinite(centre[np.isfinite(found[:, 0])]).all():
        centre, name = found[:, 0], "median"
    spreads = [] if pool.traits.of_classes else [found[:, 1:]]
    if with_linear and spreads:
        spreads.append(predictive.linear_quantiles(pool, rows, _LEVELS))
    centre = np.unwrap(centre) if circular else centre
    # Rows whose members share no outcome have no pool.
    known = np.flatnonzero(np.isfinite(centre))
    groups, band_x, where = list(known[:, None]), x[known], ""
    widths = [
        np.ptp(_edges(each[known], centre[known], circular), axis=1)
        for each in spreads[:1]
        if not pool.discrete
    ]
    if binned := summaries.has_other_causes(x[known], np.column_stack([centre[known], *widths])):
        # A band has to hold the rows' outcomes, so it is their mixture's and not an average.
        groups = [
            np.intersect1d(each, known)
            for each in np.split(np.arange(len(x)), np.cumsum(list(map(len, bins))))
        ]
        groups, where = [each for each in groups if each.size], " over neighbours"
        joins = [(x[a[-1]] + x[b[0]]) / 2 for a, b in pairwise(groups)]
        band_x = np.r_[x[0], np.repeat(joins, 2), x[-1]]
    middle = summaries.means(groups, np.exp(1j * centre) if circular else centre)
    middle = np.unwrap(np.angle(middle)) if circular else middle
    # A curve of angles that leaves at one edge comes back at the other.
    turns = (
        np.arange(np.floor(middle.min() / math.tau), np.ceil(middle.max() / math.tau) + 1)
        if circular
        else [0]
    )
    shift = xr.DataArray(math.tau * np.array(turns), {"turn": turns})
    edges = [_edges([each[k].ravel() for k in groups], middle, circular) for each in spreads]
    ends = [_steps(np.repeat(each, 1 + binned, 0)) - shift for each in edges]
    steps = _steps(band_x)
    for outer in ends[1:]:
        kind = "posterior predictive" if predictive.is_of_posterior(pool) else "predictive"
        label = f"linear pool ({kind}): 90% band"
        figure.band(
            "linear_pool",
            steps,
            outer.isel(interval_end=[0, 3]),
            "step",
            color=COLORS["linear_pool"],
            alpha=0.1,
        )
        figure.lines(
            "linear_pool",
            steps,
            outer.isel(interval_end=[0, 3]),
            "step",
            **LINEAR_POOL | {"label": label, "width": 1.5},
        )
    for share, pair, alpha, seen in _BANDS if ends else ():
        style = {"color": COLORS["average"], "alpha": alpha, "label": f"log pool: {share}% band"}
        figure.band(
            "band",
            steps,
            ends[0].isel(interval_end=pair),
            "step",
            swatch={"width": 8, "alpha": seen},
            **style,
        )
    style = LOG_POOL | {"label": f"log pool: {name}{where}"}
    figure.lines(
        "log_pool", _steps(summaries.means(groups, x)), _steps(middle) - shift, "step", **style
    )


def _edges(outcomes: Iterable[Array], centres: Array, circular: bool) -> Array:
    """Of the bands, for each set of equally likely outcomes."""
    if circular:
        outcomes = [
            c + np.angle(np.exp(1j * (y - c))) for y, c in zip(outcomes, centres, strict=True)
        ]
    return np.array([np.quantile(y, _EDGES, method="inverted_cdf") for y in outcomes])
