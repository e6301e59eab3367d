"""A comparison's table as labelled arrays, for the plots that show one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import listed
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.table import PARTS
from pp_bvd.plots.axes import Axis, categories, logarithmic
from pp_bvd.plots.figure import Figure
from pp_bvd.plots.options import Coords, Options
from pp_bvd.plots.style import DASHED, DOTTED, shortened

if TYPE_CHECKING:
    pass


# What a path's table is indexed by, and how its axis reads. Stronger priors are to the right.
_PATHS = {"strength": "strength of the prior", "value": "value (smaller is stronger)"}
DIMS = ("model", "prior", *_PATHS)


class Candidates:
    """The entries that ``coords`` selects. They are ``ranked``, or in their given order."""

    def __init__(self, source: object, coords: Coords, options: Options, ranked: bool) -> None:
        source = (
            PriorComparison.from_datatree(source) if isinstance(source, xr.DataTree) else source
        )
        self.comparison = source if isinstance(source, PriorComparison) else None
        table = self.comparison.table if self.comparison else source
        if not isinstance(table, pd.DataFrame) or "loss_dse" not in table:
            raise TypeError(
                "Pass the result of pp_bvd's `compare`, `compare_priors` or `shrinkage_path`."
            )
        table, self._dim = pd.DataFrame(table), str(table.index.name or "model")
        self.is_path, self.best = self._dim in _PATHS, table["rank"].idxmin()
        self._texts = {
            each: options.labeller.dim_coord_to_str(self._dim, each, k)
            if options.labeller
            else each
            for k, each in enumerate(table.index)
        }
        if self.is_path:
            table = table.sort_index(ascending=self._dim == "strength")
        elif self.comparison and not ranked:
            table = table.loc[self.comparison.estimates["prior"].values.tolist()]
        for dim, labels in (coords or {}).items():
            table = self._selected(table, dim, labels)
        self.table, self.names = table, [self._texts[each] for each in table.index]
        self.parts = [part for part in PARTS if part in table and table[part].notna().any()]

    def _selected(self, table: pd.DataFrame, dim: str, labels: Any) -> pd.DataFrame:
        if dim in DIMS and isinstance(labels, slice):
            return (
                table.sort_index().loc[labels].reindex(table.index).dropna(how="all")
                if self.is_path
                else table.loc[labels]
            )
        if dim in DIMS and set(wanted := list(np.atleast_1d(labels))) <= set(table.index):
            return table[table.index.isin(wanted)] if self.is_path else table.loc[wanted]
        raise ValueError(
            f"`coords` selects by 'model' or 'prior', among {listed(table.index, 30)}."
        )

    def name(self, label: object) -> str:
        return shortened(self._texts[label], 16)

    def labelled(self, values: ArrayLike, **others: Sequence[str]) -> xr.DataArray:
        """The last axis is ``model``, which also goes by ``prior`` and by the table's own name."""
        labels = self.table.index.to_numpy()
        labels = labels if self.is_path else labels.astype(str)
        coords = dict.fromkeys(("model", "prior", self._dim), ("model", labels))
        return xr.DataArray(np.asarray(values), others | coords, [*others, "model"])

    def columns(self, ending: str, dim: str) -> xr.DataArray:
        """A column for each part of the loss, along ``dim``."""
        values = self.table[[part + ending for part in self.parts]]
        return self.labelled(values.to_numpy(float).T, **{dim: self.parts})

    def axis(self, room: int = 70) -> tuple[xr.DataArray, Axis]:
        """The horizontal axis, and each candidate's place on it."""
        if self.is_path:
            values, falling = self.table.index.to_numpy(float), self._dim == "value"
            places, axis = logarithmic(values, _PATHS[self._dim], 4 + room // 25, falling)
        else:
            places, axis = categories(self.names, "", room)
        return self.labelled(places), axis

    def mark_choices(self, figure: Figure, x: xr.DataArray) -> None:
        cautious = self.comparison.best_within_se if self.comparison else self.best
        marks = [
            ("best", self.best, "best", DASHED),
            ("best_within_se", cautious, "within one SE", DOTTED),
        ]
        for name, label, words, linestyle in marks[: 1 + (cautious != self.best)]:
            if label in self.table.index:
                place = float(x[self.table.index.get_loc(label)])
                text = f"{words}: {self.name(label)}"
                figure.rule(
                    name, "vline", place, color="B2", width=1.2, linestyle=linestyle, label=text
                )
