"""What is resampled or left out as a whole: rows, groups, or blocks of a series."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.labels.tables import codes_of
from pp_bvd.model.rows import group_labels, row_sets
from pp_bvd.model.view import ModelView
from pp_bvd.sources.ensemble import Ensemble


@dataclass(frozen=True)
class Units:
    # For each outcome the number of its set of rows, and each set's length.
    sets: dict[str, int]
    lengths: list[int]
    name: str = "rows"
    # Each row's group or block. There is then one set of rows.
    clusters: Array | None = None

    @classmethod
    def of(
        cls,
        view: ModelView,
        paired: bool | None = None,
        groups: object = None,
        block_length: int | None = None,
    ) -> Units:
        sets = row_sets(view, paired)
        lengths = list({k: view.outcomes[name].n_rows for name, k in sets.items()}.values())
        if groups is None and block_length is None:
            return cls(sets, lengths)
        if len(lengths) > 1:
            raise ValueError(
                f"Clusters and blocks need one set of rows; the outcomes have {lengths}."
            )
        if block_length is not None:
            return cls(
                sets,
                lengths,
                f"blocks of {block_length} rows",
                np.arange(lengths[0]) // block_length,
            )
        labels = group_labels(view, next(iter(view.outcomes.values())), groups)
        return cls(sets, lengths, "groups", codes_of("groups", labels))

    @property
    def sizes(self) -> list[int]:
        """The number of units in each set of rows."""
        return self.lengths if self.clusters is None else [int(self.clusters.max()) + 1]

    @property
    def singular(self) -> str:
        return {"rows": "row", "groups": "group"}.get(self.name, "block")

    def by_row(self, by_unit: Sequence[Array]) -> list[Array]:
        """For arrays whose last axis runs over each set's units."""
        return [x if self.clusters is None else x[..., self.clusters] for x in by_unit]

    def of_rows(self, ensemble: Ensemble) -> Array:
        """Each scored row's unit, numbered through all sets."""
        k, lines = self.sets[ensemble.var_name], ensemble.rows.index[0]
        return lines + sum(self.sizes[:k]) if self.clusters is None else self.clusters[lines]

    def split(self, by_unit: Array) -> list[Array]:
        """An array over all units, as one for each set."""
        return np.split(by_unit, np.cumsum(self.sizes)[:-1], -1)
