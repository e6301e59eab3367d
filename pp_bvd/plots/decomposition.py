"""Where does the error come from?"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arrays import Array
from pp_bvd.decomposing.decomposition import Decomposition
from pp_bvd.io.report import EVALUATIONS, number
from pp_bvd.io.traces import TraceLike
from pp_bvd.plots import inputs
from pp_bvd.plots.axes import Axis, listing, padded, shared
from pp_bvd.plots.figure import Figure, between, by_label
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, DOTTED, shortened, unit_of
from pp_bvd.scoring.estimate import standard_error

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

_MAIN, _OTHER = ("bar", "point", "error_bar"), ("value", "reference")
_SMALL = ("bias", "variance", "variance_between", "variance_within")


def plot_decomposition(
    result: Decomposition | TraceLike,
    by: ArrayLike | None = None,
    *,
    max_groups: int = 30,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show where the error comes from, in total or by group.

    In total, one panel adds the terms up and another magnifies the small ones. By group, each
    term has a panel of its own, with each group's mean for an observation. Lines are one standard
    error.

    Parameters
    ----------
    result : Decomposition, or a trace that holds one
    by : str or array_like, optional
        A group for each observation, or the name of a coordinate or of the trace's constant data.
    max_groups : int, default 30
        Beyond this many, only the groups of highest and lowest variance are shown apart.
    coords : dict, optional
        Selects observations.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``bar``, ``point``, ``error_bar``, ``value``,
        ``reference``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> collection = bvd.plot_decomposition(bvd.decompose("centered_eight"), by="school")
    """
    options = Options(
        result, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    result, held = inputs.as_decomposition(result)
    terms, rows, chosen = inputs.terms_by_row(result, coords)
    frame = pd.DataFrame({term: terms[term].values for term in result.se if term in terms})
    if by is None:
        errors = (
            {t: standard_error(frame[t].dropna().to_numpy()) for t in frame}
            if coords
            else result.se
        )
        return _in_total(result, frame.sum(), pd.Series(errors).fillna(0), options)
    groups, name = inputs.by_row(by, rows, held, "by")
    return _by_group(result, frame, groups[chosen], name, max_groups, options)


def _finest(terms: pd.Index) -> list[str]:
    """The terms that add up to the error, split as far as they can be."""
    first = ["noise", "bias"] if "noise" in terms else ["bias_plus_noise"]
    second = (
        ["variance_between", "variance_within"] if "variance_between" in terms else ["variance"]
    )
    return [term for term in first + second if term in terms] or list(terms)


def _bars(totals: pd.Series, errors: pd.Series) -> dict[str, pd.DataFrame]:
    """For each panel, where its terms' bars start, and how long their whiskers are."""
    panels = {}
    if "error" in totals:
        steps = totals[_finest(totals.index)]
        starts = dict(steps.cumsum().shift(fill_value=0).replace(np.inf, 0)) | {"error": 0}
        panels["all"] = pd.DataFrame({"start": starts, "whisker": 0})
    if small := [term for term in _SMALL if term in totals]:
        panels["magnified"] = pd.DataFrame({"start": 0, "whisker": errors[small]})
    return panels


def _in_total(
    result: Decomposition, totals: pd.Series, errors: pd.Series, options: Options
) -> "PlotCollection":
    panels, y_axes = _bars(totals, errors), []
    for each in panels.values():
        each["y"], axis = listing(list(map(options.name, each.index)))
        y_axes.append(replace(axis, limits=(-0.5, 2.5)) if len(each) == 1 else axis)
    table = pd.concat(panels, names=["panel", "term"])
    bars = table.to_xarray().reindex(panel=list(panels), term=table.index.unique("term"))
    start, y, whisker, term = (bars[name] for name in ("start", "y", "whisker", "term"))
    total, color = by_label(term, totals.get).where(y.notnull()), by_label(term, COLORS.get)
    end, sides = start + total, between(y - 0.3, y + 0.3)
    size = (500 * len(panels), 150 + 45 * max(2, *map(len, panels.values())))
    figure = Figure(total.rename("total"), options, _MAIN[:2], ["error_bar", *_OTHER], size)
    span = between(start, end).where(np.isfinite(end)).rename(interval_end="side")
    figure.band("bar", span, sides, "side", color=color, alpha=1)
    # An edge keeps a bar in sight when it is thinner than a dot.
    figure.lines("bar", end, sides, "interval_end", color=color, width=1.5)
    reach = between(end - whisker, end + whisker)
    figure.lines("error_bar", reach.where(whisker > 0), y, "interval_end", color="B1", width=1.5)
    right = np.fmax(start, (end + whisker).where(np.isfinite(end)))
    text = by_label(term, lambda t: number(totals[t]) + f" ± {number(errors[t])}" * bool(errors[t]))
    figure.notes("value", right, y, text)
    figure.rule("reference", "vline", 0, color="B3", width=1)
    share = (
        totals.get("variance", np.nan) / (totals.get("error") or np.inf)
        if np.isfinite(totals).all()
        else 0
    )
    titles = {
        "all": f"Error of {options.name(result.var_name)}",
        "magnified": f"Variance is {share:.1%} of it"
        if 0 < share < 1
        else "Magnified"
        if "all" in panels
        else "Variance",
    }
    unit = f"{unit_of(result.kind)}, {EVALUATIONS[result.evaluate]}"
    extents = ([0, *start.sel(panel=k), *reach.sel(panel=k).values.flat] for k in panels)
    x_axes = [Axis(unit, limits=padded(each, 0.02, 0.5)) for each in extents]
    return figure.finish([titles[k] for k in panels], x_axes, y_axes)


def _by_group(
    result: Decomposition,
    frame: pd.DataFrame,
    groups: Array,
    name: str,
    most: int,
    options: Options,
) -> "PlotCollection":
    shown = _finest(frame.columns)
    codes, found = pd.factorize(groups, use_na_sentinel=False)
    key = frame["variance" if "variance" in frame else shown[0]]
    order = key.groupby(codes).mean().sort_values(ascending=False).index.to_numpy()
    labels = {k: str(found[k]) for k in order}
    texts = {k: options.labels.dim_coord_to_str(name, found[k], k) for k in order}
    if len(order) > most > 1:
        middle = order[most // 2 : len(order) - (most - 1 - most // 2)]
        codes = np.where(np.isin(codes, middle), -1, codes)
        labels[-1] = texts[-1] = f"{len(middle):,} others"
        order = np.r_[order[: most // 2], -1, order[most // 2 + len(middle) :]]
    grouped = frame[shown].groupby(codes)
    sizes = grouped.size()
    counted = sizes.max() > 1
    places, y_axis = listing(
        [shortened(texts[k], 20) + f" ({sizes[k]:,})" * int(counted) for k in order],
        options.name(name) + " (observations)" * int(counted),
    )
    coords = {dim: ("group", [labels[k] for k in order]) for dim in (name, "group")}
    mean, error = (
        xr.DataArray(each.loc[order], coords | {"panel": shown}, ["group", "panel"], "mean")
        for each in (grouped.mean(), grouped.sem().fillna(0))
    )
    size = (170 + 330 * len(shown), max(150 + 19 * len(order), 300))
    figure = Figure(mean, options, _MAIN, _OTHER, size)
    panel, y, ends = (
        mean["panel"],
        mean["group"].copy(data=places),
        between(mean - error, mean + error),
    )
    color, overall = by_label(panel, COLORS.get), by_label(panel, frame.mean().get)
    style = {"color": "B2", "width": 1, "linestyle": DOTTED, "label": "mean of all observations"}
    figure.rule("reference", "vline", overall, **style)
    figure.lines("error_bar", ends.where(error > 0), y, "interval_end", color=color, width=1.5)
    figure.points("point", mean, y, 6, color=color)
    limits = [padded([*ends.sel(panel=t).values.flat, *[0] * ("variance" in t)]) for t in shown]
    edge = panel.copy(data=np.array(limits)[:, 1])
    figure.notes("value", edge.where(np.isinf(mean)), y, "infinite", left=True)
    x_axes = [Axis(f"{unit_of(result.kind)} per observation", limits=each) for each in limits]
    return figure.finish(list(map(options.name, shown)), x_axes, shared(y_axis, len(shown)))
