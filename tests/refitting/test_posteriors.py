from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import normal_variance
from linear import counts_of, data, grouped, in_bag

import pp_bvd as bvd
from pp_bvd.model.view import ModelView
from pp_bvd.refitting import nuts
from pp_bvd.refitting.problem import Problem

X, Y = data(30, 3)
GROUP = np.arange(30) % 5


def _gaussian_process():
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("ell", 2, 1))
    return pm.gp.HSGP([8], c=2.0, cov_func=cov).prior("f", X[:, :1])


def _correlated():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    return pt.dot(chol, pm.Normal("z", shape=(2, 5))).T[GROUP].sum(1)


@pytest.mark.parametrize(
    ("mean", "scales"),
    [
        (lambda: pm.Normal("u", 0, pm.HalfNormal("tau"), shape=5)[GROUP], ["tau"]),
        (lambda: (pm.Normal("m") + pm.Normal("z", shape=5) * pm.HalfNormal("tau"))[GROUP], ["tau"]),
        (lambda: pm.ZeroSumNormal("z", shape=5)[GROUP] * pt.exp(pm.Normal("log_tau")), ["log_tau"]),
        (lambda: pm.Normal("z", shape=30).cumsum() / pt.sqrt(pm.Gamma("tau", 2, 1)), ["tau"]),
        (
            lambda: (
                X
                @ (pm.Normal("z", shape=3) * pm.HalfCauchy("l", 1, shape=3) * pm.HalfCauchy("t", 1))
            ),
            ["l", "t"],
        ),
        (lambda: pm.Beta("p", pm.Gamma("k", 2, 1), 2, shape=5)[GROUP], ["k"]),
        (_gaussian_process, ["ell", "eta"]),
        (_correlated, ["chol"]),
        (lambda: pm.Normal("u", pm.Normal("m"), 2, shape=5)[GROUP], []),
        (lambda: pm.Normal("a") * pt.exp(-pm.HalfNormal("k") * X[:, 0]), []),
        (lambda: pm.math.sigmoid(X @ pm.Normal("b", shape=3)) * pm.HalfNormal("top"), []),
        (lambda: X @ pm.Laplace("b", 0, 1, shape=3), []),
    ],
)
def test_learned_scales_are_found(mean, scales):
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("sigma"), observed=Y)
    assert sorted(rv.name for rv in Problem(ModelView(model)).learned_scales) == scales


def test_a_dispersion_is_not_a_prior_scale():
    with pm.Model() as model:
        mu = 9 + X @ pm.Normal("b", shape=3)
        pm.Gamma("y", mu=mu, sigma=pm.HalfNormal("sigma"), observed=Y + 9)
        pm.NegativeBinomial("z", mu=mu, alpha=pm.HalfNormal("alpha"), observed=GROUP)
    assert not Problem(ModelView(model)).learned_scales


@pytest.fixture(scope="module")
def conjugate():
    counts = np.random.default_rng(0).poisson(2, 8)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=counts)
    return model, counts


def test_each_posterior_is_that_of_its_resample(conjugate):
    model, y = conjugate
    refits = bvd.refit(model, 6, fit="nuts", sample_kwargs={"draws": 4000}, random_seed=0)
    shape, draws = 1 + counts_of(model, 6, 0) @ y, refits.posterior["rate"]
    np.testing.assert_allclose(draws.mean("draw"), shape / 9, rtol=0.02)
    np.testing.assert_allclose(draws.var("draw"), shape / 81, rtol=0.1)
    assert (refits["refits"]["r_hat"] < 1.02).all() and not refits["refits"]["divergences"].any()


def test_a_hierarchy_gets_halves_and_nuts_and_its_variance_splits():
    model, group, y = grouped()
    refits = bvd.refit(model, random_seed=0)
    result = bvd.decompose(refits, model=model)
    assert "NUTS" in repr(result) and "half-samples" in repr(result)
    assert (1 / result.pointwise["n_members"] * 500).mean() < 0.03
    # The posterior of tau, on a grid: each group's mean is Normal(0, tau^2 + 1/6).
    tau, means = np.linspace(0, 4, 999), y.reshape(-1, 6).mean(1)
    weights = (
        np.exp(-(tau**2) / 2 - (means @ means) / (2 * tau**2 + 1 / 3)) * (tau**2 + 1 / 6) ** -6
    )
    assert refits.posterior["tau"].mean() == pytest.approx(
        np.average(tau, weights=weights), rel=0.15
    )
    for row in (0, 17):
        mu = refits.posterior["effect"].values[~in_bag(refits)[:, row], :, group[row]]
        own = result.pointwise.isel(y_dim_0=row)
        assert own["variance_within"] == pytest.approx(normal_variance(mu.T, 1.0).mean())
        assert own["variance_between"] == pytest.approx(normal_variance(mu.mean(1), 1.0))
    table = bvd.decompose_parameters(refits)
    assert table.loc["tau", "variance"] == pytest.approx(
        refits.posterior["tau"].mean("draw").var().item()
    )


def test_a_rough_density_gets_nuts_by_default():
    with pm.Model() as model:
        pm.Laplace("y", X @ pm.Normal("beta", shape=3), 1, observed=Y)
    refits = bvd.refit(model, 4, random_seed=0)
    assert "too rough" in repr(bvd.decompose(refits, model=model))


def test_a_failed_run_is_retried_then_reported(conjugate, monkeypatch):
    sample, calls = nuts.NutsJob.__call__, []

    def second_refit_always_diverges(job, data, strengths, seed):
        def run(*args):
            theta, diverging, logp = real(*args)
            calls.append(seed[-1])
            return (
                theta,
                diverging | (seed[-1] == 2) | (calls.count(seed[-1]) == 1 == seed[-1]),
                logp,
            )

        monkeypatch.setattr(nuts, "_run", run)
        return sample(job, data, strengths, seed)

    real = nuts._run
    monkeypatch.setattr(nuts.NutsJob, "__call__", second_refit_always_diverges)
    with ThreadPoolExecutor(1) as one, pytest.warns(UserWarning, match=r"refits \[1\]"):
        refits = bvd.refit(conjugate[0], 20, fit="nuts", random_seed=0, executor=one)
    assert refits["refits"]["attempts"].values[:3].tolist() == [2, 3, 1]
    assert 1 not in refits.posterior["chain"] and refits["refits"]["failed"].sum() == 1
    assert "19 posteriors" in repr(bvd.decompose(refits, model=conjugate[0]))


def test_an_improper_posterior_is_refused():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("b") * X[:, 0], observed=X[:, 0] > 0)
    with pytest.raises(ValueError, match="improper"):
        bvd.refit(model, fit="nuts", random_seed=0)


def test_refits_borrow_the_full_fits_adaptation(monkeypatch):
    """Coefficients that are badly scaled and nearly collinear, with too few rows for a Hessian."""
    from pp_bvd.refitting import nuts

    rng, tuning, run = np.random.default_rng(3), [], nuts._run
    x = (rng.normal(size=(20, 1)) + 0.05 * rng.normal(size=(20, 4))) * [1e-3, 1, 30, 1e3]
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, 1e5, shape=4), 1, observed=np.zeros(20))
    monkeypatch.setattr(nuts, "_run", lambda *args: tuning.append(args[2]["tune"]) or run(*args))
    refits = bvd.refit(model, 12, fit="nuts", simulate_from={"b": np.zeros(4)}, random_seed=0)
    assert tuning == [400] + [100] * 12
    sd = refits.posterior["b"].std("draw").mean("chain")
    np.testing.assert_allclose(sd, np.sqrt(np.linalg.inv(x.T @ x).diagonal()), 0.06)
    tuning.clear()
    bvd.refit(model, 8, fit="nuts", sample_kwargs={"tune": 600}, simulate_from={"b": np.zeros(4)})
    assert min(tuning) == 600
