"""Hand a plot to ArviZ's ``combine_plots``, which records it on the backend "none".

Its grid has a cell for each variable that the user names. It then replays, in each cell, the
artists that are stored under that variable.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.io.traces import group
from pp_bvd.plots.axes import padded
from pp_bvd.plots.options import FROM_COMBINE_PLOTS, Options

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

type Artist = dict[str, Any]


def for_combining(drawn: "PlotCollection", options: Options) -> "PlotCollection":
    """Each panel goes to the variable of its name, or else they fill the cells in order."""
    cells, panels = _cells(options), drawn.viz["plot"]["panel"].values.tolist()
    if len(cells) < len(panels):
        raise ValueError(
            f"`combine_plots` leaves room for {len(cells)} of this plot's panels, "
            f"{listed(panels)}. Give it more `var_names`."
        )
    if all((panel, {}) in cells for panel in panels):
        cells = [(panel, {}) for panel in panels]
    viz: dict[str, xr.Dataset] = {}
    for (name, sel), artists in zip(cells, drawn.viz["plot"].values, strict=False):
        for artist in _replayable(artists):
            held = xr.DataArray(artist).expand_dims({dim: [x] for dim, x in sel.items()})
            viz[f"{artist['function']}_{len(viz)}"] = held.to_dataset(name=name)
    drawn.viz, drawn.aes = xr.DataTree.from_dict(viz), xr.DataTree()
    return drawn


def _cells(options: Options) -> list[tuple[str, dict[str, object]]]:
    from arviz_base import xarray_sel_iter
    from arviz_base.utils import _var_names

    name, var_names, how, sample_dims = map(options.pc_kwargs.get, FROM_COMBINE_PLOTS)
    assert isinstance(options.source, xr.DataTree)
    data = group(options.source, str(name)).sel(options.coords)
    data = data[_var_names(var_names, data, how) or list(data)]
    skipped = set(data.dims if "predictive" in str(name) else sample_dims or ())
    return [cell[:2] for cell in xarray_sel_iter(data, skip_dims=skipped)]


def _replayable(artists: list[Artist]) -> Iterator[Artist]:
    # Ticks come last, since they widen the limits.
    for artist in sorted(artists, key=lambda each: "ticks" in each):
        if "ticks" in artist:
            yield from _ticks_as_text(artist, artists)
        elif artist["function"] == "vline" and "y" in artist:
            yield artist | {"function": "hline"}  # ArviZ records it under the wrong name.
        elif artist["function"] == "scatter":
            yield {k: x for k, x in artist.items() if k != "size"}  # Backends differ in its unit.
        else:
            yield artist


def _ticks_as_text(ticks: Artist, artists: list[Artist]) -> Iterator[Artist]:
    """ArviZ fails to replay ticks on Matplotlib, so their words go just inside the panel."""
    own, other = ("x", "y") if ticks["function"] == "xticks" else ("y", "x")
    drawn = [x for each in artists for key, x in each.items() if key.split("_")[0] == other]
    limits = [each["lims"] for each in artists if each["function"] == f"{other}lim"]
    low, high = limits[0] if limits else padded(np.hstack(drawn))
    room = 0.1 if own == "x" else 0.03 * max(len(each.strip()) for each in ticks["labels"])
    edge = low - room * (high - low)
    yield {"function": "remove_ticks", "axis": own}
    yield {"function": f"{other}lim", "lims": (edge, high)}
    for place, text in zip(ticks["ticks"], ticks["labels"], strict=True):
        at = {own: place, other: (edge + low) / 2}
        yield {"function": "text", "string": text, "size": 9, "color": "B1", **at}
