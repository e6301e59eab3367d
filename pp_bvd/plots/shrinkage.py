"""What does the prior do to each coefficient?"""

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.labels.parameters import parameter_names
from pp_bvd.plots.axes import Axis, padded
from pp_bvd.plots.canvas import Canvas
from pp_bvd.plots.style import COLORS
from pp_bvd.plots.tradeoff import along_candidates, mark_choices

_VISUALS = ("estimate", "band", "zero", "truth", "reference", "all", "best", "best_within_se")


def plot_shrinkage(
    comparison: PriorComparison,
    var_names: Any = None,
    *,
    max_panels: int = 12,
    coords: Mapping[str, Any] | None = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """Show each coefficient's estimate along a path, or under priors side by side.

    A band or bar holds 90% of the refits, and an open circle is an estimate of exactly zero.
    With simulated or supplied data sets, the estimate shown is the mean over refits.

    Parameters
    ----------
    comparison : PriorComparison
    var_names : str or list of str, optional
        By default the variables whose priors differ.
    max_panels : int, default 12
        With more coefficients, one panel shows them all, and the largest under the best candidate
        get the rest.
    coords : dict, optional
        Selects coefficients, and along ``prior`` the candidates.
    plot_collection, backend, labeller, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``estimate``, ``band``, ``zero``, ``truth``, ``all``,
        ``reference``, ``best``, ``best_within_se``, ``title``, ``xlabel``, ``ylabel`` and
        ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pymc as pm, pp_bvd as bvd
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Laplace("mu", 0, 1), 1, observed=[0.5, 1.5, 0.0, 2.0, -0.5])
    >>> collection = bvd.plot_shrinkage(bvd.shrinkage_path(model, "mu", random_seed=1))
    """
    if not isinstance(comparison, PriorComparison):
        raise TypeError(
            "`plot_shrinkage` takes the result of `compare_priors` or `shrinkage_path`."
        )
    coords = dict(coords or {})
    candidates: dict[str, Any] = {
        dim: coords.pop(dim) for dim in ("prior", "strength") if dim in coords
    }
    table, x, x_axis = along_candidates(comparison, candidates, labeller, room=24)
    point = _selected(comparison, var_names, coords)
    titles = dict(zip(parameter_names(point), _titles(point, labeller), strict=True))
    wide = {
        column: values.unstack().reindex(index=table.index, columns=list(titles))
        for column, values in comparison.coefficients.items()
        if column in ("estimate", "mean", "low", "high", "truth")
    }
    label = "estimate, with 90% of refits"
    if comparison.evaluate in ("truth", "in_sample"):
        # These refits are centred on their own mean, not on the fit to the model's rows.
        wide["estimate"], label = wide["mean"], "mean of refits, with 90% of them"
    shown = _largest(wide["estimate"], comparison.best, max_panels)
    overview = int(len(shown) < len(titles))
    count = len(shown) + overview
    columns = min(count, 3 if count in (5, 6, 9) else 4)
    size = (140 + max(250 * columns, 460), 130 + 190 * -(-count // columns) + 120 * (count <= 4))
    options = (plot_collection, backend, visuals, pc_kwargs)
    canvas = Canvas(["all"] * overview + shown, _VISUALS, size, *options, col_wrap=columns)
    if columns > 1:
        canvas.shrink_ticks()
    if overview:
        moving = wide["estimate"].to_numpy().T
        canvas.lines(
            "all", 0, x, moving[moving.any(1)], color=COLORS["average"], width=0.7, alpha=0.4
        )
    for panel, name in enumerate(shown, overview):
        own = {column: values[name].to_numpy() for column, values in wide.items()}
        _coefficient(canvas, panel, x, own, comparison.is_path, label)
    for panel, title in enumerate(
        [f"all {len(titles):,}"] * overview + [titles[name] for name in shown]
    ):
        canvas.add("reference", panel, "hline", 0, color="B3", width=0.8)
        mark_choices(canvas, panel, comparison, table, x)
        own_x = replace(
            x_axis,
            label=x_axis.label if panel >= count - columns else "",
            limits=x_axis.limits or padded(x),
        )
        drawn = (
            [wide["estimate"]]
            if panel < overview
            else [x[shown[panel - overview]] for x in wide.values()]
        )
        limits = padded([0, *np.ravel(drawn)], 0.07, 0.07)
        canvas.frame(
            panel,
            textwrap.fill(title, 22 if columns > 1 else 44, max_lines=3, placeholder="…"),
            own_x,
            Axis("" if panel % columns else "estimate", limits=limits),
        )
    return canvas.finish()


def _selected(comparison: PriorComparison, var_names: Any, coords: Mapping[str, Any]) -> xr.Dataset:
    names = list(comparison.variables) if var_names is None else np.atleast_1d(var_names).tolist()
    held = comparison.estimates
    if unknown := [name for name in names if name not in held]:
        raise ValueError(
            f"The comparison has no {listed(unknown)}; it has {listed(held.data_vars, 30)}."
        )
    point = held[names].isel(prior=0, drop=True)
    try:
        return point.sel(
            {dim: x if isinstance(x, slice) else np.atleast_1d(x) for dim, x in coords.items()}
        )
    except (KeyError, ValueError):
        raise ValueError(
            f"coords={dict(coords)!r} is not among those of {listed(names)}."
        ) from None


def _titles(point: xr.Dataset, labeller: Any) -> list[str]:
    if labeller is None:
        return parameter_names(point)
    titles = []
    for name, array in point.data_vars.items():
        for cell in np.ndindex(array.shape):
            at = dict(zip(array.dims, cell, strict=True))
            labels = {dim: array.get_index(dim)[k] for dim, k in at.items()}
            titles.append(labeller.make_label_flat(name, labels, at))
    return titles


def _largest(estimates: pd.DataFrame, best: Any, most: int) -> list[str]:
    if estimates.shape[1] <= most:
        return list(estimates)
    sizes = estimates.abs().fillna(0)
    order = pd.DataFrame(
        {"best": sizes.loc[best] if best in sizes.index else 0, "any": sizes.max()}
    )
    return list(order.nlargest(most - 1, ["best", "any"]).index)


def _coefficient(
    canvas: Canvas, panel: int, x: Array, own: Mapping[str, Array], is_path: bool, label: str
) -> None:
    estimate, color = own["estimate"], COLORS["average"]
    if is_path:
        canvas.band("band", panel, x, own["low"], own["high"], color=color, alpha=0.22)
        canvas.line("estimate", panel, x, estimate, color=color, width=2, label=label)
    else:
        canvas.lines(
            "band",
            panel,
            x[:, None],
            np.c_[own["low"], own["high"]],
            color=color,
            width=2,
            label=label,
        )
        canvas.points("estimate", panel, x, estimate, 6, color=color)
    zero = estimate == 0
    canvas.points(
        "zero", panel, x[zero], estimate[zero], 5.5, facecolor="B0", edgecolor="B1", width=1
    )
    if np.isfinite(known := own.get("truth", np.empty(0))).any():
        canvas.add(
            "truth",
            panel,
            "hline",
            np.nanmax(known),
            color=COLORS["linear_pool"],
            width=1.8,
            label="truth",
        )
