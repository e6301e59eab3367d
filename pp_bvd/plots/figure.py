"""Map labelled arrays over a ``PlotCollection``, as named visuals that users can restyle."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.plots import backends
from pp_bvd.plots.axes import Axis
from pp_bvd.plots.combining import for_combining
from pp_bvd.plots.options import Options
from pp_bvd.plots.summaries import thinned

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

type Values = xr.DataArray | float
_FRAME = ("title", "xlabel", "ylabel", "legend")
_FILL = {"color", "alpha"}
_STROKE = {*_FILL, "width", "linestyle"}
_MARK = {*_FILL, "width", "marker", "size", "facecolor", "edgecolor"}


class Figure:
    """``data`` has the dimension ``panel``, and the coordinates that aesthetics can follow.

    They reach the ``main`` visuals, and the ``other`` ones only through ``aes_by_visuals``.
    Positions are broadcast by name, and NaN is not drawn. A style, or the ``label`` for the
    legend, may be a labelled array too. ``swatch`` restyles the legend's line.
    """

    def __init__(
        self,
        data: xr.DataArray,
        options: Options,
        main: Sequence[str],
        other: Sequence[str],
        size: tuple[int, int],
        columns: int = 4,
    ) -> None:
        self._visuals, asked = dict(options.visuals or {}), dict(options.aes_by_visuals or {})
        names = [*main, *other, *_FRAME]
        if unknown := {*self._visuals, *asked} - set(names):
            raise ValueError(f"No visual {listed(unknown)} here; there are {listed(names, 20)}.")
        data = data.rename(f"{data.name}_") if data.name in data.coords else data
        self.collection = options.collection(data, size, columns)
        self.backend = str(self.collection.backend)
        aes = {key for key in self.collection.aes_set if not key.startswith("overlay")}
        if unknown := {key for keys in asked.values() for key in keys} - aes:
            raise ValueError(f"`aes_by_visuals` names {listed(unknown)}, which `aes` does not map.")
        self._aes = dict.fromkeys(main, aes) | {name: set(k) for name, k in asked.items()}
        self._asked, self._unused = asked, set() if asked else aes - {"legendgroup"}
        self._data, self._options = data, options
        self._legend: dict[str, dict[str, Any]] = {}
        self._backend = import_module(f"arviz_plots.backend.{self.backend}")

    def points(
        self, name: str, x: Values, y: Values, diameter: float | None = None, **style: Any
    ) -> None:
        """Without a diameter, they are smaller and fainter the more there are."""

        def draw(x: Array, y: Array, **style: Any) -> object:
            shown = thinned(x.ravel(), y.ravel())
            return self._backend.scatter(x.ravel()[shown], y.ravel()[shown], **style)

        if diameter is None:
            crowd = float(np.clip(np.log10(np.size(x)) - 1, 0, 3))
            diameter, style = 6.5 - 1.4 * crowd, {"alpha": 0.9 - 0.17 * crowd, "width": 0} | style
        style["size"] = backends.marker_size(diameter, self.backend)
        self._map(name, draw, _MARK, self._packed(x, y), style)

    def lines(self, name: str, x: Values, y: Values, along: str, **style: Any) -> None:
        """Lines of one style are one artist, with gaps between them."""

        def draw(x: Array, y: Array, **style: Any) -> object:
            gapped = (np.insert(each, x.shape[-1], np.nan, -1).ravel()[:-1] for each in (x, y))
            return self._backend.line(*gapped, **style)

        self._map(name, draw, _STROKE, self._packed(x, y), style, along)

    def band(self, name: str, x: Values, ends: xr.DataArray, along: str, **style: Any) -> None:
        """``ends`` holds the lower and the upper edge, as from `between`."""

        def draw(*arrays: Array, **style: Any) -> object:
            kept = (each[~np.isnan(each)] for each in arrays)
            return self._backend.fill_between_y(*kept, **style)

        data = self._packed(
            x, ends.isel(interval_end=0, drop=True), ends.isel(interval_end=1, drop=True)
        )
        self._map(name, draw, _FILL, data, style, along, set(data.dims[1:]) - {along})

    def rule(self, name: str, shape: str, place: Values, **style: Any) -> None:
        """A "vline" or an "hline" across each panel."""
        line = getattr(self._backend, shape)
        self._map(
            name, lambda at, **own: line(at.item(), **own), _STROKE, self._packed(place), style
        )

    def notes(
        self,
        name: str,
        x: Values,
        y: Values,
        text: xr.DataArray | str,
        left: xr.DataArray | bool = False,
    ) -> None:
        """Text that stands to the right of each point, or to the left."""

        def draw(x: Array, y: Array, which: Array, **style: Any) -> object:
            for k in np.flatnonzero(~np.isnan(x)):
                at, pad = int(which.flat[k]), "\N{NO-BREAK SPACE}" * 2
                own = backends.plain(pad + str(texts.values.flat[at]) + pad, self.backend)
                align = {"horizontal_align": "right" if sides.values.flat[at] else "left"}
                artist = self._backend.text(x.flat[k], y.flat[k], own, **align | style)
            return artist

        texts, sides = xr.broadcast(xr.DataArray(text), xr.DataArray(left))
        numbered = texts.copy(data=np.arange(texts.size).reshape(texts.shape))
        style = {"size": backends.font_size(9, self.backend), "color": "B1"}
        self._map(name, draw, _FILL, self._packed(x, y, numbered), style)

    def shrink_ticks(self) -> None:
        """Narrow panels are sized for Matplotlib's own tick labels, and ArviZ's are larger."""
        given = self._options.pc_kwargs.get("figure_kwargs", {})
        if self.backend == "matplotlib" and "figsize" not in given:
            for target in self.collection.viz["plot"].values.flat:
                self._backend.ticklabel_props(target, size=10)

    def finish(
        self, titles: Sequence[str], x: Axis | Sequence[Axis], y: Axis | Sequence[Axis]
    ) -> "PlotCollection":
        """Add a title to each panel, its axes or those that all share, and the legend."""
        plain = partial(backends.plain, backend=self.backend)
        size = backends.font_size(12, self.backend)
        self._frame("title", [each and (plain(each),) for each in titles], size=size)
        for letter, given in (("x", x), ("y", y)):
            axes = [given] * len(titles) if isinstance(given, Axis) else given
            self._frame(f"{letter}label", [each.label and (plain(each.label),) for each in axes])
            ticks = [a.ticks and (list(a.ticks), list(map(plain, a.ticks.values()))) for a in axes]
            self._frame(f"{letter}ticks", ticks, **({"rotation": 30} if axes[0].slanted else {}))
            self._frame(f"{letter}lim", [each.limits and (each.limits,) for each in axes])
        if self._unused:
            raise ValueError(f"No visual here can follow `aes` for {listed(self._unused)}.")
        if self.backend == "plotly":
            # ArviZ's templates leave no room for the toolbar, or for a legend below.
            margin = {"t": 70, "b": 110, "l": 80, "r": 25}
            self.collection.viz["figure"].item().update_layout(margin=margin)
        if self._legend and (own := self._visuals.get("legend", True)) is not False:
            labels, styles = list(map(plain, self._legend)), list(self._legend.values())
            place = backends.legend_below(self.collection, labels) | (
                {} if own is True else {**own}
            )
            self._backend.legend(self.collection, styles, labels, update_visuals=False, **place)
        options = self._options
        return for_combining(self.collection, options) if options.combining else self.collection

    def _frame(self, name: str, arguments: Sequence[Any], **style: Any) -> None:
        """Call the backend's function ``name`` in each panel that has arguments for it."""

        def draw(panel: Array, **style: Any) -> object:
            artist = getattr(self._backend, name)(*arguments[int(panel.item())], **style)
            return None if isinstance(artist, list) else artist  # Ticks are too many to store.

        panels = [k if each else np.nan for k, each in enumerate(arguments)]
        self._map(name, draw, {"color"}, self._packed(self._data["panel"].copy(data=panels)), style)

    def _packed(self, *values: Values) -> xr.DataArray:
        """All along ``plot_axis``, in every panel, and NaN where any is not finite."""
        panel = self._data["panel"]
        given = [xr.DataArray(each) for each in values]
        given = [each.reindex(panel=panel) if "panel" in each.dims else each for each in given]
        panel, *arrays = xr.broadcast(panel, *given)
        stacked = np.array([each.values for each in arrays], dtype=float)
        stacked[:, ~np.isfinite(stacked).all(0)] = np.nan
        coords = {k: x.variable for a in (*arrays, panel) for k, x in a.coords.items() if x.ndim}
        return xr.DataArray(stacked, coords, ("plot_axis", *panel.dims), self._data.name)

    def _map(
        self,
        name: str,
        draw: Callable[..., object],
        takes: set[str],
        data: xr.DataArray,
        style: dict[str, Any],
        along: str | None = None,
        apart: set[Hashable] | None = None,
    ) -> None:
        own, collection = self._visuals.get(name, True), self.collection
        if own is False or data.isnull().all():
            return
        aes = self._aes_of(name, takes, data, along)
        replaced = aes | ({"edgecolor"} if "color" in aes else set())
        style = {key: each for key, each in style.items() if key not in replaced}
        style |= {} if own is True else own
        # ArviZ draws one artist for each label of a dimension that has an "overlay" aesthetic.
        varied = {dim for each in style.values() for dim in getattr(each, "dims", ())}
        for dim in (varied | (apart or set())) - {"panel"}:
            overlay = xr.Dataset({"mapping": data[dim].reset_coords(drop=True)})
            collection.update_aes_from_dataset(f"overlay_{dim}", overlay)
            aes.add(f"overlay_{dim}")
        # A visual that has several parts stores them as "name", "name_2" and so on.
        labels = (name, *(f"{name}_{k}" for k in range(2, len(collection.viz.children) + 3)))
        label = next(each for each in labels if each not in collection.viz.children)
        data = data.transpose(..., along) if along else data
        if "panel" in collection.facet_dims:
            data = data.reindex(panel=collection.viz["plot"]["panel"].values)
        ignored = collection.aes_set - aes
        collection.map(partial(self._cell, draw), label, data=data, ignore_aes=ignored, **style)

    def _aes_of(
        self, name: str, takes: set[str], data: xr.DataArray, along: str | None
    ) -> set[str]:
        """The aesthetics that a visual follows. None can change along a line."""
        coords = {key for key, each in data.coords.items() if along not in each.dims}
        wanted = self._aes.get(name, set()) & takes
        found = {key for key in wanted if set(self.collection.aes[key].dims) <= coords}
        self._unused -= found
        if name in self._asked and (missed := self._aes[name] - found):
            raise ValueError(f"The visual {name!r} cannot follow `aes` for {listed(missed)}.")
        return found

    def _cell(self, draw: Callable[..., object], data: xr.DataArray, **style: Any) -> object:
        style = {k: x.item() if isinstance(x, xr.DataArray) else x for k, x in style.items()}
        if label := style.pop("label", ""):
            entry = {k: x for k, x in style.items() if k in _STROKE} | style.pop("swatch", {})
            if self.backend == "plotly":
                entry["opacity"] = entry.pop("alpha", 1)
            if self._legend.setdefault(label, entry) != entry:
                self._legend[label]["color"] = "B2"  # It stands for several colours.
        return draw(*data.values, **style)


def between(low: xr.DataArray, high: xr.DataArray) -> xr.DataArray:
    """Both ends of some intervals, along the dimension ``interval_end``."""
    return xr.concat([low, high], "interval_end", coords="minimal", compat="override", join="exact")


def by_label(dim: xr.DataArray, value: Callable[[str], object]) -> xr.DataArray:
    """A style for each label of a coordinate."""
    return dim.copy(data=[value(each) for each in dim.values.tolist()])
