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


@pytest.mark.parametrize("size", [1e-3, 0.7, 40, 9e3, 1e7])
@pytest.mark.parametrize("spread", [1e-7, 0.01, 0.07, 0.5])
def test_gamma_shapes_that_vary_by_row(size, spread):
    alpha = size * np.exp(spread * np.random.default_rng(0).normal(size=(30, 2)))
    trace = bvd.from_predictions([1.0, 1.0], "Gamma", alpha=alpha, beta=alpha)
    found = bvd.decompose(trace).pointwise
    with mpmath.workdps(60):
        for row, column in enumerate(alpha.T):
            shapes = list(map(mpmath.mpf, column))
            *own, pool = (
                mpmath.loggamma(a) - a * mpmath.log(a) + a for a in [*shapes, sum(shapes) / 30]
            )
            assert found["variance"][row] == pytest.approx(float(sum(own) / 30 - pool), 1e-8, 1e-22)
            assert found["error"][row] == pytest.approx(float(sum(own) / 30), 1e-10)
