"""Which observations matter?"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arrays import Array
from pp_bvd.decomposing.decomposition import Decomposition
from pp_bvd.io.report import EVALUATIONS
from pp_bvd.io.traces import TraceLike
from pp_bvd.plots import inputs, summaries
from pp_bvd.plots.axes import Axis, covariate, logarithmic, padded
from pp_bvd.plots.figure import Figure, by_label
from pp_bvd.plots.inputs import ROW
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, DIAMOND, DOTTED, TRIANGLE, shortened, unit_of

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

_MAIN, _OTHER = ["point"], ["high_k", "infinite", "label", "reference", "trend"]
_FEWEST_FOR_TREND = 40


def plot_pointwise(
    result: Decomposition | TraceLike,
    x: ArrayLike | None = None,
    *,
    n_labels: int = 6,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show each observation's variance (leverage) against its bias plus noise (misfit).

    Diamonds mark a high Pareto k, and triangles at the edge an infinite term. Beyond 5,000
    observations, points that would hide one another are drawn once.

    Parameters
    ----------
    result : Decomposition, or a trace that holds one
    x : str or array_like, optional
        Show the terms along this covariate instead: a value for each observation, or the name of
        a coordinate or of the trace's constant data.
    n_labels : int, default 6
        How many extreme observations to label.
    coords : dict, optional
        Selects observations.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``point``, ``high_k``, ``infinite``, ``label``,
        ``reference``, ``trend``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> collection = bvd.plot_pointwise(bvd.decompose("centered_eight"))
    """
    options = Options(
        result, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    result, held = inputs.as_decomposition(result)
    found, rows, chosen = inputs.terms_by_row(result, coords)
    misfit = [term for term in ("bias", "bias_plus_noise", "error") if term in found][:1]
    terms = misfit + ["variance"] * ("variance" in found)
    y = found[terms].to_dataarray("panel", "term")
    labels = [f"{options.name(term)} ({unit_of(result.kind)})" for term in terms]
    color = by_label(y["panel"], COLORS.get)
    if against_variance := x is None and len(terms) == 2:
        places, x_axis = _variance_scale(found["variance"].values, f"{labels[1]}: leverage")
        y, labels = y[:1].assign_coords(panel=["pointwise"]), [f"{labels[0]}: misfit"]
        figure = Figure(y, options, _MAIN, _OTHER, (720, 520))
        for shape, values, term in (("hline", y, terms[0]), ("vline", places, terms[1])):
            style = {"color": COLORS[term], "label": f"median {options.name(term)}"}
            figure.rule(
                "reference", shape, np.nanmedian(values), width=1.5, linestyle=DOTTED, **style
            )
    else:
        given, name = (
            (np.arange(rows.count), "observation")
            if x is None
            else inputs.by_row(x, rows, held, "x")
        )
        places, x_axis = covariate(given[chosen], options.name(name))
        figure = Figure(y, options, _MAIN, _OTHER, (760, 120 + 230 * len(terms)), columns=1)
    along = y.copy(data=np.broadcast_to(places, y.shape))
    x_axis = replace(x_axis, limits=x_axis.limits or padded(places, 0.06, 0.06))
    y_axes = [Axis(text, limits=padded(v, 0.06, 0.08)) for text, v in zip(labels, y, strict=True)]
    title = f"Observations of {options.name(result.var_name)}, {EVALUATIONS[result.evaluate]}"
    infinite = np.isinf(along) | np.isinf(y)
    (u, at_x), (v, at_y) = _inside(along, [x_axis]), _inside(y, y_axes)
    count = n_labels if against_variance else n_labels // 2
    named = y.copy(
        data=[
            _extremes(*each, count, against_variance)
            for each in zip(u.values, v.values, strict=True)
        ]
    )
    some = {ROW: np.flatnonzero(named.any("panel"))}
    names = [shortened(inputs.row_label(rows, k, options.labels)) for k in chosen[some[ROW]]]
    labelled = at_x[some].where(named[some]), at_y[some]
    figure.points("label", *labelled, 3.5, color="B1")
    figure.points("point", along, y, color="B2" if against_variance else color)
    figure.points("infinite", at_x.where(infinite), at_y, 8, color="B1", marker=TRIANGLE)
    if result.good_k is not None and (high_k := found["pareto_k"] > result.good_k).any():
        title += f"\n◇ Pareto k above {result.good_k:.2f}"
        hollow = {"facecolor": "B0", "edgecolor": "B1", "width": 1.3, "marker": DIAMOND}
        figure.points("high_k", at_x.where(high_k), at_y, 7, **hollow)
    figure.notes("label", *labelled, xr.DataArray(names, dims=ROW), left=u[some] > 0.5)
    if x is not None and len(places) >= _FEWEST_FOR_TREND:
        trend = inputs.stacked([summaries.local_mean(places, each) for each in y.values], terms)
        figure.lines("trend", trend[0], trend[1], "step", color="B1", width=1.8, label="local mean")
    x_axes = [replace(x_axis, label="")] * (len(y) - 1) + [x_axis]
    return figure.finish([title] + [""] * (len(y) - 1), x_axes, y_axes)


def _variance_scale(variance: Array, label: str) -> tuple[Array, Axis]:
    finite = variance[np.isfinite(variance) & (variance > 0)]
    if finite.size and finite.max() > 10 * np.median(finite):
        # A few rows of nearly no variance must not stretch the axis.
        floor = np.median(finite) * 1e-4
        places, axis = logarithmic(np.where(variance < floor, 0, variance), f"{label}, log scale")
        return places, axis
    return variance, Axis(label)


def _inside(values: xr.DataArray, axes: list[Axis]) -> tuple[xr.DataArray, xr.DataArray]:
    """As shares of each panel's axis and as places, with infinity just inside the edge."""
    low, high = np.array([each.limits for each in axes]).T[..., None]
    share = ((values - low) / (high - low)).clip(0.01, 0.98)
    return share, share * (high - low) + low


def _extremes(u: Array, v: Array, count: int, both: bool) -> Array:
    """The highest points, and in turn the rightmost, except where labels would collide."""
    orders = [
        np.argsort(-np.nan_to_num(z), kind="stable")[: 2 * count]
        for z in ((v, u) if both else (v,))
    ]
    kept: list[int] = []
    for k in dict.fromkeys(np.column_stack(orders).ravel().tolist()):
        clear = all(
            abs(v[k] - v[j]) > (0.04 if both else 0.07) or abs(u[k] - u[j]) > 0.2 for j in kept
        )
        if clear and len(kept) < count and np.isfinite(u[k] + v[k]):
            kept.append(k)
    return np.isin(np.arange(len(u)), kept)
