"""Which observations matter?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.io.report import EVALUATIONS
from pp_bvd.plots import inputs
from pp_bvd.plots.axes import Axis, covariate, logarithmic, padded
from pp_bvd.plots.canvas import DIAMOND, DOTTED, TRIANGLE, Canvas
from pp_bvd.plots.style import COLORS, name_of, shortened, unit_of

_VISUALS = ("point", "high_k", "infinite", "label", "reference", "trend")
_FEWEST_FOR_TREND = 40


def plot_pointwise(
    result: Any,
    x: Any = None,
    *,
    n_labels: int = 6,
    coords: Mapping[str, Any] | None = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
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
    plot_collection, backend, labeller, **pc_kwargs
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
    result, held = inputs.as_decomposition(result)
    rows = inputs.scored_rows(result)
    chosen = inputs.selected(rows, coords)
    misfit = [term for term in ("bias", "bias_plus_noise") if term in result.pointwise][:1]
    terms = {term: inputs.flat(result, term, rows)[chosen] for term in (*misfit, "variance")}
    high_k = np.zeros(len(chosen), bool)
    if result.good_k is not None:
        high_k = inputs.flat(result, "pareto_k", rows)[chosen] > result.good_k
    options, unit = (plot_collection, backend, visuals, pc_kwargs), unit_of(result.kind)
    title = f"Observations of {result.var_name}, {EVALUATIONS[result.evaluate]}"
    if high_k.any():
        title += f"\n◇ Pareto k above {result.good_k:.2f}"

    def name(position: int) -> str:
        return shortened(inputs.row_label(rows, chosen[position], labeller))

    if x is None and misfit:
        canvas = Canvas(["pointwise"], _VISUALS, (720, 520), *options)
        places, axis = _variance_scale(terms["variance"], f"variance ({unit}): leverage")
        y = Axis(f"{name_of(misfit[0])} ({unit}): misfit")
        _scatter(
            canvas,
            0,
            places,
            terms[misfit[0]],
            axis,
            y,
            "B2",
            high_k,
            title,
            name,
            n_labels,
            both=True,
        )
        for shape, values in (("vline", places), ("hline", terms[misfit[0]])):
            if np.isfinite(middle := np.median(values)):
                term = "variance" if shape == "vline" else misfit[0]
                canvas.add(
                    "reference",
                    0,
                    shape,
                    middle,
                    color=COLORS[term],
                    width=1.5,
                    linestyle=DOTTED,
                    label=f"median {name_of(term)}",
                )
        return canvas.finish()
    values, label = (
        (np.arange(rows.count), "observation") if x is None else inputs.by_row(x, rows, held, "x")
    )
    places, axis = covariate(values[chosen], label)
    canvas = Canvas(list(terms), _VISUALS, (760, 120 + 230 * len(terms)), *options, col_wrap=1)
    for panel, term in enumerate(terms):
        own = axis if panel == len(terms) - 1 else replace(axis, label="")
        frame = own, Axis(f"{name_of(term)} ({unit})"), COLORS[term], high_k, "" if panel else title
        _scatter(canvas, panel, places, terms[term], *frame, name, n_labels // 2, both=False)
        if x is not None and len(places) >= _FEWEST_FOR_TREND:
            trend = inputs.binned(places, np.c_[places, terms[term]])
            canvas.line("trend", panel, *trend.T, color="B1", width=1.8, label="local mean")
    return canvas.finish()


def _variance_scale(variance: Array, label: str) -> tuple[Array, Axis]:
    finite = variance[np.isfinite(variance) & (variance > 0)]
    if finite.size and finite.max() > 10 * np.median(finite):
        # A few rows of nearly no variance must not stretch the axis.
        floor = np.median(finite) * 1e-4
        places, axis = logarithmic(np.where(variance < floor, 0, variance), f"{label}, log scale")
        return places, axis
    return variance, Axis(label)


def _scatter(
    canvas: Canvas,
    panel: int,
    x: Array,
    y: Array,
    x_axis: Axis,
    y_axis: Axis,
    color: str,
    high_k: Array,
    title: str,
    name: Any,
    n_labels: int,
    both: bool,
) -> None:
    x_limits, y_limits = x_axis.limits or padded(x, 0.06, 0.06), padded(y, 0.06, 0.08)
    shown, infinite = inputs.thinned(x, y), np.isinf(x) | np.isinf(y)
    canvas.points("point", panel, x[shown], y[shown], color=color, **inputs.dot_style(len(x)))
    # Each coordinate as a share of its axis, with infinity just inside the edge.
    u, v = (
        np.clip((z - low) / (high - low), 0.01, 0.98)
        for z, (low, high) in ((x, x_limits), (y, y_limits))
    )
    x, y = x_limits[0] + u * np.ptp(x_limits), y_limits[0] + v * np.ptp(y_limits)
    canvas.points("infinite", panel, x[infinite], y[infinite], 8, color="B1", marker=TRIANGLE)
    marked = np.flatnonzero(high_k)[inputs.thinned(x[high_k], y[high_k])]
    canvas.points(
        "high_k",
        panel,
        x[marked],
        y[marked],
        7,
        facecolor="B0",
        edgecolor="B1",
        width=1.3,
        marker=DIAMOND,
    )
    named = _extremes(u, v, n_labels, both)
    canvas.points("label", panel, x[named], y[named], 3.5, color="B1")
    for position in named:
        side = "left" if u[position] > 0.5 else "right"
        canvas.note("label", panel, x[position], y[position], name(position), side)
    canvas.frame(panel, title, replace(x_axis, limits=x_limits), replace(y_axis, limits=y_limits))


def _extremes(u: Array, v: Array, count: int, both: bool) -> list[int]:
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
        if clear and len(kept) < count and np.isfinite(u[k]):
            kept.append(k)
    return kept
