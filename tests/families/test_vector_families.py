"""Outcomes that are vectors or whole series."""

import numpy as np
import pymc as pm
import pytest
from helpers import normal_variance, trace_of
from scipy import stats

import pp_bvd as bvd

SCALE = np.array([[1, 0.5], [0.5, 2]])


def gaussian_variance(precisions):
    """-log Z of zero-mean multivariate Normals."""
    logs = np.linalg.slogdet([np.mean(precisions, 0), *precisions])[1]
    return (logs[0] - logs[1:].mean()) / 2


@pytest.fixture(scope="module")
def student():
    mu = np.random.default_rng(0).normal(0, 0.2, (1, 30, 2))
    with pm.Model() as model:
        pm.MvStudentT("y", nu=6, mu=pm.Flat("mu", shape=2), scale=SCALE, observed=np.ones((3, 2)))
    t, step = np.linspace(-6, 6, 200, retstep=True)
    grid = np.stack(np.meshgrid(np.sinh(t), np.sinh(t)), -1).reshape(-1, 2)
    rule = np.outer(np.cosh(t), np.cosh(t)).ravel() * step**2
    logp = np.array([stats.multivariate_t(each, SCALE, 6).logpdf(grid) for each in mu[0]])
    return model, trace_of({"mu": mu}), grid, rule, logp


def test_multivariate_student_t(student):
    model, trace, _, rule, logp = student
    result = bvd.decompose(trace, model=model)
    expected = -np.log(rule @ np.exp(logp.mean(0)))
    np.testing.assert_allclose(result.pointwise["variance"], expected, 0.02)
    assert bvd.decompose(trace, model=model).variance == result.variance
    assert bvd.decompose(trace, model=model, random_seed=1).variance != result.variance


def test_a_sampled_pool_has_the_moments_of_the_grid(student):
    model, trace, grid, rule, logp = student
    mass = rule * np.exp(logp.mean(0))
    mass /= mass.sum()
    pool = bvd.log_pool(trace, model=model)
    np.testing.assert_allclose(pool.mean()[0], mass @ grid, atol=0.03)
    np.testing.assert_allclose(pool.std()[0], np.sqrt(mass @ (grid - mass @ grid) ** 2), 0.03)
    assert pool.sample(5).shape == (5, 3, 2)


def test_a_sampled_truth(student):
    model, trace, grid, rule, logp = student
    true = stats.multivariate_t([0.1, 0], SCALE, 6)
    mass = rule * true.pdf(grid)
    result = bvd.decompose(trace, model=model, truth={"mu": [0.1, 0]})
    assert result.noise == pytest.approx(3 * true.entropy(), abs=4 * result.mcse["noise"])
    divergence = mass @ (true.logpdf(grid) - logp.mean(0))
    assert result.bias + result.variance == pytest.approx(3 * divergence, 0.05)
    linear = bvd.decompose(trace, model=model, truth={"mu": [0.1, 0]}, kind="linear")
    expected = mass @ (np.log(np.exp(logp).mean(0)) - logp.mean(0))
    assert linear.variance == pytest.approx(3 * expected, 0.05)


def test_dirichlet_multinomial_against_every_outcome():
    a = np.random.default_rng(0).lognormal([0, 1, 0.5], 0.2, (20, 1, 3))
    trace = bvd.from_predictions([[1, 3, 4]], "DirichletMultinomial", n=8, a=a)
    outcomes = np.array([(i, j, 8 - i - j) for i in range(9) for j in range(9 - i)])
    logp = [stats.dirichlet_multinomial(each, 8).logpmf(outcomes) for each in a[:, 0]]
    expected = -np.log(np.exp(np.mean(logp, 0)).sum())
    assert bvd.decompose(trace).variance == pytest.approx(expected, 0.02)


def test_the_sampling_error_is_in_the_mcse():
    # Two members placed alike about their pool have equal divergences, so only sampling errs.
    mu = np.tile([[[-0.3, 0]], [[0.3, 0]]], (100, 400, 1))
    trace = bvd.from_predictions(
        np.zeros((400, 2)), "MvStudentT", nu=6, mu=mu, scale=np.tile(np.eye(2), (400, 1, 1))
    )
    result = bvd.decompose(trace, random_seed=0)
    scatter = result.pointwise["variance"].std().item() * np.sqrt(400)
    assert result.mcse["variance"] == pytest.approx(scatter, 0.2)


def random_walk(spread):
    rng = np.random.default_rng(0)
    drift, sigma = rng.normal(0, spread, (1, 40)), rng.lognormal(0, spread, (1, 40))
    with pm.Model():
        start, y = pm.Normal.dist(0, 1), rng.normal(size=50)
        pm.GaussianRandomWalk("y", pm.Flat("drift"), pm.Flat("sigma"), init_dist=start, observed=y)
        result = bvd.decompose(trace_of({"drift": drift, "sigma": sigma}))
    return result.variance, 49 * normal_variance(drift[0], sigma[0])


def test_a_random_walk_adds_up_its_steps():
    found, expected = random_walk(0.1)
    assert found == pytest.approx(expected)


def test_members_that_no_draw_reconciles_are_refused():
    mu = np.array([[np.full(20, -4.0)], [np.full(20, 4.0)]])
    trace = bvd.from_predictions(np.zeros((1, 20)), "MvStudentT", nu=500, mu=mu, scale=[np.eye(20)])
    with pytest.raises(ValueError, match="could not be integrated for observation = 0"):
        bvd.decompose(trace)


def test_a_gaussian_process_is_one_observation():
    rng, x = np.random.default_rng(0), np.linspace(0, 5, 15)[:, None]
    length, sigma = rng.lognormal([[[0]], [[-1]]], 0.2, (2, 1, 30))
    with pm.Model():
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Flat("length")))
        process.marginal_likelihood("y", x, rng.normal(size=15), pm.Flat("sigma"), jitter=0.0)
        result = bvd.decompose(trace_of({"length": length, "sigma": sigma}))
    kernels = np.exp(-0.5 * (x - x.T) ** 2 / length[0, :, None, None] ** 2)
    precisions = np.linalg.inv(kernels + sigma[0, :, None, None] ** 2 * np.eye(15))
    assert result.variance == pytest.approx(gaussian_variance(precisions), 1e-8)
    assert result.n_observations == 1


def test_wide_normals_are_taken_a_few_members_at_a_time():
    rng, width = np.random.default_rng(0), 150
    scales = rng.lognormal(0, 0.05, 300)
    cov = scales[:, None, None, None] ** 2 * (np.eye(width) + 0.2)
    y = rng.normal(size=(1, width))
    result = bvd.decompose(bvd.from_predictions(y, "MvNormal", mu=0 * y, cov=cov))
    assert result.variance == pytest.approx(width * normal_variance(0 * scales, scales))
