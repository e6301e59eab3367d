"""The average model along a covariate, for `plot_pool`."""

import math
from collections.abc import Iterable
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
    if not bins:
        raise ValueError("No row has both a value of `x` and a pool to draw.")
    most = len(x) if len(x) <= _MOST_ROWS else _MOST_ROWS // len(bins)
    return [b[np.union1d([0, len(b) - 1], rng.permutation(len(b))[:most])] for b in bins]


def _outline(pool: LogPool, rows: Array, with_linear: bool) -> tuple[Array, str, dict[str, Array]]:
    """The log pool's centre, what that is, and the quantiles of each pool that gets a band."""
    centre, found = pool.outline(rows, np.r_[0.5, _LEVELS])
    name = "mean"
    if pool.traits.circular:
        centre, name = np.unwrap(centre), "mean direction"
    elif not np.isfinite(centre).all():
        centre, name = found[:, 0], "median"
    quantiles = {} if pool.traits.of_classes else {"log": found[:, 1:]}
    if quantiles and with_linear:
        quantiles["linear"] = predictive.linear_quantiles(pool, rows, _LEVELS)
    return centre, name, quantiles


def _bands(figure: Figure, pool: LogPool, chosen: Array, x: Array, with_linear: bool) -> None:
    # Rows whose members share no outcome have no pool.
    bins = _some_rows(np.where(np.isfinite(pool.variances[chosen]), x, np.nan))
    order, circular = np.concatenate(bins), pool.traits.circular
    x = x[order]
    centre, name, quantiles = _outline(pool, chosen[order], with_linear)
    # The width of a count's band jumps back and forth even where its mean is smooth.
    curves = [centre]
    if quantiles and not pool.discrete:
        curves.append(np.ptp(_edges(quantiles["log"], centre, circular), axis=1))
    groups, band_x, repeats = list(np.arange(len(x))[:, None]), x, 1
    if summaries.has_other_causes(x, np.transpose(curves)):
        # A step has to hold its rows' outcomes, so it is their mixture's and not an average.
        starts = np.cumsum([len(each) for each in bins])[:-1]
        groups, name = np.split(np.arange(len(x)), starts), f"{name} over neighbours"
        joins = (x[starts - 1] + x[starts]) / 2
        band_x, repeats = np.r_[x[0], np.repeat(joins, 2), x[-1]], 2
    middle, turns = summaries.means(groups, centre), np.zeros(1)
    if circular:
        # A curve that leaves at one edge comes back at the other.
        middle = np.unwrap(np.angle(summaries.means(groups, np.exp(1j * centre))))
        turns = np.arange(np.floor(middle.min() / math.tau), np.ceil(middle.max() / math.tau) + 1)
    shift = xr.DataArray(math.tau * turns, {"turn": turns})
    ends = {}
    for kind, values in quantiles.items():
        edges = _edges([values[each].ravel() for each in groups], middle, circular)
        ends[kind] = _steps(np.repeat(edges, repeats, 0)) - shift
    _draw_bands(figure, pool, _steps(band_x), ends)
    line_x, style = _steps(summaries.means(groups, x)), LOG_POOL | {"label": f"log pool: {name}"}
    figure.lines("log_pool", line_x, _steps(middle) - shift, "step", **style)


def _draw_bands(
    figure: Figure, pool: LogPool, x: xr.DataArray, ends: dict[str, xr.DataArray]
) -> None:
    if "linear" in ends:
        outer = ends["linear"].isel(interval_end=[0, 3])
        kind = "posterior predictive" if predictive.is_of_posterior(pool) else "predictive"
        style = LINEAR_POOL | {"label": f"linear pool ({kind}): 90% band", "width": 1.5}
        figure.band("linear_pool", x, outer, "step", color=style["color"], alpha=0.1)
        figure.lines("linear_pool", x, outer, "step", **style)
    for share, pair, alpha, seen in _BANDS if ends else ():
        style = {"label": f"log pool: {share}% band", "swatch": {"width": 8, "alpha": seen}}
        edges = ends["log"].isel(interval_end=pair)
        figure.band("band", x, edges, "step", color=COLORS["average"], alpha=alpha, **style)


def _edges(outcomes: Iterable[Array], centres: Array, circular: bool) -> Array:
    """Of the bands, for each set of equally likely outcomes."""
    if circular:
        outcomes = [
            c + np.angle(np.exp(1j * (y - c))) for y, c in zip(outcomes, centres, strict=True)
        ]
    return np.array([np.quantile(y, _EDGES, method="inverted_cdf") for y in outcomes])
