"""What both descents do with a step for each refit, as (parameters, refits)."""

import numpy as np

from pp_bvd.arrays import Array

# On a log scale, a longer step could land where the objective is flat.
_LONGEST_TRANSFORMED = 2.0


def dot(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("pb,pb->b", a, b))


def first_lengths(steps: Array, transformed: Array) -> Array:
    """The share of each step to try first."""
    longest = np.abs(steps[transformed]).max(0, initial=0)
    return np.asarray(_LONGEST_TRANSFORMED / np.maximum(longest, _LONGEST_TRANSFORMED))
