"""Where does the error come from?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array
from pp_bvd.decomposing.decomposition import Decomposition
from pp_bvd.io.report import EVALUATIONS, number
from pp_bvd.plots import inputs
from pp_bvd.plots.axes import Axis, listing, padded
from pp_bvd.plots.canvas import DOTTED, Canvas
from pp_bvd.plots.style import COLORS, name_of, shortened, unit_of
from pp_bvd.scoring.estimate import standard_error

_VISUALS = ("bar", "error_bar", "value", "reference", "point")


def plot_decomposition(
    result: Any,
    by: Any = None,
    *,
    max_groups: int = 30,
    coords: Mapping[str, Any] | None = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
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
    plot_collection, backend, labeller, **pc_kwargs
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
    result, held = inputs.as_decomposition(result)
    rows = inputs.scored_rows(result)
    chosen = inputs.selected(rows, coords)
    terms = {term: inputs.flat(result, term, rows)[chosen] for term in result.se}
    options = (plot_collection, backend, visuals, pc_kwargs)
    if by is None:
        errors = {term: standard_error(x) for term, x in terms.items()} if coords else result.se
        return _in_total(result, {term: x.sum() for term, x in terms.items()}, errors, options)
    groups, name = inputs.by_row(by, rows, held, "by")
    return _by_group(result, terms, groups[chosen], name, max_groups, labeller, options)


def _finest(terms: Mapping[str, Any]) -> list[str]:
    """The terms that add up to the error, split as far as they can be."""
    first = ["noise", "bias"] if "noise" in terms else ["bias_plus_noise"]
    second = ["variance_between", "variance_within"] if "variance_within" in terms else ["variance"]
    return [term for term in first + second if term in terms]


def _in_total(
    result: Decomposition, totals: dict[str, float], errors: Mapping[str, float], options: Any
) -> Any:
    steps = _finest(totals)
    small = [
        term
        for term in ("bias", "variance", "variance_between", "variance_within")
        if term in totals
    ]
    panels = ["all", "magnified"] if "error" in totals else ["magnified"]
    canvas = Canvas(panels, _VISUALS, (500 * len(panels), 150 + 45 * len(steps) + 45), *options)
    unit = f"{unit_of(result.kind)}, {EVALUATIONS[result.evaluate]}"
    if "error" in totals:
        ends = np.cumsum([totals[term] for term in steps])
        starts = dict(zip(steps, [0, *ends[:-1]], strict=True)) | {"error": 0}
        _bars(
            canvas, 0, starts, totals, errors, f"Error of {result.var_name}", unit, whiskers=False
        )
    title = "Magnified" if "error" in totals else "Variance"
    if np.isfinite(share := totals["variance"] / (totals.get("error") or np.nan)) and 0 < share < 1:
        title = f"Variance is {share:.1%} of it"
    _bars(
        canvas, len(panels) - 1, dict.fromkeys(small, 0), totals, errors, title, unit, whiskers=True
    )
    return canvas.finish()


def _bars(
    canvas: Canvas,
    panel: int,
    starts: Mapping[str, float],
    totals: Mapping[str, float],
    errors: Mapping[str, float],
    title: str,
    unit: str,
    whiskers: bool,
) -> None:
    places, axis = listing([name_of(term) for term in starts])
    if len(places) == 1:
        axis = Axis("", axis.ticks, axis.texts, (-0.5, 2.5))
    reach = [0.0]
    for place, (term, start) in zip(places, starts.items(), strict=True):
        start = start if np.isfinite(start) else 0
        end, error = start + totals[term], np.nan_to_num(errors[term])
        canvas.band(
            "bar",
            panel,
            sorted([start, end]),
            place - 0.3,
            place + 0.3,
            color=COLORS[term],
            alpha=1,
        )
        # An edge keeps a bar in sight when it is thinner than a dot.
        canvas.line(
            "bar", panel, [end, end], [place - 0.3, place + 0.3], color=COLORS[term], width=1.5
        )
        right = np.nanmax([start, end + error * whiskers if np.isfinite(end) else np.nan])
        if whiskers and error:
            canvas.line(
                "error_bar", panel, [end - error, end + error], [place] * 2, color="B1", width=1.5
            )
        text = number(totals[term]) + (f" ± {number(error)}" if error else "")
        canvas.note("value", panel, right, place, text, "right")
        reach += [start, end - error * whiskers, right]
    canvas.add("reference", panel, "vline", 0, color="B3", width=1)
    canvas.frame(panel, title, Axis(unit, limits=padded(reach, 0.02, 0.5)), axis)


def _by_group(
    result: Decomposition,
    terms: dict[str, Array],
    groups: Array,
    name: str,
    most: int,
    labeller: Any,
    options: Any,
) -> Any:
    from arviz_base.labels import BaseLabeller

    shown = _finest(terms)
    codes, labels = pd.factorize(groups, use_na_sentinel=False)
    frame = pd.DataFrame(terms)
    order = frame["variance"].groupby(codes).mean().sort_values(ascending=False).index.to_numpy()
    texts = {k: (labeller or BaseLabeller()).dim_coord_to_str(name, labels[k], k) for k in order}
    if len(order) > most > 1:
        middle = order[most // 2 : len(order) - (most - 1 - most // 2)]
        codes, texts[-1] = np.where(np.isin(codes, middle), -1, codes), f"{len(middle):,} others"
        order = np.r_[order[: most // 2], -1, order[most // 2 + len(middle) :]]
    grouped = frame.groupby(codes)
    means, errors, sizes = (x.loc[order] for x in (grouped.mean(), grouped.sem(), grouped.size()))
    counted = sizes.max() > 1
    names = [shortened(texts[k], 20) + (f" ({sizes[k]:,})" if counted else "") for k in order]
    canvas = Canvas(
        shown, _VISUALS, (170 + 330 * len(shown), max(150 + 19 * len(order), 300)), *options
    )
    for panel, term in enumerate(shown):
        places, axis = listing(names, shown=not panel)
        mean, error, color = means[term].to_numpy(), errors[term].to_numpy(), COLORS[term]
        if np.isfinite(overall := terms[term].mean()):
            canvas.add(
                "reference",
                panel,
                "vline",
                overall,
                color="B2",
                width=1,
                linestyle=DOTTED,
                label="mean of all observations",
            )
        canvas.lines(
            "error_bar",
            panel,
            np.c_[mean - error, mean + error],
            places[:, None],
            color=color,
            width=1.5,
        )
        canvas.points("point", panel, mean, places, 6, color=color)
        limits = padded(
            [
                *(mean - np.nan_to_num(error)),
                *(mean + np.nan_to_num(error)),
                *[0] * ("variance" in term),
            ]
        )
        for place in places[np.isinf(mean)]:
            canvas.note("value", panel, limits[1], place, "infinite", "left")
        label = "" if panel else name + (" (observations)" if counted else "")
        y = Axis(label, axis.ticks, axis.texts, axis.limits)
        canvas.frame(
            panel, name_of(term), Axis(f"{unit_of(result.kind)} per observation", limits=limits), y
        )
    return canvas.finish()
