import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from linear import counts_of, data, linear, logistic
from scipy import optimize
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge

import pp_bvd as bvd

N = 12


def check_against(estimator, model, x, y, **options):
    refits = bvd.refit(model, N, random_seed=3, **options).posterior
    for k, counts in enumerate(counts_of(model, N, 3, **options)):
        fit = estimator.fit(x.repeat(counts, 0), y.repeat(counts))
        ours = refits["beta"].values[0, k]
        np.testing.assert_allclose(ours, fit.coef_.ravel(), rtol=0, atol=1e-5)
        np.testing.assert_allclose(refits["a"].values[0, k], fit.intercept_, rtol=0, atol=1e-5)
        np.testing.assert_array_equal(ours == 0, fit.coef_.ravel() == 0)
    return refits


@pytest.mark.parametrize("shape", [(60, 4), (30, 90)])
def test_a_normal_prior_is_ridge(shape):
    x, y = data(*shape)
    check_against(Ridge(4.0), linear(x, y, scale=0.5), x, y)


@pytest.mark.parametrize("shape", [(60, 8), (30, 90), (30, 400)])
def test_a_laplace_prior_is_the_lasso(shape):
    x, y = data(*shape)
    x[:, 1] += 0.9 * x[:, 0]
    lasso = Lasso(8 / len(y), tol=1e-14, max_iter=10**6)
    refits = check_against(lasso, linear(x, y, pm.Laplace, 1 / 8), x, y)
    assert 0.1 < (refits["beta"] == 0).mean() < 0.99


def test_a_penalty_in_a_potential_gives_zeros_too():
    x, y = data(60, 8)
    with linear(x, y, scale=0.5) as model:
        pm.Potential("l1", -6 * abs(model["beta"]).sum())
    net = ElasticNet(10 / 60, l1_ratio=0.6, tol=1e-14, max_iter=10**6)
    assert (check_against(net, model, x, y, prior_potentials=["l1"])["beta"] == 0).any()


@pytest.mark.parametrize("shape", [(80, 4), (40, 120)])
def test_logistic_regression(shape):
    x, y = data(*shape)
    estimator = LogisticRegression(C=0.25, solver="newton-cholesky", tol=1e-12)
    check_against(estimator, logistic(x, y > 0.5, scale=0.5), x, y > 0.5)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_do_not_matter(factor):
    x, y = data()
    x = x * [1, 1e4, 1e-4, 1] + [0, 0, 0, 1e3]
    with pm.Model() as model:
        mean = pm.Flat("a") + x @ pm.Flat("beta", shape=4)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y * factor)
    refits = bvd.refit(model, N, random_seed=3).posterior
    for k, counts in enumerate(counts_of(model, N, 3)):
        design, target = np.c_[np.ones(60), x].repeat(counts, 0), y.repeat(counts) * factor
        beta = np.linalg.lstsq(design, target)[0]
        np.testing.assert_allclose(refits["beta"][0, k], beta[1:], rtol=1e-4)
        assert refits["sigma"][0, k] == pytest.approx(np.std(target - design @ beta), rel=1e-6)


def _eta(x):
    return pm.Normal("a", 0, 3) + x @ pm.Normal("beta", 0, 2, shape=x.shape[1])


def _student(x, y):
    pm.StudentT("y", pm.Gamma("nu", 4, 0.5), mu=_eta(x), sigma=pm.HalfNormal("s"), observed=y)


def _negative_binomial(x, y):
    alpha = pm.Gamma("alpha", 2, 0.5)
    pm.NegativeBinomial("y", pt.exp(_eta(x)), alpha, observed=np.exp(y).round())


def _ordinal(x, y):
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", [-1.0, 1.0], 2, transform=ordered, initval=[-1, 1])
    eta = x @ pm.Normal("beta", shape=x.shape[1])
    pm.OrderedLogistic("y", eta, cuts, compute_p=False, observed=np.digitize(y, [0, 1]))


def _categorical(x, y):
    logits = pt.concatenate([np.zeros((len(y), 1)), x @ pm.Normal("beta", shape=(2, 2))], 1)
    pm.Categorical("y", logit_p=logits, observed=np.digitize(y, [0, 1]))


def _censored(x, y):
    weibull = pm.Weibull.dist(pm.Gamma("k", 3, 2), pt.exp(_eta(x)))
    pm.Censored("y", weibull, None, 5.0, observed=np.minimum(np.exp(y), 5))


def _indexed(x, y):
    effect = pm.Normal("effect", pm.Normal("centre"), 0.7, shape=3)
    pm.Normal("y", effect[np.digitize(x[:, 0], [-0.5, 0.5])], pt.exp(_eta(x) / 5), observed=y)


def _on_the_edge(x, y):
    slopes = pm.HalfNormal("beta", 2, shape=2)
    pm.Normal("y", pm.Normal("a") + np.c_[x[:, 0], np.cos(9 * x[:, 1])] @ slopes, 1, observed=y)


def _multivariate(x, y):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Gamma.dist(3, 2))
    pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=np.c_[y, x[:, 0]])


def _two_outcomes(x, y):
    eta = _eta(x)
    pm.Normal("y", eta, 1, observed=y)
    pm.Bernoulli("z", logit_p=eta, observed=y + x[:, 1] > 0)


def _custom(x, y):
    def logp(value, mu):
        return -pt.log(pt.cosh(value - mu)) - np.log(np.pi)

    pm.CustomDist("y", _eta(x), logp=logp, observed=y)


def _mixture(x, y):
    mu = pm.Normal("mu", [-3.0, 3.0], 1)
    pm.NormalMixture("y", pm.Dirichlet("w", [2, 2]), mu, 1.5, observed=y + 6 * (x[:, 1] > 0) - 3)


MODELS = [_student, _negative_binomial, _ordinal, _categorical, _censored, _indexed, _on_the_edge]
MODELS += [_multivariate, _two_outcomes, _custom, _mixture]


def mode_of(model):
    """SciPy on PyMC's own density, without the Jacobian."""
    start = model.initial_point()
    inputs, ends = model.value_vars, np.cumsum([start[v.name].size for v in model.value_vars])
    loss, mode = -model.logp(jacobian=False), pytensor.compile.mode.Mode("py", "stabilize")
    with pytensor.config.change_flags(cxx=""):
        both = pytensor.function(inputs, [loss, *pytensor.grad(loss, inputs)], mode=mode)
        free = model.replace_rvs_by_values(model.free_RVs)
        constrain = pytensor.function(inputs, free, mode=mode)

    def parts(flat):
        pieces = zip(np.split(flat, ends[:-1]), inputs, strict=True)
        return [piece.reshape(start[var.name].shape) for piece, var in pieces]

    def objective(flat):
        value, *slopes = both(*parts(flat))
        return value, np.concatenate([each.ravel() for each in slopes])

    flat = np.concatenate([start[var.name].ravel() for var in inputs])
    found = optimize.minimize(objective, flat, jac=True, method="BFGS", tol=1e-9)
    return dict(zip((rv.name for rv in model.free_RVs), constrain(*parts(found.x)), strict=True))


@pytest.mark.parametrize("build", MODELS, ids=lambda build: build.__name__[1:])
def test_weights_equal_physically_resampled_rows(build):
    x, y = data(70, 2)
    with pm.Model() as model:
        build(x, y)
    refits = bvd.refit(model, N, random_seed=3)
    assert refits["refits"].attrs["fit"] == "map"
    for k, counts in list(enumerate(counts_of(model, N, 3)))[:2]:
        with pm.Model() as resampled:
            build(x.repeat(counts, 0), y.repeat(counts))
        for name, expected in mode_of(resampled).items():
            np.testing.assert_allclose(refits.posterior[name][0, k], expected, 1e-4, 1e-5)
    assert bvd.decompose(refits, model=model, var_name="y").variance > 0


def test_a_mode_on_the_edge_does_not_hold_the_refits_there():
    x, y = data(50, 1, beta=[-0.05], seed=2)
    y -= np.linalg.lstsq(x, y)[0] * x[:, 0] + 0.02 * x[:, 0]
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("slope") * x[:, 0], 1, observed=y)
    counts = counts_of(model, 60, 0)
    expected = np.maximum(counts @ (x[:, 0] * y) / (counts @ x[:, 0] ** 2), 0)
    assert 10 < (expected > 0).sum() < 50
    np.testing.assert_allclose(
        bvd.refit(model, 60, random_seed=0).posterior["slope"][0], expected, atol=1e-6
    )


def test_separable_classes_have_no_mode():
    x, _ = data()
    with pytest.raises(ValueError, match=r"No single finite mode.*'beta'.*separable"):
        bvd.refit(logistic(x, x[:, 0] > 0, pm.Flat))


def test_a_resample_that_separates_is_not_kept():
    x, y = data(80, 1)
    rare, labels = np.arange(80) < 4, np.r_[1, 1, 1, 0, y[4:] > 0.5]
    with pytest.raises(ValueError, match=r"No single finite mode exists on the data of refit \d+"):
        bvd.refit(logistic(np.c_[x, rare], labels, pm.Flat), 50, random_seed=0)


def test_a_coefficient_whose_rows_are_left_out_is_not_taken_from_the_full_fit():
    x, y = data(80, 1)
    with pytest.raises(ValueError, match="No single finite mode"):
        bvd.refit(linear(np.c_[x, np.arange(80) < 1], y, pm.Flat), 20, random_seed=0)


@pytest.mark.parametrize("sigma", [1.0, None])
def test_more_predictors_than_rows_under_a_flat_prior(sigma):
    with pytest.raises(ValueError, match=r"No (single )?finite mode"):
        bvd.refit(linear(*data(10, 20), pm.Flat, sigma=sigma))


def test_a_heavy_tailed_prior_does_not_leak_the_rows_left_out():
    x, y = data(30, 60, beta=np.zeros(60))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Cauchy("beta", 0, 0.02, shape=60), 0.7, observed=y - 0.5)
    result = bvd.decompose(bvd.refit(model, 60, random_seed=0), model=model, kind="squared")
    # The outcomes are noise, so no honest prediction beats zero by much.
    assert result.bias_plus_noise > 0.9 * np.square(y - 0.5).sum()


def test_a_rough_density_is_refused_as_a_mode():
    x, y = data()
    with pm.Model() as model:
        pm.Laplace("y", _eta(x), 1, observed=y)
    with pytest.raises(ValueError, match=r'kinks.*fit="nuts"'):
        bvd.refit(model, fit="map")


def test_an_impossible_start_is_named():
    with pm.Model() as model:
        pm.Poisson("y", pm.Normal("rate", -9), observed=[1, 2, 3])
    with pytest.raises(ValueError, match="initial point"):
        bvd.refit(model)
