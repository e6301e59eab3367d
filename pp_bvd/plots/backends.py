"""What ArviZ's backends do differently: markup, sizes, and where a legend goes."""

import html
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
_UNSEEN = "\N{ZERO WIDTH SPACE}"


def plain(text: str, backend: str) -> str:
    """Users' text stays text: each backend would read some of it as markup."""
    if backend == "matplotlib":
        return text.replace("$", r"\$")
    if backend == "plotly":
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")
    if backend == "none":
        # Any of the others may draw it later. A lone dollar is safe in all.
        text = text.replace("<", "<" + _UNSEEN)
        text = text.replace("$", r"\$") if text.count("$") > 1 else text
    return re.sub(r"(\$(?=\$)|\\(?=[\[(]))", "\\1" + _UNSEEN, text)


def marker_size(diameter: float, backend: str) -> float:
    return {"bokeh": 1.3 * diameter, "plotly": (1.3 * diameter) ** 2}.get(backend, diameter**2)


def font_size(points: int, backend: str) -> int:
    return points + 3 * (backend == "plotly")


def figure_size(pixels: tuple[int, int], backend: str) -> dict[str, Any]:
    if backend == "matplotlib":
        return {"figsize": (pixels[0] / 100, pixels[1] / 100), "figsize_units": "inches"}
    return {"figsize": pixels, "figsize_units": "dots"}


def legend_below(collection: "PlotCollection", labels: Sequence[str]) -> dict[str, Any]:
    """Options that put it below the panels, where long entries take no width from them."""
    viz = collection.viz
    if collection.backend == "matplotlib":
        columns = _columns_within(viz["figure"].item().get_figwidth(), labels)
        return {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": 10}
    if collection.backend == "plotly":
        place = {"x": 0.5, "xanchor": "center", "yref": "container", "yanchor": "bottom"}
        return {"legend": place | {"orientation": "h"}, "legend_y": 0}
    if collection.backend != "bokeh":
        return {}
    # Bokeh's legend belongs to one panel, and takes its room from that panel's row.
    stacked = int(viz["col_index"].max()) > 0 or sum(map(len, labels)) > 80
    for target in viz["plot"].values[(viz["row_index"] == viz["row_index"].max()).values]:
        target.height += 20 + 23 * (len(labels) if stacked else 1)
    layout: dict[str, Any] = {"orientation": "horizontal", "spacing": 14}
    if stacked:
        layout = {"location": "left", "spacing": 0}
    return {"side": "below", "legend_target": (-1, 0), "border_line_alpha": 0, **layout}


def _columns_within(inches: float, labels: Sequence[str]) -> int:
    """The most columns of a Matplotlib legend that fit, since it would not wrap."""
    widths = 0.7 + 0.075 * np.array([len(each) for each in labels])
    for columns in range(len(labels), 1, -1):
        if sum(each.max() for each in np.array_split(widths, columns)) <= inches:
            return columns
    return 1
