"""The Beta's and the Dirichlet's closed form, on both sides of where it turns to a series."""

import mpmath
import numpy as np
import pytest

import pp_bvd as bvd


def log_beta(a):
    return mpmath.fsum(map(mpmath.loggamma, a)) - mpmath.loggamma(mpmath.fsum(a))


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("spread", [1e-5, 0.01, 0.15, 0.6])
@pytest.mark.parametrize("centre", [[1e-3, 0.02], [0.7, 9], [300, 80], [2e8, 1e9], [0.5, 3, 40]])
def test_against_mpmath(centre, spread, together):
    rng, n_parts = np.random.default_rng(0), len(centre)
    a = centre * rng.lognormal(0, spread, (9, 1 if together else n_parts))
    y = np.r_[0.25, np.full(n_parts - 1, 0.75 / (n_parts - 1))]
    if n_parts == 2:
        trace = bvd.from_predictions(y[:1], "Beta", alpha=a[:, :1], beta=a[:, 1:])
    else:
        trace = bvd.from_predictions([y], "Dirichlet", a=a[:, None])
    result = bvd.decompose(trace)
    with mpmath.workdps(50):
        members = [[mpmath.mpf(x) for x in each] for each in a]
        mean = [mpmath.fsum(each) / len(a) for each in zip(*members, strict=True)]
        constant = mpmath.fsum(map(log_beta, members)) / len(a)
        error = constant - mpmath.fdot([x - 1 for x in mean], map(mpmath.log, y))
        variance = constant - log_beta(mean)
    assert result.variance == pytest.approx(float(variance), rel=1e-8, abs=1e-14)
    assert result.error == pytest.approx(float(error), rel=1e-8)
