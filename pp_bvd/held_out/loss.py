"""A held-out loss, and the part of it that is variance."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from pp_bvd.arrays import Array
from pp_bvd.scoring.estimate import Estimate, monte_carlo_error, standard_error

# The jackknife's own relative error, which its terms do not show. It was chosen for 85%
# coverage on the calibration settings of `tests/benchmarks/simulations.py`.
_JACKKNIFE_ERROR = 0.3


@dataclass(frozen=True)
class Loss:
    """The variance is a part of the loss, which already holds the fit's estimation error."""

    # By row, or by group where groups are scored jointly.
    loss: Estimate
    # By row if it is exact. If it is a jackknife, by the part of the data that causes it.
    variance: Estimate
    is_jackknife: bool
    # What the members are, and how they were scored.
    ensemble: str
    evaluate: str
    n_rows: int
    # Arranges an influence for `monte_carlo_error`. None if no chance is involved.
    as_series: Callable[[Array], Array] | None = None
    # Equal where the members were fitted to the same data sets.
    pairing: Hashable = None
    # For each entry of ``loss``, the cluster that its error counts it in.
    clusters: Array | None = None
    # ``noise`` and ``bias``, under a truth.
    known: Mapping[str, float] = field(default_factory=dict)
    # How many units have a Pareto k that is too high, and how far they could move the loss.
    unreliable: int = 0
    doubt: float = 0.0
    notes: Sequence[str] = ()

    def errors(self, other: Loss | None = None) -> tuple[float, float, float]:
        """Of the loss, the rest and the variance; or of their paired differences from another's."""
        loss, variance = (self._error(other, attrgetter(name)) for name in ("loss", "variance"))
        if not self.is_jackknife:
            return loss, self._error(other, lambda each: each.loss - each.variance), variance
        size = self.variance.total - (other.variance.total if other else 0)
        variance = math.hypot(variance, _JACKKNIFE_ERROR * size)
        return loss, math.hypot(loss, variance), variance

    def _error(self, other: Loss | None, part: Callable[[Loss], Estimate]) -> float:
        mine, both = part(self), [self] if other is None else [self, other]
        alike = other is None or part(other).pointwise.shape == mine.pointwise.shape
        difference = mine - part(other) if other and alike else mine
        if other and self.as_series and self.pairing is not None and self.pairing == other.pairing:
            errors = [monte_carlo_error(self.as_series(difference.influence))]
        else:
            errors = [
                monte_carlo_error(x.as_series(part(x).influence)) for x in both if x.as_series
            ]
        # Under a truth the loss is an expectation, which the rows at hand leave in no doubt.
        if not self.known:
            clusters = None if self.is_jackknife and mine is self.variance else self.clusters
            spread = [difference] if alike else list(map(part, both))
            errors += [standard_error(each.pointwise, clusters) for each in spread]
        return math.hypot(*errors, *(part(each).sampling_variance ** 0.5 for each in both))
