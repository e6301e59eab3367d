"""A small case of each kind in the simulation study, on seeds that the study does not use."""

import numpy as np
import pytest
from benchmarks.simulations import CALIBRATION, CHECKS

KINDS = [
    "Weak and fitting prior, 2 rows a coefficient",
    "Weak and strong prior, 50 rows a coefficient",
    "Learned noise, weak and learned prior",
    "Lasso modes, 10 rows a coefficient",
    "Logistic, 6 or 3 predictors",
    "Partial and tight pooling, 5 rows a group",
    "Normal on uneven noise",
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_comparison_matches_the_truth(kind):
    outcome = (CALIBRATION | CHECKS)[kind].run(14, seed=2024)
    np.testing.assert_allclose(outcome.variances, outcome.true_variances, rtol=0.3)
    bias, error = outcome.bias
    assert abs(bias) <= 2 * error
    regret, error = outcome.extra_regret
    assert regret <= 2 * error
    assert (outcome.coverage >= 0.85).all()
