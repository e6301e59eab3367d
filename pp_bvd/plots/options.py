"""The options that every plot shares with ArviZ's, and the collection that they ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import xarray as xr

from pp_bvd.arguments import listed, one_of
from pp_bvd.plots.backends import BACKENDS, figure_size
from pp_bvd.plots.style import NAMES

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

type Coords = Mapping[str, Any] | None
type Visuals = Mapping[str, Mapping[str, Any] | bool] | None
type AesByVisuals = Mapping[str, Sequence[str]] | None
FROM_COMBINE_PLOTS = ("group", "var_names", "filter_vars", "sample_dims")


@dataclass(frozen=True)
class Options:
    """A plot's arguments, as given. ``source`` is its first."""

    source: object
    coords: Coords
    plot_collection: "PlotCollection | None"
    backend: str | None
    labeller: "BaseLabeller | None"
    aes_by_visuals: AesByVisuals
    visuals: Visuals
    pc_kwargs: Mapping[str, Any]

    @property
    def labels(self) -> "BaseLabeller":
        from arviz_base.labels import BaseLabeller

        return self.labeller or BaseLabeller()

    def name(self, variable: str) -> str:
        """Of a term, an outcome or a covariate: the labeller's word for it, or else ours."""
        text = self.labels.var_name_to_str(variable)
        return NAMES.get(variable, variable) if text in (variable, None) else str(text)

    @property
    def combining(self) -> bool:
        """Whether the caller is ArviZ's ``combine_plots``."""
        return (
            self.backend == "none"
            and "group" in self.pc_kwargs
            and isinstance(self.source, xr.DataTree)
        )

    def collection(
        self, data: xr.DataArray, size: tuple[int, int], columns: int
    ) -> "PlotCollection":
        from arviz_base import rcParams
        from arviz_plots import PlotCollection

        given = dict(self.pc_kwargs)
        if self.combining:
            given = {key: each for key, each in given.items() if key not in FROM_COMBINE_PLOTS}
        if self.plot_collection is not None:
            if given:
                raise ValueError(f"{listed(given)} cannot change a `plot_collection` that exists.")
            _check_panels(self.plot_collection, data["panel"].values.tolist())
            return self.plot_collection
        aes = given["aes"] = {k: dims for k, dims in given.get("aes", {}).items() if dims}
        if unknown := given.keys() - {"aes", "col_wrap", "figure_kwargs", *aes}:
            raise ValueError(
                f"{listed(unknown)} cannot apply. This plot chooses its own panels, and takes "
                "`col_wrap`, `figure_kwargs`, `aes`, and the values of the aesthetics in `aes`."
            )
        data = _for_aesthetics(data, aes)
        backend = one_of("backend", self.backend or rcParams["plot.backend"], BACKENDS)
        figure = dict(given.get("figure_kwargs", {}))
        if "figsize" not in figure:
            figure |= figure_size(size, backend)
        if backend == "matplotlib":
            figure.setdefault("layout", "constrained")
        given = {"col_wrap": columns, **given, "figure_kwargs": figure}
        return PlotCollection.wrap(data.to_dataset(), cols=["panel"], backend=backend, **given)


def _for_aesthetics(data: xr.DataArray, aes: Mapping[str, Sequence[str]]) -> xr.DataArray:
    for key, names in aes.items():
        if isinstance(names, str) or not set(names) <= {"__variable__", *data.coords}:
            raise ValueError(
                f"aes[{key!r}] must be a list from {listed(data.coords, 20)}, not {names!r}."
            )
    followed = sorted({name for names in aes.values() for name in names} - {"__variable__"})
    dims = {data[name].dims[0]: name for name in followed}
    if len(dims) < len(followed):
        raise ValueError(
            f"`aes` can follow only one coordinate of a dimension: {listed(followed)}."
        )
    # ArviZ takes a coordinate whose labels do not repeat only as a dimension.
    return data.swap_dims({dim: x for dim, x in dims.items() if data[x].to_index().is_unique})


def _check_panels(collection: "PlotCollection", panels: list[str]) -> None:
    plots = collection.viz["plot"]
    if isinstance(plots, xr.DataArray):
        if plots.dims == ("panel",) and set(panels) <= set(plots["panel"].values):
            return
        if not plots.dims and len(panels) == 1:
            return
    raise ValueError(f"`plot_collection` must be faceted along 'panel', with {listed(panels)}.")
