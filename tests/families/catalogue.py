"""PyMC's univariate families beside SciPy's."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from families.dense_grid import Entry
from scipy import special, stats

exp, sigmoid = pm.math.exp, pm.math.sigmoid


def _nbinom(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


def _censored(base, lower, upper):
    def logp(y):
        if hasattr(base.dist, "pmf"):
            inner, above = base.logpmf(y), base.logsf(upper - 1)
        else:
            inner, above = base.logpdf(y), base.logsf(upper)
        cases = [y == lower, y == upper, (y > lower) & (y < upper)]
        return np.select(cases, [base.logcdf(lower), above, inner], -np.inf)

    return logp


def _truncated(base, lower, upper):
    counts = hasattr(base.dist, "pmf")
    mass = np.log(base.sf(lower - counts) - base.sf(upper))
    logp = base.logpmf if counts else base.logpdf
    return lambda y: np.where((y >= lower) & (y <= upper), logp(y) - mass, -np.inf)


def _inflated(psi, base):
    return lambda y: np.log((1 - psi) * (y == 0) + psi * base.pmf(y))


def _hurdle(psi, base):
    positive = _truncated(base, 1, np.inf) if hasattr(base.dist, "pmf") else base.logpdf
    return lambda y: np.where(y == 0, np.log1p(-psi), np.log(psi) + positive(y))


def _mixture(share, first, second):
    return lambda y: np.logaddexp(np.log(share) + first(y), np.log1p(-share) + second(y))


def _within(low, high, logp):
    return lambda y: np.where((y > low) & (y < high), logp(y), -np.inf)


def _shares(share):
    return pm.math.stack([share, 1 - share], axis=-1)


def _unit(e, s):
    return [0.0, 1.0]


def _moving(e, s):
    return [e]


def _psi(s):
    return 2 * s / (1 + 2 * s)


CATALOGUE = {
    "Normal": Entry(pm.Normal.dist, stats.norm),
    "LogNormal": Entry(pm.LogNormal.dist, lambda e, s: stats.lognorm(s, scale=np.exp(e))),
    "HalfNormal": Entry(
        lambda e, s: pm.HalfNormal.dist(s * exp(e)), lambda e, s: stats.halfnorm(0, s * np.exp(e))
    ),
    "Exponential": Entry(
        lambda e, s: pm.Exponential.dist(exp(e) / s), lambda e, s: stats.expon(0, s / np.exp(e))
    ),
    "Gamma": Entry(
        lambda e, s: pm.Gamma.dist(3 * s, exp(e)), lambda e, s: stats.gamma(3 * s, 0, np.exp(-e))
    ),
    "InverseGamma": Entry(
        lambda e, s: pm.InverseGamma.dist(9 * s, 5 * exp(e)),
        lambda e, s: stats.invgamma(9 * s, 0, 5 * np.exp(e)),
    ),
    "ChiSquared": Entry(
        lambda e, s: pm.ChiSquared.dist(4 * s * exp(e)), lambda e, s: stats.chi2(4 * s * np.exp(e))
    ),
    "Beta": Entry(
        lambda e, s: pm.Beta.dist(4 * exp(e), 3 * s),
        lambda e, s: stats.beta(4 * np.exp(e), 3 * s),
        breaks=_unit,
    ),
    "StudentT": Entry(
        lambda e, s: pm.StudentT.dist(6 * s, mu=e, sigma=s), lambda e, s: stats.t(6 * s, e, s)
    ),
    "HalfStudentT": Entry(
        lambda e, s: pm.HalfStudentT.dist(6 * s, exp(e)),
        lambda e, s: _truncated(stats.t(6 * s, 0, np.exp(e)), 0, np.inf),
    ),
    "SkewStudentT": Entry(
        lambda e, s: pm.SkewStudentT.dist(5 * s, 4, mu=e, sigma=s),
        lambda e, s: stats.jf_skew_t(5 * s, 4, e, s),
    ),
    "Cauchy": Entry(pm.Cauchy.dist, stats.cauchy),
    "HalfCauchy": Entry(
        lambda e, s: pm.HalfCauchy.dist(s * exp(e)), lambda e, s: stats.halfcauchy(0, s * np.exp(e))
    ),
    "Laplace": Entry(pm.Laplace.dist, stats.laplace, breaks=_moving),
    "AsymmetricLaplace": Entry(
        lambda e, s: pm.AsymmetricLaplace.dist(kappa=1.5 * s, mu=e, b=1 / s),
        lambda e, s: stats.laplace_asymmetric(1.5 * s, e, s),
        breaks=_moving,
    ),
    "Logistic": Entry(pm.Logistic.dist, stats.logistic),
    "Gumbel": Entry(pm.Gumbel.dist, stats.gumbel_r),
    "Moyal": Entry(
        pm.Moyal.dist,
        lambda e, s: lambda y: -((y - e) / s + np.exp((e - y) / s) + np.log(2 * np.pi * s**2)) / 2,
    ),
    "SkewNormal": Entry(
        lambda e, s: pm.SkewNormal.dist(mu=e, sigma=s, alpha=3 * s),
        lambda e, s: stats.skewnorm(3 * s, e, s),
    ),
    "ExGaussian": Entry(
        lambda e, s: pm.ExGaussian.dist(e, s, nu=2.0), lambda e, s: stats.exponnorm(2 / s, e, s)
    ),
    "Weibull": Entry(
        lambda e, s: pm.Weibull.dist(2 * s, exp(e)),
        lambda e, s: stats.weibull_min(2 * s, 0, np.exp(e)),
    ),
    "Wald": Entry(
        lambda e, s: pm.Wald.dist(exp(e), 3 * s),
        lambda e, s: stats.invgauss(np.exp(e) / (3 * s), 0, 3 * s),
    ),
    "Rice": Entry(
        lambda e, s: pm.Rice.dist(nu=2 * exp(e), sigma=s),
        lambda e, s: stats.rice(2 * np.exp(e) / s, 0, s),
    ),
    "Pareto": Entry(
        lambda e, s: pm.Pareto.dist(6 * s, exp(e)),
        lambda e, s: stats.pareto(6 * s, 0, np.exp(e)),
        9.0,
        lambda e, s: [np.exp(e)],
    ),
    "Uniform": Entry(
        lambda e, s: pm.Uniform.dist(e - 2, e + 3 * s),
        lambda e, s: stats.uniform(e - 2, 2 + 3 * s),
        0.1,
        lambda e, s: [e - 2, e + 3 * s],
    ),
    "Triangular": Entry(
        lambda e, s: pm.Triangular.dist(-4, 4 + s, e),
        lambda e, s: stats.triang((e + 4) / (8 + s), -4, 8 + s),
        breaks=lambda e, s: [-4, e, 4 + s.min()],
    ),
    "Kumaraswamy": Entry(
        lambda e, s: pm.Kumaraswamy.dist(3 * exp(e), 3 * s),
        lambda e, s: _within(
            0,
            1,
            lambda y: (
                stats.beta.logpdf(y ** (a := 3 * np.exp(e)), 1, 3 * s)
                + np.log(a)
                + (a - 1) * np.log(y)
            ),
        ),
        breaks=_unit,
    ),
    "LogitNormal": Entry(
        pm.LogitNormal.dist,
        lambda e, s: _within(
            0, 1, lambda y: stats.norm.logpdf(special.logit(y), e, s) - np.log(y * (1 - y))
        ),
        breaks=_unit,
    ),
    "VonMises": Entry(
        lambda e, s: pm.VonMises.dist(e, 4 * s),
        lambda e, s: _within(-np.pi, np.pi, stats.vonmises(4 * s, e).logpdf),
        breaks=lambda e, s: [-np.pi, np.pi],
    ),
    "TruncatedNormal": Entry(
        lambda e, s: pm.TruncatedNormal.dist(e, s, lower=-0.5, upper=2.0),
        lambda e, s: _truncated(stats.norm(e, s), -0.5, 2),
        breaks=lambda e, s: [-0.5, 2],
    ),
    "Bernoulli": Entry(
        lambda e, s: pm.Bernoulli.dist(logit_p=e + s),
        lambda e, s: stats.bernoulli(special.expit(e + s)),
        1,
    ),
    "Binomial": Entry(
        lambda e, s: pm.Binomial.dist(12, logit_p=e * s),
        lambda e, s: stats.binom(12, special.expit(e * s)),
        5,
    ),
    "Poisson": Entry(
        lambda e, s: pm.Poisson.dist(4 * s * exp(e)),
        lambda e, s: stats.poisson(4 * s * np.exp(e)),
        3,
    ),
    "Geometric": Entry(
        lambda e, s: pm.Geometric.dist(sigmoid(e * s)),
        lambda e, s: stats.geom(special.expit(e * s)),
        2,
    ),
    "NegativeBinomial": Entry(
        lambda e, s: pm.NegativeBinomial.dist(4 * exp(e), 2 * s),
        lambda e, s: _nbinom(4 * np.exp(e), 2 * s),
        3,
    ),
    "BetaBinomial": Entry(
        lambda e, s: pm.BetaBinomial.dist(2 * exp(e), 3 * s, 40),
        lambda e, s: stats.betabinom(40, 2 * np.exp(e), 3 * s),
        7,
    ),
    "DiscreteWeibull": Entry(
        lambda e, s: pm.DiscreteWeibull.dist(sigmoid(e + 1), 1.5 * s),
        lambda e, s: _within(
            -1,
            np.inf,
            lambda y: np.log(
                (q := special.expit(e + 1)) ** y ** (1.5 * s) - q ** (y + 1) ** (1.5 * s)
            ),
        ),
        1,
    ),
    "DiscreteUniform": Entry(
        lambda e, s: pm.DiscreteUniform.dist(pm.math.floor(4 * e) - 9, pm.math.floor(20 * s)),
        lambda e, s: stats.randint(np.floor(4 * e) - 9, np.floor(20 * s) + 1),
        1,
    ),
    "HyperGeometric": Entry(
        lambda e, s: pm.HyperGeometric.dist(90, pm.math.floor(90 * sigmoid(e * s)), 20),
        lambda e, s: stats.hypergeom(90, np.floor(90 * special.expit(e * s)), 20),
        9,
    ),
    "ZeroInflatedPoisson": Entry(
        lambda e, s: pm.ZeroInflatedPoisson.dist(_psi(s), 5 * exp(e)),
        lambda e, s: _inflated(_psi(s), stats.poisson(5 * np.exp(e))),
        0,
    ),
    "ZeroInflatedBinomial": Entry(
        lambda e, s: pm.ZeroInflatedBinomial.dist(_psi(s), 30, sigmoid(e)),
        lambda e, s: _inflated(_psi(s), stats.binom(30, special.expit(e))),
        11,
    ),
    "ZeroInflatedNegativeBinomial": Entry(
        lambda e, s: pm.ZeroInflatedNegativeBinomial.dist(_psi(s), 5 * exp(e), 3 * s),
        lambda e, s: _inflated(_psi(s), _nbinom(5 * np.exp(e), 3 * s)),
        2,
    ),
    "HurdlePoisson": Entry(
        lambda e, s: pm.HurdlePoisson.dist(_psi(s), 3 * exp(e)),
        lambda e, s: _hurdle(_psi(s), stats.poisson(3 * np.exp(e))),
        2,
    ),
    "HurdleNegativeBinomial": Entry(
        lambda e, s: pm.HurdleNegativeBinomial.dist(_psi(s), 3 * exp(e), 2 * s),
        lambda e, s: _hurdle(_psi(s), _nbinom(3 * np.exp(e), 2 * s)),
        0,
    ),
    "HurdleGamma": Entry(
        lambda e, s: pm.HurdleGamma.dist(_psi(s), 3 * s, exp(e)),
        lambda e, s: _hurdle(_psi(s), stats.gamma(3 * s, 0, np.exp(-e))),
        0.0,
        atoms=(0.0,),
    ),
    "HurdleLogNormal": Entry(
        lambda e, s: pm.HurdleLogNormal.dist(_psi(s), e, s),
        lambda e, s: _hurdle(_psi(s), stats.lognorm(s, scale=np.exp(e))),
        atoms=(0.0,),
    ),
    "CensoredNormal": Entry(
        lambda e, s: pm.Censored.dist(pm.Normal.dist(e, s), -1.0, 1.5),
        lambda e, s: _censored(stats.norm(e, s), -1, 1.5),
        1.5,
        atoms=(-1.0, 1.5),
    ),
    "CensoredWeibull": Entry(
        lambda e, s: pm.Censored.dist(pm.Weibull.dist(2 * s, exp(e)), None, 1.5),
        lambda e, s: _censored(stats.weibull_min(2 * s, 0, np.exp(e)), -np.inf, 1.5),
        atoms=(1.5,),
    ),
    "CensoredLaplace": Entry(
        lambda e, s: pm.Censored.dist(pm.Laplace.dist(e, s), 0.0, None),
        lambda e, s: _censored(stats.laplace(e, s), 0, np.inf),
        breaks=_moving,
        atoms=(0.0,),
    ),
    "CensoredPoisson": Entry(
        lambda e, s: pm.Censored.dist(pm.Poisson.dist(4 * s * exp(e)), None, 6),
        lambda e, s: _censored(stats.poisson(4 * s * np.exp(e)), -np.inf, 6),
        6,
    ),
    "TruncatedStudentT": Entry(
        lambda e, s: pm.Truncated.dist(pm.StudentT.dist(7, mu=e, sigma=s), lower=0.0),
        lambda e, s: _truncated(stats.t(7, e, s), 0, np.inf),
    ),
    "TruncatedGamma": Entry(
        lambda e, s: pm.Truncated.dist(pm.Gamma.dist(3 * s, exp(e)), 0.5, 4.0),
        lambda e, s: _truncated(stats.gamma(3 * s, 0, np.exp(-e)), 0.5, 4),
        breaks=lambda e, s: [0.5, 4],
    ),
    "TruncatedPoisson": Entry(
        lambda e, s: pm.Truncated.dist(pm.Poisson.dist(4 * s * exp(e)), 2, 9),
        lambda e, s: _truncated(stats.poisson(4 * s * np.exp(e)), 2, 9),
        3,
    ),
    "NormalMixture": Entry(
        lambda e, s: pm.NormalMixture.dist(
            _shares(_psi(s)), pm.math.stack([e - 2, 3 - e], axis=-1), s
        ),
        lambda e, s: _mixture(_psi(s), stats.norm(e - 2, s).logpdf, stats.norm(3 - e, s).logpdf),
    ),
    "GammaOrLaplace": Entry(
        lambda e, s: pm.Mixture.dist(
            _shares(_psi(s)), [pm.Gamma.dist(3, exp(e)), pm.Laplace.dist(e, s)]
        ),
        lambda e, s: _mixture(
            _psi(s), stats.gamma(3, 0, np.exp(-e)).logpdf, stats.laplace(e, s).logpdf
        ),
        breaks=lambda e, s: [0, e],
    ),
    "LogLogistic": Entry(
        lambda e, s: pm.CustomDist.dist(
            e, s, dist=lambda e, s, size: exp(pm.Logistic.dist(e, s / 6, size=size))
        ),
        lambda e, s: stats.fisk(6 / s, 0, np.exp(e)),
    ),
    "GeneralisedNormal": Entry(
        lambda e, s: pm.CustomDist.dist(
            e,
            1.5 * s,
            logp=lambda y, e, power: (
                pm.math.log(power / 2) - pt.gammaln(1 / power) - pm.math.abs(y - e) ** power
            ),
        ),
        lambda e, s: stats.gennorm(1.5 * s, e),
        breaks=_moving,
    ),
}
