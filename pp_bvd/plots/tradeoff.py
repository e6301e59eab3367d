"""How do bias and variance trade off?"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.table import PARTS
from pp_bvd.io.report import number
from pp_bvd.plots.axes import Axis, padded
from pp_bvd.plots.candidates import Candidates
from pp_bvd.plots.figure import Figure, between, by_label
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, TRIANGLE

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection


def plot_tradeoff(
    comparison: PriorComparison | pd.DataFrame,
    *,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show the loss and its two parts along a path, or across candidates in their given order.

    The noise, or else the lowest bias plus noise, is taken off both that part and the loss, so
    the curves still add up. Bands are one paired standard error of the difference from the best.
    The axis is scaled to the best candidates, and triangles mark losses that are above it.

    Parameters
    ----------
    comparison : PriorComparison or DataFrame
        The result of `shrinkage_path`, `compare_priors` or `compare`.
    coords : dict, optional
        Selects candidates, as ``{"prior": [...]}``, or strengths, as ``{"prior": slice(0, 9)}``.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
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
    options = Options(
        comparison, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    entries = Candidates(comparison, coords, options, ranked=False)
    table, known = entries.table, "noise" in entries.table
    lowest = (
        "noise" if known else "from_bias_and_noise" if "from_variance" in entries.parts else "loss"
    )
    curves, error = entries.columns("", "term"), entries.columns("_dse", "term").fillna(0)
    curves = curves - table[lowest].replace(np.inf, np.nan).min() * (
        curves["term"] != "from_variance"
    )
    ends, loss = between(curves - error, curves + error), curves.sel(term=["loss"])
    terms = {part: "bias" if known and part == "from_bias_and_noise" else part for part in PARTS}
    color = by_label(curves["term"], lambda part: COLORS[terms[part]])
    label = by_label(curves["term"], lambda part: options.name(terms[part]))
    data = curves.expand_dims(panel=["tradeoff"]).rename("excess")
    figure = Figure(
        data, options, ["line", "point", "band"], ["best", "best_within_se"], (780, 500)
    )
    x, x_axis = entries.axis()
    if entries.is_path:
        figure.band("band", x, ends, "model", color=color, alpha=0.15)
    else:
        shift = by_label(curves["term"], lambda part: (0, 0.04, -0.04)[PARTS.index(part)])
        figure.lines("band", x + shift, ends, "interval_end", color=color, width=4, alpha=0.35)
    figure.lines("line", x, curves, "model", color=color, width=2.2, label=label)
    figure.points("point", x, curves, 4.5, color=color)
    # A strong prior can cost hundreds of nats, while the choice turns on one.
    least, most = padded(loss, 0, 0)
    top = padded(ends.sel(term="loss"), 0, 0)[1]
    if most > 2 * (near := max(4 * least, least + 10)):
        top = near
        figure.points("point", x.where(loss > top), 1.03 * top, 7, color="B2", marker=TRIANGLE)
    entries.mark_choices(figure, x)
    title = "The loss and its two parts" if len(entries.parts) == len(PARTS) else "The loss"
    title += f"\n▲ off the scale, up to {number(most)}" if most > top else ""
    above = {"noise": "the noise", "loss": "the best"}.get(lowest, "the lowest\nbias + noise")
    return figure.finish(
        [title], x_axis, Axis(f"loss above {above} (nats)", limits=(-0.06 * top, 1.07 * top))
    )
