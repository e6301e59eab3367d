"""What is the average model?"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from pp_bvd.arrays import Array
from pp_bvd.decomposing.log_pool import LogPool
from pp_bvd.families.categorical import Categorical
from pp_bvd.io.report import number
from pp_bvd.plots import inputs
from pp_bvd.plots.axes import Axis, covariate, padded
from pp_bvd.plots.canvas import DASHED, DOTTED, Canvas
from pp_bvd.plots.style import COLORS, shortened

_VISUALS = ("members", "log_pool", "linear_pool", "observed", "band")
_MOST_PANELS, _MOST_STEMS, _GRID, _BAND_ROWS, _KNOTS = 12, 40, 300, 600, 40
_CLASS_FAMILIES, _MOST_CLASSES = ("Categorical", "OrderedLogistic", "OrderedProbit"), 8
_LOG_POOL: dict[str, Any] = {"color": COLORS["average"], "width": 2.5, "label": "log pool"}
_LINEAR_POOL = {
    "color": COLORS["linear_pool"],
    "width": 2,
    "linestyle": DASHED,
    "label": "linear pool",
}


def plot_pool(
    pool: LogPool,
    x: Any = None,
    *,
    n_members: int = 30,
    coords: Mapping[str, Any] | None = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """Show some members, their log and linear pools, and the observed value.

    Counts and classes are drawn as points. An atom, such as a censoring bound, is a stem whose
    probability is written beside it.

    Parameters
    ----------
    pool : LogPool
    x : str or array_like, optional
        Show the pool's mean and its 50% and 90% bands along this covariate instead: a value for
        each observation, or the name of a coordinate. Where other predictors move the pool too,
        neighbouring rows are averaged. Classes get a line each, for their probability. Von Mises
        angles get their mean direction, and bands that wrap around.
    n_members : int, default 30
        How many members to draw.
    coords : dict, optional
        Selects observations. Of more than 12, or by default, those of the highest, median and
        lowest variance are shown.
    plot_collection, backend, labeller, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``members``, ``log_pool``, ``linear_pool``,
        ``observed``, ``band``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> trace = bvd.from_predictions([0.5], "Normal", mu=[[-1.0], [2.0]], sigma=1.0)
    >>> collection = bvd.plot_pool(bvd.log_pool(trace))
    """
    if not isinstance(pool, LogPool):
        raise TypeError(f"`plot_pool` takes the result of `log_pool`, not {type(pool).__name__}.")
    if pool.event_shape:
        raise ValueError(
            "A vector outcome has no one curve to draw. Plot `pool.sample(n)` instead."
        )
    chosen, options = (
        inputs.selected(pool.rows, coords),
        (plot_collection, backend, visuals, pc_kwargs),
    )
    observed = np.full(pool.rows.count, np.nan)
    if pool.observed is not None:
        values = pool.observed.values.ravel()
        observed = values if len(values) == pool.rows.count else values[pool.rows.cells]
    if x is not None:
        values, name = inputs.by_row(x, pool.rows, xr.Dataset(), "x")
        draw = _classes_along if isinstance(pool.traits, Categorical) and pool.params else _along
        draw = _angles_along if pool.traits.circular else draw
        return draw(pool, chosen, *covariate(values[chosen], name), observed[chosen], options)
    if not np.isfinite(pool.variances[chosen]).any():
        raise ValueError("The members share no outcome in these rows, so there is no pool to draw.")
    chosen = chosen[np.isfinite(pool.variances[chosen])]
    if not coords or len(chosen) > _MOST_PANELS:
        order = chosen[np.argsort(-pool.variances[chosen], kind="stable")]
        chosen = order[np.unique([0, len(order) // 2, len(order) - 1])]
    names = [inputs.row_label(pool.rows, row, labeller) for row in chosen]
    columns = min(len(chosen), 3)
    size = (100 + 340 * columns, 90 + 290 * -(-len(chosen) // columns))
    panels = names if len(set(names)) == len(names) else [str(row) for row in chosen]
    canvas = Canvas(panels, _VISUALS, size, *options, col_wrap=columns)
    _, ends = pool.outline(chosen, np.array([0.002, 0.25, 0.75, 0.998]))
    for panel, row in enumerate(chosen):
        x_axis, y_axis = _row(canvas, panel, pool, row, ends[panel], observed[row], n_members)
        name = f"row {names[panel]}" if names[panel].isdigit() else shortened(names[panel], 20)
        title = f"{name}: variance {number(pool.variances[row])}"
        canvas.frame(
            panel, title, x_axis, replace(y_axis, label="" if panel % columns else y_axis.label)
        )
    return canvas.finish()


def _grid(pool: LogPool, ends: Array, observed: float, variance: float, atoms: Array) -> Array:
    """Out to the tails, unless they are heavy. Members that disagree reach past their pool."""
    spread = ends[2] - ends[1] or ends[3] - ends[0]
    low, high = max(ends[0], ends[1] - 4 * spread), min(ends[3], ends[2] + 4 * spread)
    margin = (high - low) * min(0.5 * np.sqrt(variance), 1)
    low, high = (
        np.nanmin([low - margin, observed, *atoms]),
        np.nanmax([high + margin, observed, *atoms]),
    )
    if pool.discrete:
        grid = np.round(np.linspace(np.floor(low) - 1, np.ceil(high) + 1, _GRID))
        # A coarse grid would step over a heap of zeros.
        return np.union1d(grid, max(ends[0], np.floor(low)) + np.arange(-1, 3))
    grid = np.union1d(np.linspace(low, high, _GRID), np.linspace(ends[1], ends[2], 50))
    return grid[~np.isin(grid, atoms)]


def _row(
    canvas: Canvas,
    panel: int,
    pool: LogPool,
    row: int,
    ends: Array,
    observed: float,
    n_members: int,
) -> tuple[Axis, Axis]:
    atoms = pool.atoms(row)
    grid = _grid(pool, ends, observed, pool.variances[row], atoms)
    curves = pool.curves(np.array([row]), np.r_[grid, atoms][None], n_members)
    members, log, linear = (
        np.exp(each[0]) for each in (curves.members, curves.log_pool, curves.linear_pool)
    )
    # The support is where some member has mass.
    on, at_atoms = np.flatnonzero(linear[: len(grid)] > 0), slice(len(grid), None)
    inside = slice(on[0], on[-1] + 1) if on.size else slice(0)
    y, stems = grid[inside], pool.discrete and len(grid[inside]) <= _MOST_STEMS
    faint = {"color": "B3", "alpha": 0.5}
    if stems:
        count = members.shape[1]
        places = y[:, None] + np.linspace(-0.25, 0.25, count)
        canvas.points(
            "members",
            panel,
            places.ravel(),
            members[inside].ravel(),
            3,
            width=0,
            label="members",
            **faint,
        )
        canvas.lines("log_pool", panel, y[:, None] + [-0.35, 0.35], log[inside, None], **_LOG_POOL)
        canvas.lines(
            "linear_pool", panel, y[:, None] + [-0.35, 0.35], linear[inside, None], **_LINEAR_POOL
        )
    else:
        canvas.lines("members", panel, y, members[inside].T, width=0.7, label="members", **faint)
        canvas.line("log_pool", panel, y, log[inside], **_LOG_POOL)
        canvas.line("linear_pool", panel, y, linear[inside], **_LINEAR_POOL)
    # A pole or one sharp member must not flatten the rest.
    peak = np.nanmax(
        np.r_[np.quantile(log[inside], 1 if len(y) < 100 else 0.98) if on.size else 1, 1e-300]
    )
    top = 1.15 * min(max(members[inside].max(initial=0), peak), 1.6 * peak)
    if pool.discrete and (mass := log[inside].max(initial=0)) > top:
        place = y[log[inside].argmax()]
        side, text = "left" if place > y.mean() else "right", f"P({int(place)}) = {number(mass)}"
        canvas.note("log_pool", panel, place, 0.9 * top, text, side)
    for place, mass in zip(atoms, log[at_atoms], strict=True):
        if mass > 0:
            canvas.line("log_pool", panel, [place, place], [0, 0.9 * top], **_LOG_POOL)
            canvas.points("log_pool", panel, place, 0.9 * top, 7, color=COLORS["average"])
            side = "left" if place > grid.mean() else "right"
            canvas.note("log_pool", panel, place, 0.9 * top, f"P = {number(mass)}", side)
    if np.isfinite(observed):
        canvas.add(
            "observed",
            panel,
            "vline",
            observed,
            color="B1",
            width=1.5,
            linestyle=DOTTED,
            label="observed",
        )
    x_axis = Axis(pool.var_name, limits=padded([*y, *atoms, observed], 0.03, 0.03))
    if stems:
        ticks = y[:: -(-len(y) // 10)]
        x_axis = Axis(
            pool.var_name, ticks, [str(int(each)) for each in ticks], (y[0] - 0.6, y[-1] + 0.6)
        )
    return x_axis, Axis(
        "probability" if pool.discrete else f"density (1 / {pool.var_name})", limits=(0, top)
    )


def _ascending(x: Array) -> Array:
    return np.argsort(x, kind="stable")[: np.isfinite(x).sum()]


def _band_rows(x: Array) -> Array:
    """Enough rows to draw a curve, evenly spaced in the order of the covariate."""
    order = _ascending(x)
    return order[np.unique(np.linspace(0, len(order) - 1, _BAND_ROWS).astype(int))]


def _smoothed(curves: Array, centre: Array, label: str) -> tuple[Array, str]:
    """The covariate is the first column of ``curves``."""
    if _has_other_causes(curves[:, 0], centre):
        return inputs.binned(curves[:, 0], curves), f"{label}, averaged over neighbours"
    return curves, label


def _draw_outcomes(canvas: Canvas, x: Array, observed: Array) -> None:
    shown = inputs.thinned(x, observed)
    canvas.points("observed", 0, x[shown], observed[shown], color="B2", **inputs.dot_style(len(x)))


def _has_other_causes(x: Array, curve: Array) -> bool:
    """Ties, or a curve that zigzags, show that the rows differ in more than this covariate."""
    travel = np.abs(np.diff(curve))
    return bool(travel.sum() > 6 * np.ptp(curve) or travel[np.diff(x) == 0].any())


def _classes_along(
    pool: LogPool, chosen: Array, x: Array, axis: Axis, observed: Array, options: Any
) -> Any:
    """The mean of class codes would mean nothing."""
    assert pool.params is not None
    canvas = Canvas(["pool"], _VISUALS, (760, 480), *options)
    order, by_cell = _ascending(x), pool.params["p"].values
    x, observed = x[order], observed[order]
    p = by_cell.reshape(-1, by_cell.shape[-1])
    p = (p if len(p) == pool.rows.count else p[pool.rows.cells])[chosen[order]]
    classes = np.sort(np.argsort(-np.nansum(p, 0), kind="stable")[:_MOST_CLASSES])
    curves, title = np.c_[x, p[:, classes]], f"The average model of {pool.var_name}"
    if any(_has_other_causes(x, each) for each in curves.T[1:]):
        curves, title = inputs.binned(x, curves), f"{title}, averaged over neighbours"
    has_outcomes = np.isfinite(observed).any()
    shares = inputs.binned(x, np.c_[x, observed[:, None] == classes]) if has_outcomes else None
    for k, code in enumerate(classes):
        style = {"color": f"C{k}", "label": f"class {code}"}
        canvas.line("log_pool", 0, curves[:, 0], curves[:, k + 1], **_LOG_POOL | style)
        if shares is not None:
            canvas.points("observed", 0, shares[:, 0], shares[:, k + 1], 5, color=f"C{k}")
    label = "probability" + (" (points: observed shares)" if has_outcomes else "")
    canvas.frame(0, title, axis, Axis(label, limits=(-0.03, 1.03)))
    return canvas.finish()


def _angles_along(
    pool: LogPool, chosen: Array, x: Array, axis: Axis, observed: Array, options: Any
) -> Any:
    """On a line, the mass that wraps around would drag the mean and the bands to the far end."""
    canvas = Canvas(["pool"], _VISUALS, (760, 480), *options)
    order = _band_rows(x)
    rows, which = np.unique(chosen[order], return_inverse=True)
    # The pool is a von Mises too, so its log density at three angles fixes it.
    angles = np.tile([-np.pi / 2, 0, np.pi / 2], (len(rows), 1))
    below, zero, above = pool.curves(rows, angles, 1).log_pool[which].T
    cosine, sine = zero - (above + below) / 2, (above - below) / 2
    kappa, centre = np.hypot(cosine, sine), np.arctan2(sine, cosine)
    # SciPy inverts each distribution on its own, which is slow, and the widths are smooth.
    knots = np.unique(np.quantile(kappa, np.linspace(0, 1, _KNOTS)))
    widths = [np.interp(kappa, knots, stats.vonmises.ppf(q, knots)) for q in (0.95, 0.75)]
    curves = np.column_stack([x[order], np.cos(centre), np.sin(centre), *widths])
    curves, label = _smoothed(curves, np.unwrap(centre), "the log pool's mean direction")
    along, centre = curves[:, 0], np.unwrap(np.arctan2(curves[:, 2], curves[:, 1]))
    turns = np.arange(np.floor(centre.min() / math.tau), np.ceil(centre.max() / math.tau) + 1)
    copies = centre - math.tau * turns[:, None]
    for copy in copies:
        for width, alpha in zip(curves.T[3:], (0.15, 0.25), strict=True):
            style = {"color": COLORS["average"], "alpha": alpha}
            canvas.band("band", 0, along, copy - width, copy + width, **style)
    label += ", with 50% and 90% bands"
    _draw_outcomes(canvas, x, observed)
    canvas.lines("log_pool", 0, along, copies, **_LOG_POOL | {"label": label})
    y_axis = Axis(pool.var_name, limits=(-np.pi, np.pi))
    canvas.frame(0, f"The average model of {pool.var_name}", axis, y_axis)
    return canvas.finish()


def _along(
    pool: LogPool, chosen: Array, x: Array, axis: Axis, observed: Array, options: Any
) -> Any:
    canvas = Canvas(["pool"], _VISUALS, (760, 480), *options)
    order = _band_rows(x)
    mean, ends = pool.outline(chosen[order], np.array([0.05, 0.25, 0.5, 0.75, 0.95]))
    centre, name = (mean, "mean") if np.isfinite(mean).all() else (ends[:, 2], "median")
    curves, label = _smoothed(np.c_[x[order], centre, ends], centre, f"the log pool's {name}")
    if not pool.traits.of_classes:
        label += ", with 50% and 90% bands"
        for low, high, alpha in ((2, 6, 0.15), (3, 5, 0.25)):
            canvas.band("band", 0, *curves.T[[0, low, high]], color=COLORS["average"], alpha=alpha)
    _draw_outcomes(canvas, x, observed)
    canvas.line("log_pool", 0, curves[:, 0], curves[:, 1], **_LOG_POOL | {"label": label})
    canvas.frame(0, f"The average model of {pool.var_name}", axis, Axis(pool.var_name))
    return canvas.finish()
