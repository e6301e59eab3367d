"""Why does one model win?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pp_bvd.arguments import listed
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.table import PARTS
from pp_bvd.plots.axes import Axis, listing, padded
from pp_bvd.plots.canvas import DOTTED, Canvas
from pp_bvd.plots.style import COLORS, name_of, shortened


def plot_compare(
    table: pd.DataFrame | PriorComparison,
    *,
    coords: Mapping[str, Any] | None = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """Show each entry's difference from the best, in the loss and in its two parts.

    Lines are one paired standard error. Each panel has its own scale.

    Parameters
    ----------
    table : DataFrame or PriorComparison
        The result of `compare`, `compare_priors` or `shrinkage_path`.
    coords : dict, optional
        Selects entries, as ``{"model": [...]}``.
    plot_collection, backend, labeller, **pc_kwargs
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
    whole = as_table(table)
    table = entries(whole, coords)
    names = entry_names(table, labeller)
    size, options = (1050, 170 + 32 * len(table)), (plot_collection, backend, visuals, pc_kwargs)
    canvas = Canvas(PARTS, ("point", "error_bar", "reference"), size, *options)
    best = shortened(entry_names(whole[whole["rank"] == whole["rank"].min()], labeller)[0], 16)
    for panel, part in enumerate(PARTS):
        places, axis = listing(names, shown=not panel)
        difference, error = (table[f"{part}_{end}"].to_numpy() for end in ("diff", "dse"))
        ends = difference[:, None] + np.nan_to_num(error)[:, None] * [-1, 1]
        limits = padded([0, *ends.ravel()], 0.08, 0.08)
        canvas.add("reference", panel, "vline", 0, color="B2", width=1, linestyle=DOTTED)
        canvas.lines("error_bar", panel, ends, places[:, None], color=COLORS[part], width=2)
        canvas.points("point", panel, difference, places, 7, color=COLORS[part])
        for place in places[np.isposinf(difference)]:
            canvas.note("point", panel, limits[1], place, "infinite", "left")
        canvas.frame(panel, name_of(part), Axis(f"nats above {best}", limits=limits), axis)
    return canvas.finish()


def as_table(table: Any) -> pd.DataFrame:
    table = table.table if isinstance(table, PriorComparison) else table
    if not isinstance(table, pd.DataFrame) or "from_variance_dse" not in table:
        raise TypeError(
            "Pass the result of pp_bvd's `compare`, `compare_priors` or `shrinkage_path`."
        )
    return table


def entries(table: pd.DataFrame, coords: Mapping[str, Any] | None) -> pd.DataFrame:
    for dim, labels in (coords or {}).items():
        wanted = labels if isinstance(labels, slice) else list(np.atleast_1d(labels))
        if dim not in ("model", "prior", "strength") or not (
            isinstance(wanted, slice) or set(wanted) <= set(table.index)
        ):
            raise ValueError(
                f"`coords` selects by 'model' or 'prior', among {listed(table.index, 30)}."
            )
        table = table.loc[wanted]
    return table


def entry_names(table: pd.DataFrame, labeller: Any) -> list[Any]:
    if labeller is None:
        return list(table.index)
    return [
        labeller.dim_coord_to_str(table.index.name or "model", x, k)
        for k, x in enumerate(table.index)
    ]
