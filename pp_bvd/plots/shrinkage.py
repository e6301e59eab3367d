"""What does the prior do to each coefficient?"""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.labels.parameters import parameter_names
from pp_bvd.plots.axes import Axis, padded
from pp_bvd.plots.candidates import Candidates
from pp_bvd.plots.figure import Figure, between
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, shortened

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

_MAIN = ("estimate", "band", "all")
_OTHER = ("zero", "truth", "reference", "best", "best_within_se")


def plot_shrinkage(
    comparison: PriorComparison,
    var_names: str | Sequence[str] | None = None,
    *,
    max_panels: int = 12,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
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
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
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
    options = Options(
        comparison, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    if options.combining:
        options = replace(options, pc_kwargs=pc_kwargs | {"var_names": var_names})
    comparison = (
        PriorComparison.from_datatree(comparison)
        if isinstance(comparison, xr.DataTree)
        else comparison
    )
    if not isinstance(comparison, PriorComparison):
        raise TypeError(
            "`plot_shrinkage` takes the result of `compare_priors` or `shrinkage_path`."
        )
    coords = dict(coords or {})
    chosen = {
        dim: coords.pop(dim) for dim in ("prior", comparison.table.index.name) if dim in coords
    }
    entries = Candidates(comparison, chosen, options, ranked=False)
    titles = _titles(_selected(comparison, var_names, coords), options.labels)
    wide = {
        column: values.unstack().reindex(index=entries.table.index, columns=list(titles))
        for column, values in comparison.coefficients.items()
        if column in ("estimate", "mean", "low", "high", "truth")
    }
    label = "estimate, with 90% of refits"
    if comparison.evaluate in ("truth", "in_sample"):
        # These refits are centred on their own mean, not on the fit to the model's rows.
        wide["estimate"], label = wide["mean"], "mean of refits, with 90% of them"
    shown = _largest(wide["estimate"], comparison.best, max_panels)
    panels = ["all"] * (len(shown) < len(titles)) + shown
    own = xr.Dataset({k: entries.labelled(x[shown].T, panel=shown) for k, x in wide.items()})
    estimate, count = own["estimate"].reindex(panel=panels), len(panels)
    columns = pc_kwargs.get("col_wrap") or min(count, 3 if count in (5, 6, 9) else 4)
    size = (140 + max(250 * columns, 460), 130 + 190 * -(-count // columns) + 120 * (count <= 4))
    figure = Figure(estimate, options, _MAIN, _OTHER, size, columns)
    x, x_axis = entries.axis(room=24)
    limits = [padded([0, *own.sel(panel=k).to_dataarray().values.flat], 0.07, 0.07) for k in shown]
    if len(shown) < count:
        every = entries.labelled([wide["estimate"].T], panel=["all"], parameter=list(titles))
        moving = every.where((every != 0).any("model"))
        figure.lines("all", x, moving, "model", color=COLORS["average"], width=0.7, alpha=0.4)
        limits.insert(0, padded([0, *every.values.flat], 0.07, 0.07))
    _draw_coefficients(figure, x, own, entries.is_path, label)
    entries.mark_choices(figure, x)
    if columns > 1:
        figure.shrink_ticks()
    width, x_axis = 22 if columns > 1 else 44, replace(x_axis, limits=x_axis.limits or padded(x))
    texts = (titles.get(each, f"all {len(titles):,}") for each in panels)
    return figure.finish(
        [textwrap.fill(each, width, max_lines=3, placeholder="…") for each in texts],
        [x_axis if k >= count - columns else replace(x_axis, label="") for k in range(count)],
        [Axis("" if k % columns else "estimate", limits=each) for k, each in enumerate(limits)],
    )


def _selected(
    comparison: PriorComparison, var_names: str | Sequence[str] | None, coords: dict[str, Any]
) -> xr.Dataset:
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
    except KeyError, ValueError:
        raise ValueError(
            f"coords={dict(coords)!r} is not among those of {listed(names)}."
        ) from None


def _titles(point: xr.Dataset, labeller: "BaseLabeller") -> dict[str, str]:
    """By each coefficient's name in the comparison."""
    titles = []
    for name, array in point.data_vars.items():
        for cell in np.ndindex(array.shape):
            at = dict(zip(array.dims, cell, strict=True))
            labels = {dim: array.get_index(dim)[k] for dim, k in at.items()}
            titles.append(shortened(labeller.make_label_flat(str(name), labels, at), 200))
    return dict(zip(parameter_names(point), titles, strict=True))


def _largest(estimates: pd.DataFrame, best: object, most: int) -> list[str]:
    if estimates.shape[1] <= most:
        return list(estimates)
    sizes = estimates.abs().fillna(0)
    order = pd.DataFrame(
        {"best": sizes.loc[best] if best in sizes.index else 0, "any": sizes.max()}
    )
    return list(order.nlargest(most - 1, ["best", "any"]).index)


def _draw_coefficients(
    figure: Figure, x: xr.DataArray, own: xr.Dataset, is_path: bool, label: str
) -> None:
    estimate, ends, color = own["estimate"], between(own["low"], own["high"]), COLORS["average"]
    figure.rule("reference", "hline", 0, color="B3", width=0.8)
    if is_path:
        figure.band("band", x, ends, "model", color=color, alpha=0.22)
        figure.lines("estimate", x, estimate, "model", color=color, width=2, label=label)
    else:
        figure.lines("band", x, ends, "interval_end", color=color, width=2, label=label)
        figure.points("estimate", x, estimate, 6, color=color)
    figure.points("zero", x.where(estimate == 0), 0, 5.5, facecolor="B0", edgecolor="B1", width=1)
    if "truth" in own:
        truth = own["truth"].max("model")
        figure.rule("truth", "hline", truth, color=COLORS["linear_pool"], width=1.8, label="truth")
