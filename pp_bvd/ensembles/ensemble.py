"""The one thing that every source becomes."""

from dataclasses import dataclass

from pp_bvd.ensembles.labels import Draws, Rows
from pp_bvd.expressions import Expr
from pp_bvd.pooling.likelihood import Likelihood


@dataclass(frozen=True)
class Ensemble:
    """Members by rows. Each expression gives its values for whichever rows are asked for."""

    var_name: str
    draws: Draws
    rows: Rows
    # The observed outcomes, unless the rows are new and have none.
    targets: Expr | None
    event_shape: tuple[int, ...] = ()
    likelihood: Likelihood | None = None
    # Members that are bare means or labels, not distributions.
    points: Expr | None = None
    labelled: bool = False
    # The trace's own log-likelihood, and the relative rounding of the trace's numbers.
    stored: Expr | None = None
    rounding: float = 0.0
    # What to tell the user if the likelihood does not reproduce ``stored``.
    advice: str = ""
    # Each row's mean is known only up to a reflection about its outcome.
    mirrored: bool = False
    notes: tuple[str, ...] = ()
