"""How do bias and variance trade off?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.table import PARTS
from pp_bvd.io.report import number
from pp_bvd.plots.axes import Axis, categories, logarithmic, padded, softened
from pp_bvd.plots.canvas import DASHED, DOTTED, Canvas
from pp_bvd.plots.compare import as_table, entries, entry_names
from pp_bvd.plots.style import COLORS, name_of, shortened


def plot_tradeoff(
    comparison: PriorComparison | pd.DataFrame,
    *,
    coords: Mapping[str, Any] | None = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """Show the loss and its two parts along a path, or across candidates in their given order.

    The noise, or else the lowest bias plus noise, is taken off both that part and the loss, so
    the curves still add up. Bands are one paired standard error of the difference from the best.

    Parameters
    ----------
    comparison : PriorComparison or DataFrame
        The result of `shrinkage_path`, `compare_priors` or `compare`.
    coords : dict, optional
        Selects candidates, as ``{"prior": [...]}``, or strengths, as ``{"prior": slice(0, 9)}``.
    plot_collection, backend, labeller, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``line``, ``point``, ``band``, ``best``,
        ``best_within_se``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pymc as pm, pp_bvd as bvd
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.5, 0.0, 2.0, -0.5])
    >>> collection = bvd.plot_tradeoff(bvd.shrinkage_path(model, "mu", random_seed=1))
    """
    table, x, x_axis = along_candidates(comparison, coords, labeller)
    known = "noise" in table
    floor = table["noise" if known else "from_bias_and_noise"].replace(np.inf, np.nan).min()
    curves = {part: table[part].to_numpy() - floor * (part != "from_variance") for part in PARTS}
    errors = {part: np.nan_to_num(table[f"{part}_dse"].to_numpy()) for part in PARTS}
    knee, top = padded(curves["loss"], 0, 0)
    knee = max(knee, 1e-3 * top, 1e-9)
    label = f"nats above {'the noise' if known else number(floor)}"
    # A strong prior can cost hundreds of nats, while the choice turns on one.
    bends = top > 6 * knee
    y_axis = softened(top, knee, f"{label}, log scale from {knee:.2g}") if bends else Axis(label)

    def placed(values: Array) -> Array:
        return np.arcsinh(values / knee) if bends else values

    visual_names = ("line", "point", "band", "best", "best_within_se")
    canvas = Canvas(
        ["tradeoff"], visual_names, (780, 500), plot_collection, backend, visuals, pc_kwargs
    )
    for part in reversed(PARTS):
        term = "bias" if known and part == "from_bias_and_noise" else part
        low, middle, high = (placed(curves[part] + k * errors[part]) for k in (-1, 0, 1))
        if table.index.name == "strength":
            canvas.band("band", 0, x, low, high, color=COLORS[term], alpha=0.15)
        else:
            shift = (0, 0.04, -0.04)[PARTS.index(part)]
            canvas.lines(
                "band",
                0,
                x[:, None] + shift,
                np.c_[low, high],
                color=COLORS[term],
                width=4,
                alpha=0.35,
            )
        canvas.line("line", 0, x, middle, color=COLORS[term], width=2.2, label=name_of(term))
        canvas.points("point", 0, x, middle, 4.5, color=COLORS[term])
    mark_choices(canvas, 0, comparison, table, x)
    highest = padded(placed(curves["loss"] + errors["loss"]), 0, 0)[1]
    canvas.frame(
        0,
        "The loss and its two parts",
        x_axis,
        replace(y_axis, limits=(-0.06 * highest, 1.05 * highest)),
    )
    return canvas.finish()


def along_candidates(
    comparison: Any, coords: Mapping[str, Any] | None, labeller: Any, room: int = 70
) -> tuple[pd.DataFrame, Array, Axis]:
    """The table in the order of the horizontal axis, the places along it, and that axis."""
    table = as_table(comparison)
    if isinstance(comparison, PriorComparison):
        table = table.loc[comparison.estimates["prior"].values.tolist()]
    table = entries(table, coords)
    if table.index.name == "strength":
        return table, *logarithmic(
            table.index.to_numpy(float), "strength of the prior", 4 + room // 25
        )
    return table, *categories(entry_names(table, labeller), "", room)


def mark_choices(
    canvas: Canvas, panel: int, comparison: Any, table: pd.DataFrame, x: Array
) -> None:
    best = as_table(comparison)["rank"].idxmin()
    cautious = getattr(comparison, "best_within_se", best)
    marks = [("best", best, "best", DASHED), ("best_within_se", cautious, "within one SE", DOTTED)]
    for name, label, words, linestyle in marks[: 1 + (cautious != best)]:
        if label in table.index:
            text = canvas.plain(f"{words}: {shortened(label, 16)}")
            place = x[table.index.get_loc(label)]
            canvas.add(
                name, panel, "vline", place, color="B2", width=1.2, linestyle=linestyle, label=text
            )
