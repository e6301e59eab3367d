"""What is the average model?"""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arrays import Array
from pp_bvd.decomposing.log_pool import LogPool, log_pool
from pp_bvd.io.report import number
from pp_bvd.io.traces import TraceLike
from pp_bvd.plots import inputs
from pp_bvd.plots.axes import Axis, covariate, padded
from pp_bvd.plots.bands import LINEAR_POOL, LOG_POOL, VISUALS, along
from pp_bvd.plots.figure import Figure, between
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, DOTTED, shortened

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

_MOST_PANELS, _MOST_STEMS, _GRID = 12, 40, 300


def plot_pool(
    pool: LogPool | TraceLike,
    x: ArrayLike | None = None,
    *,
    n_members: int = 30,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show some members, their log and linear pools, and the observed value.

    Counts and classes are drawn as points. An atom, such as a censoring bound, is a stem whose
    probability is written beside it.

    Parameters
    ----------
    pool : LogPool, or a trace for `log_pool`
    x : str or array_like, optional
        Show the log pool's mean and its 50% and 90% bands along this covariate instead: a value
        for each observation, or the name of a coordinate. New rows also get the linear pool's 90%
        band, which widens where the members disagree. Where other predictors move the pool too,
        each step of a band is that of some neighbouring rows together. Classes get a line each,
        for their probability. Angles get their mean direction, and bands that wrap around.
    n_members : int, default 30
        How many members to draw.
    coords : dict, optional
        Selects observations. Of more than 12, or by default, those of the highest, median and
        lowest variance are shown.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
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
    options = Options(
        pool, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    pool = log_pool(pool) if isinstance(pool, xr.DataTree) else pool
    if not isinstance(pool, LogPool):
        raise TypeError(f"`plot_pool` takes the result of `log_pool`, not {type(pool).__name__}.")
    if pool.event_shape:
        raise ValueError(
            "A vector outcome has no one curve to draw. Plot `pool.sample(n)` instead."
        )
    chosen, observed = inputs.selected(pool.rows, coords), np.full(pool.rows.count, np.nan)
    if pool.observed is not None:
        observed = inputs.of_scored(pool.observed, pool.rows)
    if x is not None:
        values, name = inputs.by_row(x, pool.rows, xr.Dataset(), "x")
        return along(
            pool, chosen, *covariate(values[chosen], options.name(name)), observed[chosen], options
        )
    if not np.isfinite(pool.variances[chosen]).any():
        raise ValueError("The members share no outcome in these rows, so there is no pool to draw.")
    chosen = chosen[np.isfinite(pool.variances[chosen])]
    if not coords or len(chosen) > _MOST_PANELS:
        order = chosen[np.argsort(-pool.variances[chosen], kind="stable")]
        chosen = order[np.unique([0, len(order) // 2, len(order) - 1])]
    return _rows(pool, chosen, observed[chosen], n_members, options)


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


def _densities(
    pool: LogPool, row: int, ends: Array, observed: float, n_members: int
) -> tuple[Array, Array]:
    """The outcomes, the log pool, the linear pool and the members, on a grid and at the atoms."""
    atoms = pool.atoms(row)
    grid = _grid(pool, ends, observed, pool.variances[row], atoms)
    found = pool.curves(np.array([row]), np.r_[grid, atoms][None], n_members)
    logs = np.c_[found.log_pool[0], found.linear_pool[0], found.members[0]]
    on_grid, at_atoms = np.split(np.c_[np.r_[grid, atoms], np.exp(logs)], [len(grid)])
    # The support is where some member has mass.
    on = np.flatnonzero(on_grid[:, 2] > 0)
    return on_grid[on[0] : on[-1] + 1].T if on.size else on_grid[:0].T, at_atoms[
        at_atoms[:, 1] > 0
    ].T


def _top(log: Array, members: Array) -> float:
    """A pole or one sharp member must not flatten the rest."""
    peak = np.quantile(log, 1 if len(log) < 100 else 0.98) if log.size else 1
    return 1.15 * float(np.clip(np.max(members, initial=0), peak, 1.6 * peak)) or 1


def _rows(
    pool: LogPool, chosen: Array, observed: Array, n_members: int, options: Options
) -> "PlotCollection":
    names = [inputs.row_label(pool.rows, row, options.labels) for row in chosen]
    panels = names if len(set(names)) == len(names) else [str(row) for row in chosen]
    _, ends = pool.outline(chosen, np.array([0.002, 0.25, 0.75, 0.998]))
    found = (
        _densities(pool, *each, n_members) for each in zip(chosen, ends, observed, strict=True)
    )
    curves, atoms = zip(*found, strict=True)
    table = inputs.stacked(curves, panels)
    y, log, linear, members = *table[:3], table[3:].rename(column="member")
    members = members.assign_coords(member=np.arange(len(members))).rename("density")
    panel, columns = y["panel"], min(len(chosen), 3)
    size = (100 + 340 * columns, 90 + 290 * -(-len(chosen) // columns))
    figure = Figure(members, options, VISUALS, (), size, columns)
    stems = (y.count("step") <= _MOST_STEMS) & pool.discrete
    faint: dict[str, Any] = {"color": "B3", "alpha": 0.5, "label": "members"}
    jitter = members["member"].copy(data=np.linspace(-0.25, 0.25, len(members)))
    figure.lines("members", y.where(~stems), members, "step", width=0.7, **faint)
    figure.points(
        "members", y.where(stems) + jitter, members, 3, width=0, swatch={"width": 0.7}, **faint
    )
    for name, values, style in (("log_pool", log, LOG_POOL), ("linear_pool", linear, LINEAR_POOL)):
        figure.lines(name, y.where(~stems), values, "step", **style)
        figure.lines(
            name, between(y - 0.35, y + 0.35).where(stems), values, "interval_end", **style
        )
    top = panel.copy(data=[_top(each[1], each[3:]) for each in curves])
    place, mass = inputs.stacked(atoms, panels)[:2]
    figure.lines("log_pool", place, between(0 * top, 0.9 * top), "interval_end", **LOG_POOL)
    figure.points("log_pool", place, 0.9 * top, 7, color=COLORS["average"])
    text = mass.copy(data=np.vectorize(lambda p: f"P = {number(p)}", [object])(mass))
    figure.notes("log_pool", place, 0.9 * top, text, left=place > y.mean("step"))
    if pool.discrete:
        # A heap, such as one of zeros, may be far higher than the axis.
        place, mass = y.isel(step=log.argmax("step")), log.max("step")
        text = panel.copy(
            data=[
                f"P({k:.0f}) = {number(p)}"
                for k, p in zip(place.values + 0, mass.values, strict=True)
            ]
        )
        figure.notes("log_pool", place.where(mass > top), 0.9 * top, text, place > y.mean("step"))
    seen = panel.copy(data=observed)
    figure.rule(
        "observed", "vline", seen, color="B1", width=1.5, linestyle=DOTTED, label="observed"
    )
    outcome, titles, x_axes, y_axes = options.name(pool.var_name), [], [], []
    label = "probability" if pool.discrete else f"density (1 / {outcome})"
    for k, (name, row) in enumerate(zip(names, chosen, strict=True)):
        name, grid = f"row {name}" if name.isdigit() else shortened(name, 20), curves[k][0]
        titles.append(f"{name}: {options.name('variance')} {number(pool.variances[row])}")
        x_axes.append(Axis(outcome, limits=padded([*grid, *atoms[k][0], observed[k]], 0.03, 0.03)))
        if stems[k]:
            ticks = {each: str(int(each)) for each in grid[:: -(-len(grid) // 10)].tolist()}
            x_axes[k] = Axis(outcome, ticks, (grid[0] - 0.6, grid[-1] + 0.6))
        y_axes.append(Axis("" if k % columns else label, limits=(0, float(top[k]))))
    return figure.finish(titles, x_axes, y_axes)
