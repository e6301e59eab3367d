"""The likelihood is read out of a trace, with no model."""

import numpy as np
import pytest
import xarray as xr
from helpers import integrated_variance, normal_variance, summed_variance, trace_of
from numpy.testing import assert_allclose
from scipy import special, stats

import pp_bvd as bvd

RNG = np.random.default_rng
N = 60
TAIL = np.logspace(-14, -2, 5)


def _negative_binomial(eta, alpha):
    return stats.nbinom(alpha, alpha / (alpha + np.exp(eta)))


# The family's name, and SciPy's distribution from a linear predictor and two positive variables.
GLMS = {
    "Normal": ("Normal", lambda e, s, k: stats.norm(e, s)),
    "Normal, log link": ("Normal", lambda e, s, k: stats.norm(np.exp(e), s)),
    "Normal, precision": ("Normal", lambda e, s, k: stats.norm(e, s**-0.5)),
    "Normal, fixed scale": ("Normal", lambda e, s, k: stats.norm(e, 0.7)),
    "Normal, fixed scales": ("Normal", lambda e, s, k: stats.norm(e, np.linspace(0.5, 2, N))),
    "LogNormal": ("LogNormal", lambda e, s, k: stats.lognorm(s, scale=np.exp(e))),
    "StudentT": ("StudentT", lambda e, s, k: stats.t(k, e, s)),
    "StudentT, fixed nu": ("StudentT", lambda e, s, k: stats.t(4, e, s)),
    "logit": ("Bernoulli", lambda e, s, k: stats.bernoulli(special.expit(e))),
    "probit": ("Bernoulli", lambda e, s, k: stats.bernoulli(special.ndtr(e))),
    "cloglog": ("Bernoulli", lambda e, s, k: stats.bernoulli(-np.expm1(-np.exp(e - 1)))),
    "Poisson": ("Poisson", lambda e, s, k: stats.poisson(np.exp(e + 1))),
    "Poisson, identity": ("Poisson", lambda e, s, k: stats.poisson(e + 5)),
    "NegativeBinomial": ("NegativeBinomial", lambda e, s, k: _negative_binomial(e + 1, k)),
    "NegativeBinomial, fixed": ("NegativeBinomial", lambda e, s, k: _negative_binomial(e + 1, 3)),
}


def simulated(frozen, effects=None, n_draws=400, seed=0, y=None, stored=False):
    """A trace of a regression with an offset, and the distribution of each draw and row."""
    rng = RNG(seed)
    x, group = np.c_[np.ones(N), rng.normal(size=(N, 2))], np.arange(N) % 6
    offset = rng.uniform(-0.3, 0.3, N)
    draws = {
        "b": rng.normal([0.3, 0.4, -0.3], 0.12, (n_draws, 3)),
        "s": rng.lognormal(-0.3, 0.1, n_draws),
        "k": rng.lognormal(1.5, 0.2, n_draws),
    }
    eta = draws["b"] @ x.T + offset
    if effects:
        tau, z = (
            rng.lognormal(-1.2, 0.3, n_draws),
            rng.normal(rng.normal(size=6), 0.6, (n_draws, 6)),
        )
        draws |= {"tau": tau} | ({"z": z} if effects == "non-centred" else {"u": tau[:, None] * z})
        eta = eta + (tau[:, None] * z)[:, group]
    draws |= {"eta": eta} if stored else {}
    members = frozen(eta, draws["s"][:, None], draws["k"][:, None])
    y = members.rvs(random_state=rng)[0] if y is None else y
    chains = {name: each.reshape(2, -1, *each.shape[1:]) for name, each in draws.items()}
    logs = {"y": log_density(members, y).reshape(2, -1, N)}
    return trace_of(chains, observed_data={"y": y}, log_likelihood=logs), members


def log_density(members, y):
    return members.logpmf(y) if hasattr(members.dist, "pmf") else members.logpdf(y)


def true_variance(members, rows):
    """By SciPy's quadrature, or a plain sum."""
    found = []
    for row in rows:
        args, kwds = (
            [np.broadcast_to(a, members.mean().shape)[:, row] for a in members.args],
            {key: value[:, row] for key, value in members.kwds.items()},
        )
        one = members.dist(*args, **kwds)
        if hasattr(one.dist, "pmf"):
            found.append(summed_variance(one.logpmf, 400))
        else:
            edges = [np.median(one.ppf(q)) for q in (*TAIL, 0.5, *(1 - TAIL[::-1]))]
            found.append(integrated_variance(one.logpdf, edges))
    return found


def check(trace, members, name, rtol=1e-5, **kwargs):
    result = bvd.decompose(trace, **kwargs)
    # The rows with the least and the most loss: where the two roots meet, and where they do not.
    rows = np.argsort(result.pointwise["error"].values)[[0, 1, N // 2, -1]]
    assert result.family == name
    assert_allclose(result.pointwise["variance"][rows], true_variance(members, rows), rtol=rtol)


def each_group(trace, change):
    return xr.DataTree.from_dict({k: change(trace[k].to_dataset()) for k in trace.children})


def six_digits(dataset):
    return dataset.map(lambda a: a.copy(data=np.char.mod("%.6g", a.values).astype(float)))


@pytest.mark.parametrize("effects", [None, "centred", "non-centred"])
@pytest.mark.parametrize("glm", GLMS)
def test_a_regression_that_stores_no_mean(glm, effects):
    name, frozen = GLMS[glm]
    check(*simulated(frozen, effects), name)


@pytest.mark.parametrize("rounded", [six_digits, lambda d: d.astype("float32")])
@pytest.mark.parametrize("glm", GLMS)
def test_rounded_numbers(glm, rounded):
    name, frozen = GLMS[glm]
    trace, members = simulated(frozen, "centred", seed=1)
    check(each_group(trace, rounded), members, name, rtol=1e-3)


STORED = {
    "Normal": GLMS["Normal"][1],
    "StudentT": GLMS["StudentT"][1],
    "Bernoulli": GLMS["logit"][1],
    "Poisson": lambda e, s, k: stats.poisson(np.exp(e)),
    "Laplace": lambda e, s, k: stats.laplace(e, s),
    "Gamma": lambda e, s, k: stats.gamma(k, scale=np.exp(-e)),
}


@pytest.mark.parametrize("name", STORED)
def test_stored_parameters_need_few_draws(name):
    check(*simulated(STORED[name], n_draws=8, stored=True), name, rtol=1e-4)


def test_zeros_and_ones_from_a_poisson_are_not_a_bernoulli():
    y = RNG(0).integers(2, size=N)
    check(*simulated(lambda e, s, k: stats.poisson(np.exp(e - 1)), y=y), "Poisson")
    check(*simulated(STORED["Poisson"], y=y, stored=True), "Poisson")


def test_a_count_that_equals_a_fixed_alpha_is_not_mirrored():
    trace, members = simulated(GLMS["NegativeBinomial, fixed"][1], y=np.arange(N) % 6)
    found = bvd.decompose(trace).pointwise["variance"]
    assert_allclose(found[3::6], true_variance(members, range(3, N, 6)), rtol=1e-5)


def test_the_family_settles_what_only_zeros_cannot():
    trace, members = simulated(STORED["Poisson"], y=np.zeros(N, int))
    with pytest.raises(ValueError, match=r"more than one likelihood.*Bernoulli.*Poisson"):
        bvd.decompose(trace)
    check(trace, members, "Poisson", family="poisson")


def test_a_normal_of_positive_outcomes_is_told_from_a_lognormal():
    y = RNG(0).lognormal(0, 0.5, N)
    for glm in ("Normal", "LogNormal", "Normal, fixed scales"):
        check(*simulated(GLMS[glm][1], y=y), GLMS[glm][0])
    # With a free scale for each row, the Jacobian passes for another scale and another variance.
    trace, members = simulated(lambda e, s, k: stats.lognorm(0.7, scale=np.exp(e)), y=y)
    check(trace, members, "LogNormal")


UNREADABLE = {
    "another family": lambda e, s, k: stats.gumbel_r(e, s),
    "a curved mean": lambda e, s, k: stats.norm(np.sin(3 * e), s),
    "a scale that follows the mean": lambda e, s, k: stats.norm(e, np.exp(e / 2)),
    "a curved rate": lambda e, s, k: stats.poisson(1 + e**2),
    "trials that are not stored": lambda e, s, k: stats.binom(9, special.expit(e)),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_says_what_was_tried_and_what_to_call(case):
    with pytest.raises(ValueError, match=r"Tried: .*decompose\(trace, model=model\)"):
        bvd.decompose(simulated(UNREADABLE[case])[0])


def test_varying_slopes_and_an_effect_for_each_row_that_are_not_centred():
    rng = RNG(0)
    x, group = rng.normal(size=N), np.arange(N) % 10
    scales = rng.lognormal(-1, 0.25, (3, 900, 1))
    z = rng.normal(rng.normal(size=(10, 2)), 0.5, (900, 10, 2))
    own, a = rng.normal(rng.normal(size=N), 0.5, (900, N)), rng.normal(1, 0.1, (900, 1))
    eta = a + scales[0] * z[:, group, 0] + scales[1] * z[:, group, 1] * x + scales[2] * own
    members = stats.poisson(np.exp(eta))
    y = members.rvs(random_state=rng)[0]
    draws = {"a": a, "z": z, "own": own} | {f"tau{k}": each for k, each in enumerate(scales)}
    trace = trace_of(
        {name: np.squeeze(each)[None] for name, each in draws.items()},
        observed_data={"y": y},
        log_likelihood={"y": members.logpmf(y)[None]},
    )
    check(trace, members, "Poisson")


@pytest.mark.parametrize("offset", [0, 3])
def test_the_pool_needs_the_side_of_the_mean_settled(offset):
    rng = RNG(0)
    effects, group = rng.normal(rng.normal(size=6), 0.3, (1, 600, 6)), np.arange(N) % 6
    members = stats.norm(effects[..., group] + offset, 0.5)
    y = np.where(np.arange(N) < 2, 0, members.rvs(random_state=rng)[0])
    logs = {"y": members.logpdf(y)}
    trace = trace_of({"effects": effects}, observed_data={"y": y}, log_likelihood=logs)
    if offset:
        with pytest.raises(ValueError, match="reflection"):
            bvd.log_pool(trace)
        simulated_y = trace["log_likelihood/y"].copy(data=members.rvs(random_state=rng)[None])
        trace["posterior_predictive"] = simulated_y.to_dataset()
    assert_allclose(bvd.log_pool(trace).mean(), members.mean().mean((0, 1)), atol=1e-7)


@pytest.mark.parametrize("scales", [0.8, np.linspace(0.5, 2, N)])
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("change", [lambda logp: 3 * logp, lambda logp: logp + 0.9])
def test_a_scaled_or_unnormalised_normal_does_not_pass_for_another(scales, stored, change):
    rng = RNG(0)
    b, (x, y) = rng.normal(1, 0.2, (1, 300, 2)), rng.normal(size=(2, N))
    mu = b[..., :1] + b[..., 1:] * x
    trace = trace_of(
        {"mu": mu} if stored else {"b": b},
        observed_data={"y": y},
        log_likelihood={"y": stats.norm.logpdf(y, mu, scales)},
    )
    assert_allclose(bvd.decompose(trace).pointwise["variance"], normal_variance(mu[0], scales))
    trace["log_likelihood/y"] = change(trace["log_likelihood/y"])
    with pytest.raises(ValueError, match="weighted, scaled by `total_size`"):
        bvd.decompose(trace)


def test_few_draws_prove_nothing():
    with pytest.raises(ValueError, match="draws are too few"):
        bvd.decompose(simulated(GLMS["logit"][1], "centred", n_draws=10)[0])


def test_one_entry_that_does_not_fit_is_enough_to_refuse():
    trace, _ = simulated(GLMS["Normal"][1], n_draws=1000)
    trace["log_likelihood/y"][1, 333, 17] -= 0.01
    with pytest.raises(ValueError, match="model=model"):
        bvd.decompose(trace)


@pytest.mark.parametrize("glm", ["Normal", "Normal, fixed scales", "Poisson", "logit"])
def test_minus_infinity_leaves_the_variance_right(glm):
    trace, members = simulated(GLMS[glm][1])
    trace["log_likelihood/y"][0, 0, 5] = -np.inf
    found = bvd.decompose(trace).pointwise
    assert list(np.flatnonzero(np.isinf(found["error"]))) == [5]
    assert_allclose(found["variance"][4:6], true_variance(members, [4, 5]), rtol=1e-5)


def test_stans_names_and_digits():
    rng = RNG(0)
    scales, y = np.linspace(9, 18, 8), rng.normal(5, 12, 8).round()
    theta = rng.normal(5, 5, (4, 100, 8))
    trace = trace_of(
        {"theta": theta, "mu": theta.mean(-1)},
        observed_data={"y": y, "J": np.array([8])},
        log_likelihood={"log_lik": stats.norm.logpdf(y, theta, scales)},
    )
    expected = normal_variance(theta.reshape(-1, 8), scales)
    for var_name in (None, "y", "log_lik"):
        result = bvd.decompose(each_group(trace, six_digits), var_name=var_name)
        assert_allclose(result.pointwise["variance"], expected, rtol=1e-4)


def test_stans_data_block_holds_the_predictors_too():
    trace, members = simulated(GLMS["Normal"][1])
    observed = trace["observed_data"].to_dataset()
    trace["observed_data"] = observed.assign(x=("x_dim_0", np.arange(N) / 2))
    trace["log_likelihood"] = trace["log_likelihood"].to_dataset().rename(y="log_lik", y_dim_0="n")
    with pytest.raises(ValueError, match="'y', 'x'"):
        bvd.decompose(trace)
    check(trace, members, "Normal", var_name="y")


def test_outcomes_with_two_dims_in_another_order():
    trace, members = simulated(GLMS["Normal"][1])
    y, logs = trace["observed_data/y"].values, trace["log_likelihood/y"].values
    trace["observed_data"] = xr.Dataset({"y": (("i", "j"), y.reshape(6, 10))})
    dims = ("chain", "draw", "i", "j")
    trace["log_likelihood"] = xr.Dataset({"y": xr.Variable(dims, logs.reshape(2, -1, 6, 10)).T})
    expected = normal_variance(*members.args).reshape(6, 10)
    assert_allclose(bvd.decompose(trace).pointwise["variance"], expected, rtol=1e-6)


def test_repeated_draws_and_other_variables_do_no_harm():
    trace, members = simulated(GLMS["Normal"][1], "centred")
    posterior = trace["posterior"].to_dataset()
    trace["posterior"] = posterior.assign(
        s_log__=np.log(posterior["s"]),
        flag=posterior["s"] > 0.7,
        fixed=posterior["s"] * 0,
        broken=posterior["s"] * np.nan,
        count=(posterior["k"] * 3).astype(int),
        design=("feature", [1.0, 2, 3]),
    )
    again = np.arange(200).repeat(2)
    trace = each_group(
        trace, lambda d: d.isel(draw=again).drop_vars("draw") if "draw" in d.dims else d
    )
    check(trace, members, "Normal")
