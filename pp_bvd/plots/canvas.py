"""Named visuals on the panels of a ``PlotCollection``, alike on every backend."""

import html
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import listed, one_of
from pp_bvd.plots.axes import Axis

_BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
_FRAME = ("title", "xlabel", "ylabel", "legend")
_TICK_POINTS = 10
# Positions in ArviZ's cycles, whose names differ between backends.
DASHED, DOTTED, TRIANGLE, DIAMOND = "C1", "C2", "triangle", "diamond"
_MARKERS = {"matplotlib": {TRIANGLE: "^", DIAMOND: "D"}, "plotly": {TRIANGLE: "triangle-up"}}


class Canvas:
    """Calls add layers to a visual, and ``finish`` maps each visual over the collection."""

    def __init__(
        self,
        panels: Sequence[str],
        names: Collection[str],
        size: tuple[float, float],
        plot_collection: Any,
        backend: str | None,
        visuals: Mapping[str, Any] | None,
        pc_kwargs: Mapping[str, Any],
        col_wrap: int = 4,
        **figure_kwargs: Any,
    ) -> None:
        from arviz_base import rcParams
        from arviz_plots import PlotCollection

        self._visuals = dict(visuals or {})
        if unknown := self._visuals.keys() - {*names, *_FRAME}:
            raise ValueError(
                f"No visual {listed(unknown)} here; there are {listed([*names, *_FRAME], 20)}."
            )
        self._data = xr.Dataset(
            {"panels": ("panel", np.arange(len(panels)))}, {"panel": list(panels)}
        )
        self._layers: dict[str, dict[int, list[Callable[..., Any]]]] = {}
        self._legend: dict[str, dict[str, Any]] = {}
        self._own_size = False
        if plot_collection is None:
            backend = one_of("backend", backend or rcParams["plot.backend"], _BACKENDS)
            own = dict(pc_kwargs.get("figure_kwargs", {}))
            self._own_size = "figsize" not in own
            if self._own_size:
                own |= {"figsize": tuple(map(int, size)), "figsize_units": "dots"}
                if backend == "matplotlib":
                    own |= {"figsize": (size[0] / 100, size[1] / 100), "figsize_units": "inches"}
            if backend == "matplotlib":
                own.setdefault("layout", "constrained")
            options = {"col_wrap": col_wrap, **pc_kwargs, "figure_kwargs": figure_kwargs | own}
            plot_collection = PlotCollection.wrap(
                self._data, cols=["panel"], backend=backend, **options
            )
        elif not set(panels) <= set(np.ravel(plot_collection.data.get("panel", ()))):
            raise ValueError(f"`plot_collection` needs a dimension 'panel' with {listed(panels)}.")
        self.collection, self.backend = plot_collection, str(plot_collection.backend)
        self._draw = import_module(f"arviz_plots.backend.{self.backend}")

    def add(
        self, name: str, panel: int, shape: str, *args: Any, label: str = "", **style: Any
    ) -> None:
        """``shape`` is a function of ArviZ's backends, and ``label`` an entry for the legend."""
        own = self._visuals.get(name, True)
        if own is False:
            return
        style |= {} if own is True else dict(own)
        if label:
            self._legend[label] = {
                k: style[k] for k in ("color", "linestyle", "width") if style.get(k)
            }
        layer = partial(getattr(self._draw, shape), *args, **style)
        self._layers.setdefault(name, {}).setdefault(panel, []).append(layer)

    def line(self, name: str, panel: int, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        self.add(name, panel, "line", _finite(x), _finite(y), **style)

    def lines(self, name: str, panel: int, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """One line for each row of the broadcast arrays, as a single artist."""
        gapped = (
            np.pad(each, ((0, 0), (0, 1)), constant_values=np.nan)
            for each in np.broadcast_arrays(_finite(x), _finite(y))
        )
        self.line(name, panel, *(each.ravel() for each in gapped), **style)

    def points(
        self, name: str, panel: int, x: ArrayLike, y: ArrayLike, diameter: float, **style: Any
    ) -> None:
        if not np.size(x):
            return
        if "marker" in style:
            style["marker"] = _MARKERS.get(self.backend, {}).get(style["marker"], style["marker"])
        size = (
            1.3 * diameter
            if self.backend == "bokeh"
            else (diameter * (1 + 0.3 * (self.backend == "plotly"))) ** 2
        )
        self.add(
            name, panel, "scatter", *np.broadcast_arrays(_finite(x), _finite(y)), size=size, **style
        )

    def band(
        self, name: str, panel: int, x: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any
    ) -> None:
        arrays = np.array(np.broadcast_arrays(x, low, high), dtype=float)
        if (usable := np.isfinite(arrays).all(0)).any():
            self.add(name, panel, "fill_between_y", *arrays[:, usable], **style)

    def note(
        self, name: str, panel: int, x: float, y: float, text: str, side: str, **style: Any
    ) -> None:
        """Text that stands to the "left" or "right" of a point."""
        pad = "\N{NO-BREAK SPACE}" * 2
        text, align = (pad + text, "left") if side == "right" else (text + pad, "right")
        style = {"size": 12 if self.backend == "plotly" else 9, "color": "B1"} | style
        self.add(name, panel, "text", x, y, self.plain(text), horizontal_align=align, **style)

    def frame(
        self, panel: int, title: str = "", x: Axis | None = None, y: Axis | None = None
    ) -> None:
        if title:
            self.add(
                "title",
                panel,
                "title",
                self.plain(title),
                size=15 if self.backend == "plotly" else 12,
            )
        for letter, axis in (("x", x), ("y", y)):
            if axis is None:
                continue
            if axis.label:
                self.add(f"{letter}label", panel, f"{letter}label", self.plain(axis.label))
            if axis.ticks is not None:
                ticks, labels = (
                    [float(each) for each in axis.ticks],
                    [self.plain(each) for each in axis.texts],
                )
                turn: dict[str, Any] = {"rotation": 30} if axis.slanted else {}
                self.add(f"{letter}ticks", panel, f"{letter}ticks", ticks, labels, **turn)
            if axis.limits is not None:
                self.add(f"{letter}lim", panel, f"{letter}lim", tuple(map(float, axis.limits)))

    def shrink_ticks(self) -> None:
        """Narrow panels are sized for Matplotlib's own tick labels, and ArviZ's are larger."""
        if self.backend != "matplotlib" or not self._own_size:
            return
        from matplotlib import font_manager, rcParams

        size = font_manager.FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points()
        for target in self.collection.viz["plot"].values.flat:
            target.tick_params(labelsize=min(size, _TICK_POINTS))

    def plain(self, text: str) -> str:
        """Users' text stays text: each backend would read some of it as markup."""
        if self.backend == "matplotlib":
            return text.replace("$", r"\$")
        if self.backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")
        return re.sub(r"(\$(?=\$)|\\(?=[\[(]))", "\\1\N{ZERO WIDTH SPACE}", text)

    def finish(self) -> Any:
        for name, panels in self._layers.items():
            self.collection.map(
                partial(_draw_layers, panels),
                name,
                data=self._data,
                ignore_aes="all",
                store_artist=name[1:] not in ("ticks", "lim", "label"),
            )
        if self.backend == "plotly":
            # ArviZ's templates leave no room for the toolbar, or for a legend below.
            figure = self.collection.viz["figure"].item()
            figure.update_layout(margin={"t": 70, "b": 95, "l": 80, "r": 25})
        own = self._visuals.get("legend", True)
        if self._legend and own is not False:
            options = self._legend_options() | ({} if own is True else own)
            entries = list(self._legend.values()), list(self._legend)
            self._draw.legend(self.collection, *entries, update_visuals=False, **options)
        return self.collection

    def _legend_options(self) -> dict[str, Any]:
        """Below the panels, where long entries take no width from them."""
        if self.backend == "matplotlib":
            room = self.collection.viz["figure"].item().get_figwidth()
            columns = _columns_within(room, list(self._legend))
            return {
                "loc": "outside lower center",
                "ncols": columns,
                "frameon": False,
                "fontsize": 10,
            }
        if self.backend == "plotly":
            place = {
                "orientation": "h",
                "x": 0.5,
                "xanchor": "center",
                "yref": "container",
                "yanchor": "bottom",
            }
            return {"legend": place, "legend_y": 0}
        if self.backend != "bokeh":
            return {}
        # Bokeh's legend belongs to one panel, and takes its room from that panel's row.
        viz = self.collection.viz
        narrow = int(viz["col_index"].max()) > 0
        for target in viz["plot"].values[(viz["row_index"] == viz["row_index"].max()).values]:
            target.height += 20 + 23 * (len(self._legend) if narrow else 1)
        layout = (
            {"location": "left", "spacing": 0}
            if narrow
            else {"orientation": "horizontal", "spacing": 14}
        )
        return {"side": "below", "legend_target": (-1, 0), "border_line_alpha": 0, **layout}


def _columns_within(inches: float, labels: Sequence[str]) -> int:
    """The most columns of a Matplotlib legend that fit, since it would not wrap."""
    widths = 0.7 + 0.075 * np.array([len(each) for each in labels])
    for columns in range(len(labels), 1, -1):
        if sum(each.max() for each in np.array_split(widths, columns)) <= inches:
            return columns
    return 1


def _draw_layers(
    panels: Mapping[int, Sequence[Callable[..., Any]]], values: Any, target: Any
) -> Any:
    return [None, *(layer(target) for layer in panels.get(int(values), ()))][-1]


def _finite(values: ArrayLike) -> np.ndarray:
    array = np.atleast_1d(np.asarray(values, dtype=float))
    return np.where(np.isfinite(array), array, np.nan)
