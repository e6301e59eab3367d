"""PyTensor's scalar loops, run on whole arrays.

They are the series behind the gradients of the incomplete beta and gamma functions, which censored,
truncated and hurdle likelihoods need.
"""

from dataclasses import dataclass

import numpy as np

from pp_bvd.expressions import Array, Program


@dataclass(frozen=True)
class ScalarLoop:
    """``step`` maps the state and the constants to the next state, and perhaps whether to stop."""

    step: Program
    n_state: int
    has_stop: bool

    def __call__(self, *arrays: Array) -> Array:
        """Takes the number of steps and the inputs of ``step``, and stacks its last outputs."""
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        left, *inputs = (np.broadcast_to(x, shape).ravel() for x in arrays)
        result = np.zeros((self.n_state + self.has_stop, len(left)))
        result[: self.n_state] = inputs[: self.n_state]
        running, going = np.arange(len(left)), left > 0
        while going.any():
            if not going.all():
                running, left, inputs = running[going], left[going], [x[going] for x in inputs]
            outputs = self.step(*(x[None, None] for x in inputs))
            outputs = [np.broadcast_to(x[0, 0], left.shape) for x in outputs]
            inputs[: self.n_state], left = outputs[: self.n_state], left - 1
            # A NaN never converges, and would hold all others up until the last step.
            going = (left > 0) & ~np.isnan(outputs[0])
            if self.has_stop:
                going &= ~outputs[-1]
            if len(done := np.flatnonzero(~going)):
                result[:, running[done]] = [x[done] for x in outputs]
        return result.reshape(-1, *shape)


def output(position: int, dtype: str, stacked: Array) -> Array:
    return stacked[position].astype(float if dtype.startswith("float") else dtype)
