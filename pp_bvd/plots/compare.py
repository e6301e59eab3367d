"""Why does one model win?"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.plots.axes import Axis, listing, padded, shared
from pp_bvd.plots.candidates import Candidates
from pp_bvd.plots.figure import Figure, between, by_label
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, DOTTED

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection


def plot_compare(
    table: pd.DataFrame | PriorComparison,
    *,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show each entry's difference from the best, in the loss and in its two parts.

    Lines are one paired standard error. Each panel has its own scale.

    Parameters
    ----------
    table : DataFrame or PriorComparison
        The result of `compare`, `compare_priors` or `shrinkage_path`.
    coords : dict, optional
        Selects entries, as ``{"model": [...]}``.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``point``, ``error_bar``, ``reference``, ``title``,
        ``xlabel``, ``ylabel`` and ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> table = bvd.compare({name: name for name in ["centered_eight", "non_centered_eight"]})
    >>> collection = bvd.plot_compare(table)
    """
    options = Options(
        table, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    entries = Candidates(table, coords, options, ranked=True)
    difference, error = (
        entries.columns("_diff", "panel"),
        entries.columns("_dse", "panel").fillna(0),
    )
    ends = between(difference - error, difference + error)
    size = (350 * len(entries.parts), 170 + 32 * len(entries.names))
    figure = Figure(
        difference.rename("difference"), options, ["point", "error_bar"], ["reference"], size
    )
    places, y_axis = listing(entries.names)
    y, color = entries.labelled(places), by_label(difference["panel"], COLORS.get)
    limits = [padded([0, *ends.sel(panel=part).values.flat], 0.08, 0.08) for part in entries.parts]
    figure.rule("reference", "vline", 0, color="B2", width=1, linestyle=DOTTED)
    figure.lines("error_bar", ends, y, "interval_end", color=color, width=2)
    figure.points("point", difference, y, 7, color=color)
    edge = difference["panel"].copy(data=np.array(limits)[:, 1])
    figure.notes("point", edge.where(difference == np.inf), y, "infinite", left=True)
    x_axes = [Axis(f"nats above {entries.name(entries.best)}", limits=each) for each in limits]
    return figure.finish(
        list(map(options.name, entries.parts)), x_axes, shared(y_axis, len(limits))
    )
