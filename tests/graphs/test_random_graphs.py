"""Seeded random graphs, against PyMC's own log density and its gradient."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
import scipy.sparse
from helpers import trace_of
from pytensor.compile.mode import Mode

import pp_bvd as bvd
from pp_bvd.arrays import Axes
from pp_bvd.graphs.batched import Batched
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.objective import with_strength
from pp_bvd.refitting.problem import Problem

N, K = 24, 4
AS_IT_STANDS = Mode("py", None)


def recurrence(x, rate):
    def step(each, last, rate):
        return each + rate * last

    return pytensor.scan(
        step, [x], [pt.zeros((), "float64")], [rate], mode="FAST_COMPILE", return_updates=False
    )


def sparse_product(rng, b):
    matrix = scipy.sparse.random(N, K, 0.4, format=rng.choice(["csr", "csc"]), random_state=rng)
    forms = [
        lambda: ps.structured_dot(ps.as_sparse_variable(matrix), b[:, None])[:, 0],
        lambda: ps.dot(ps.as_sparse_variable(matrix), b),
        lambda: ps.dot(pt.stack([b, b]), ps.as_sparse_variable(matrix).T)[0],
    ]
    return forms[rng.integers(3)]()


# Each gives a value for each row: from the generator, a vector of K, a matrix of K by 3, and data.
STARTS = [
    lambda rng, b, w, d: rng.normal(size=(N, K)) @ b,
    lambda rng, b, w, d: b[rng.integers(-K, K, N)],
    lambda rng, b, w, d: w[rng.integers(K, size=N), rng.integers(3, size=N)],
    lambda rng, b, w, d: (w[rng.integers(K, size=N)] * rng.normal(size=(N, 3))).sum(1),
    lambda rng, b, w, d: pt.tanh(rng.normal(size=(N, K)) @ w) @ b[:3],
    lambda rng, b, w, d: pt.special.softmax(d[:, None] * b, axis=-1)[:, 1],
    lambda rng, b, w, d: pt.logsumexp(d[:, None] * b, axis=1),
    lambda rng, b, w, d: (b[:, None] * d).max(0),
    lambda rng, b, w, d: (1 + 0.1 * b * d[:, None]).prod(1),
    lambda rng, b, w, d: pt.cumsum(b * d[:, None], axis=1)[:, -2],
    lambda rng, b, w, d: b[0] * (1 * (d > -0.5) + 1 * (d > 0.5) - 2 * (d > 1)),
    lambda rng, b, w, d: b[0] * ((d > 0) + (d > 1)) + b[1] * ((d > 0) ^ (d > 0.5)),
    lambda rng, b, w, d: b[1] * (pt.cast(3 * d, "int64") // 2 + pt.cast(3 * d, "int8") % 3),
    lambda rng, b, w, d: b[1 * (d > b[0]) + 1 * (d > b[1])],
    lambda rng, b, w, d: pt.repeat(b, N // K),
    lambda rng, b, w, d: pt.tile(w.T.ravel(), 2),
    lambda rng, b, w, d: pt.concatenate([w.ravel(), b[2] * d[12:]]),
    lambda rng, b, w, d: pt.stack([b[0] * d, d, b[1] + d], axis=1)[:, ::2].mean(1),
    lambda rng, b, w, d: pt.inc_subtensor(d[rng.integers(N, size=K)], b),
    lambda rng, b, w, d: d * b[b > 0].sum() + b[b < 1].size,
    lambda rng, b, w, d: pt.sort(b)[rng.integers(K, size=N)],
    lambda rng, b, w, d: d * b[pt.argmax(b)],
    lambda rng, b, w, d: pt.einsum(
        "ni,ij,nj->n", rng.normal(size=(N, K)), w, rng.normal(size=(N, 3))
    ),
    lambda rng, b, w, d: pt.linalg.solve(w @ w.T + np.eye(K), b)[rng.integers(K, size=N)],
    lambda rng, b, w, d: recurrence(d, pt.tanh(b[0])),
    lambda rng, b, w, d: sparse_product(rng, b),
]
STEPS = [
    lambda rng, x, z: x + z,
    lambda rng, x, z: x * pt.tanh(z),
    lambda rng, x, z: pt.switch(x > z, x, 0.5 * z),
    lambda rng, x, z: pt.clip(x, z - 0.2, 0.3),
    lambda rng, x, z: pt.maximum(x, z)[::-1],
    lambda rng, x, z: x[rng.permutation(N)] - z.mean(),
    lambda rng, x, z: pt.set_subtensor(x[5:], z[:-5]),
    lambda rng, x, z: 0.2 * pt.cumsum(x) + z,
    lambda rng, x, z: (x.reshape((6, 4)).T + z.reshape((4, 6))).ravel(),
    lambda rng, x, z: pt.softplus(x) - pt.sigmoid(z) * (z > 0),
    lambda rng, x, z: x / (1 + z**2) + abs(z).std(),
]
OUTCOMES = [
    lambda x, z, y: pm.Normal("y", x, pt.exp(0.1 * pt.tanh(z)), observed=y),
    lambda x, z, y: pm.StudentT("y", nu=4.0, mu=x, sigma=1 + pt.sigmoid(z), observed=y),
    lambda x, z, y: pm.Bernoulli("y", logit_p=pt.tanh(x) + pt.tanh(z), observed=y > 0),
    lambda x, z, y: pm.Poisson("y", pt.exp(pt.tanh(x)) * (2 + pt.tanh(z)), observed=(y > 0) * 2),
    lambda x, z, y: pm.Censored(
        "y", pm.Normal.dist(pt.tanh(x + z), 1.0), None, 0.5, observed=np.minimum(y, 0.5)
    ),
]


def random_model(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        given = (
            pm.Normal("b", shape=K),
            pm.Normal("w", shape=(K, 3)),
            pm.Data("d", rng.normal(size=N)),
        )
        values = [
            STARTS[k](rng, *given) for k in (seed % len(STARTS), *rng.integers(len(STARTS), size=2))
        ]
        for step in rng.integers(len(STEPS), size=2):
            values.append(STEPS[step](rng, values.pop(0), values[-1]))
        OUTCOMES[rng.integers(len(OUTCOMES))](values[-1], values[0], rng.normal(size=N))
    return model, {"b": rng.normal(size=(5, K)), "w": rng.normal(size=(5, K, 3))}


@pytest.mark.parametrize("seed", range(2 * len(STARTS)))
def test_each_rows_loss_is_pymcs(seed):
    model, draws = random_model(seed)
    logp = model.compile_logp(model.observed_RVs, sum=False, mode=AS_IT_STANDS)
    expected = -np.mean([logp({k: x[m] for k, x in draws.items()})[0] for m in range(5)], 0)
    result = bvd.decompose(trace_of({k: x[None] for k, x in draws.items()}), model=model)
    np.testing.assert_allclose(result.pointwise["error"], expected, 1e-6, 1e-7)


@pytest.mark.parametrize("seed", range(100, 100 + len(STARTS)))
def test_the_objective_of_refits_and_its_gradient_are_pymcs(seed):
    model, draws = random_model(seed)
    density = Density(Problem(ModelView(model)), ())
    names, data = density.layout.names, with_strength(density.own_data(), 1)
    theta = np.hstack([draws[name].reshape(5, -1) for name in names]).T
    values, gradients = density.objective(data)(theta, data)
    used = [*model.observed_RVs, *(model[name] for name in names)]
    logp = model.compile_logp(used, mode=AS_IT_STANDS)

    def by_pymc(member, shift):
        parts = density.layout.split((theta[:, member] + shift)[:, None])
        moved = {name: x[..., 0] for name, x in zip(names, parts, strict=True)}
        return -logp({k: x[member] for k, x in draws.items()} | moved)

    step = 1e-6 * np.random.default_rng(0).normal(size=len(theta))
    for member in range(5):
        assert values[member] == pytest.approx(by_pymc(member, 0), 1e-6)
        change = (by_pymc(member, step) - by_pymc(member, -step)) / 2
        assert gradients[:, member] @ step == pytest.approx(change, 1e-4, 1e-11)


def test_threads_do_not_share_the_values_of_a_looped_op():
    matrix = pt.tensor(dtype="float64", shape=(2, 2))
    function = Batched({matrix: Axes.MEMBER}, [pt.linalg.cholesky(matrix)])
    scales = np.random.default_rng(0).uniform(1, 2, (8, 1, 1, 1, 1, 2000))
    identity = np.eye(2)[..., None, None, None]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda scale: function(identity * scale**2)[0], scales))
    np.testing.assert_allclose(found, identity * scales)
