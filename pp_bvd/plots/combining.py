"""Hand a plot to ArviZ's ``combine_plots``, which records it on the backend "none".

It makes a cell for each entry that ``row_index`` has under each variable that the user names, and
replays there the artists that are stored under that entry.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pp_bvd.plots.axes import padded
from pp_bvd.plots.options import Options

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

type Artist = dict[str, Any]
# Every panel needs equally many artists.
_NOTHING = {"function": "line", "x": [], "y": []}


def for_combining(drawn: "PlotCollection", options: Options) -> "PlotCollection":
    """All panels go under the first variable, and the others get no cell."""
    from arviz_plots.plots.utils import process_group_variables_coords

    chosen = {key: options.pc_kwargs.get(key) for key in ("group", "var_names", "filter_vars")}
    first, *others = process_group_variables_coords(options.source, coords=options.coords, **chosen)
    plots = drawn.viz["plot"]
    cells = {name: ("nowhere", np.arange(0)) for name in others}
    cells[first] = ("panel", np.arange(plots.size))
    viz = {"row_index": xr.Dataset(cells, {"panel": plots["panel"].values, "nowhere": []})}
    for k, artists in enumerate(zip_longest(*map(_replayable, plots.values), fillvalue=_NOTHING)):
        viz[f"artist_{k}"] = xr.Dataset(
            {first: ("panel", list(artists))}, {"panel": plots["panel"].values}
        )
    drawn.viz, drawn.aes = xr.DataTree.from_dict(viz), xr.DataTree()
    return drawn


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
