"""The one thing that every source becomes."""

from dataclasses import dataclass, fields, replace
from typing import Self

import xarray as xr

from pp_bvd.arrays import Array, rows_first
from pp_bvd.arrays.readers import Reader
from pp_bvd.families.family import Family
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.labels.alignment import in_order
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows
from pp_bvd.sources.record import Record


@dataclass(frozen=True)
class Observations:
    """The rows of one outcome, and the members that score them."""

    var_name: str
    draws: Draws
    rows: Rows
    # The observed outcomes, unless the rows are new and have none.
    targets: Reader | None
    event_shape: tuple[int, ...]
    # The trace's own log-likelihood, and the relative rounding of the trace's numbers.
    stored: Reader | None
    rounding: float
    notes: tuple[str, ...]

    def outcomes(self) -> Array:
        """All observed outcomes, rows first."""
        assert self.targets is not None
        return rows_first(self.targets(slice(None)), self.rows.count)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def predicted_by(self, predictions: Predictions) -> Ensemble:
        own = {each.name: getattr(self, each.name) for each in fields(Observations)}
        return Ensemble(**own, predictions=predictions)


@dataclass(frozen=True)
class Distributions:
    """Each member predicts a distribution."""

    likelihood: Likelihood
    # What to tell the user if it does not reproduce the stored log-likelihood.
    advice: str = ""
    # Each row's mean is known only up to a reflection about its outcome.
    mirrored: bool = False


@dataclass(frozen=True)
class Points:
    """Each member predicts a bare mean, or the code of a label."""

    values: Reader
    are_labels: bool


class LogLikelihoods:
    """Nothing is known of the members but the stored log-likelihood."""


type Predictions = Distributions | Points | LogLikelihoods


@dataclass(frozen=True)
class Ensemble(Observations):
    """Members by rows."""

    predictions: Predictions
    # The posterior that the members are draws of, or the record of refits. None for bare arrays.
    origin: xr.Dataset | Record | None = None

    def on_rows(self, positions: Array) -> Ensemble:
        """The same members on some rows, in this order."""
        if in_order(positions, self.rows.count):
            return self
        found = self.predictions
        if isinstance(found, Distributions):
            found = replace(found, likelihood=found.likelihood.on_rows(positions))
        elif isinstance(found, Points):
            found = replace(found, values=found.values.part(positions))
        targets, stored = (x and x.part(positions) for x in (self.targets, self.stored))
        return replace(
            self, rows=self.rows.keep(positions), targets=targets, stored=stored, predictions=found
        )

    @property
    def family(self) -> Family | None:
        found = self.predictions
        return found.likelihood.family if isinstance(found, Distributions) else None

    @property
    def record(self) -> Record | None:
        return self.origin if isinstance(self.origin, Record) else None

    @property
    def description(self) -> str:
        count = self.draws.count
        if self.record:
            return self.record.describe(count)
        return (
            f"{count:,} {'member' if self.origin is None else 'posterior draw'}{'s' * (count > 1)}"
        )

    def as_series(self, influence: Array) -> Array:
        """As (chain, draw) if the members may be autocorrelated, and otherwise flat."""
        if self.record:
            return influence.reshape(-1, self.record.draws_each).mean(1)
        return influence if self.origin is None else influence.reshape(-1, self.draws.shape[-1])
