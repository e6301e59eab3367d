"""A term of a split, with its errors: over observations, and from the finite ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.factored import Factored


@dataclass(frozen=True)
class Estimate:
    """A value for each row, and each member's pull on their total, up to a constant."""

    pointwise: Array
    influence: Array
    # A squared error that neither shows, such as that of integration by sampling.
    sampling_variance: float = 0.0

    @classmethod
    def mean(
        cls, values: Factored, weights: Array, n_rows: int, sampling_variance: Array | float = 0.0
    ) -> Estimate:
        """The weighted mean over members."""
        mean, n_members = values.average(weights), weights.shape[-1]
        if len(weights) == 1 and not np.ptp(weights):
            influence = np.broadcast_to(values.by_member(n_rows), n_members)
        else:
            influence = n_members * values.weighted_by_member(mean, weights, n_rows)
        noise = float(np.broadcast_to(sampling_variance, (n_rows, 1, 1)).sum())
        return cls(np.broadcast_to(mean[:, 0, 0], n_rows), influence, noise)

    @classmethod
    def join(cls, parts: Sequence[Estimate]) -> Estimate:
        return cls(
            np.concatenate([each.pointwise for each in parts]),
            np.sum([each.influence for each in parts], 0),
            sum(each.sampling_variance for each in parts),
        )

    @property
    def total(self) -> float:
        return float(self.pointwise.sum())

    def with_values(self, values: Array) -> Estimate:
        """Where a term has a formula of its own. ``values`` are (rows, 1, 1), or flat."""
        return replace(self, pointwise=np.broadcast_to(np.ravel(values), self.pointwise.shape))

    def __sub__(self, part: Estimate) -> Estimate:
        """What is left of an infinite term is infinite."""
        with np.errstate(invalid="ignore"):
            rest = np.where(
                np.isinf(self.pointwise), self.pointwise, self.pointwise - part.pointwise
            )
            alike = self.influence.shape == part.influence.shape
            return Estimate(
                rest,
                self.influence - part.influence if alike else self.influence,
                self.sampling_variance + part.sampling_variance,
            )


def standard_error(values: Array, clusters: Array | None = None) -> float:
    """Of the sum of ``values``, as ArviZ has it. Rows of one cluster count as one draw."""
    if not np.isfinite(values).all() or len(values) < 2:
        return np.nan
    residuals = values - values.mean()
    if clusters is not None:
        residuals = np.bincount(clusters.astype(int), residuals)
    count = len(residuals) if clusters is None else len(np.unique(clusters))
    return float(np.sqrt(np.square(residuals).sum() * count / (count - 1))) if count > 1 else np.nan


def monte_carlo_error(series: Array) -> float:
    """Of the mean of ``series``, which is (chain, draw), or flat if its members are independent."""
    if series.size < 2 or not np.isfinite(series).all():
        return np.nan
    spread = series.std(ddof=1)
    if series.ndim == 1 or series.shape[1] < 8 or not spread > 0:
        return float(spread / np.sqrt(series.size))
    from arviz_stats.base import array_stats

    return float(
        spread / np.sqrt(array_stats.ess((series - series.mean()) / spread, method="mean"))
    )
