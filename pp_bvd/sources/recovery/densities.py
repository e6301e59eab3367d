"""Densities solved for their mean: the two means, one on each side, that give a log-likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pp_bvd.arrays import Array
from pp_bvd.arrays.special import HALF_LOG_2PI


@dataclass(frozen=True)
class Link:
    """From what a density's ``roots`` returns to the linear predictor, and on to a keyword."""

    name: str
    keyword: str
    forward: Callable[[Array], Array]
    back: Callable[[Array], Array]


@dataclass(frozen=True)
class Density:
    family: str
    # Nuisance parameters, which are the same for all rows.
    nuisances: tuple[str, ...]
    links: tuple[Link, ...]
    # From the outcome, the log-likelihood and the nuisances: how far the log-likelihood is below
    # its highest possible value, and the lower and upper root.
    roots: Callable[..., tuple[Array, Array, Array]]
    accepts: Callable[[Array], bool]
    # The point about which the two roots mirror each other, if they do.
    mirror: Callable[[Array], Array] | None = None


def _same(x: Array) -> Array:
    return x


def _normal(y: Array, logp: Array, sigma: Array) -> tuple[Array, Array, Array]:
    drop = -HALF_LOG_2PI - np.log(sigma) - logp
    distance = sigma * np.sqrt(2 * np.maximum(drop, 0))
    return drop, y - distance, y + distance


def _lognormal(y: Array, logp: Array, sigma: Array) -> tuple[Array, Array, Array]:
    return _normal(np.log(y), logp + np.log(y), sigma)


def _student(y: Array, logp: Array, sigma: Array, nu: Array) -> tuple[Array, Array, Array]:
    drop = -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu) - np.log(sigma) - logp
    distance = sigma * np.sqrt(nu * np.expm1(2 * np.maximum(drop, 0) / (nu + 1)))
    return drop, y - distance, y + distance


def _bernoulli(y: Array, logp: Array) -> tuple[Array, Array, Array]:
    logit = (2 * y - 1) * (logp - np.log(-np.expm1(logp)))
    return -logp, logit, logit


def _count(y: Array, logp: Array, alpha: Array | None = None) -> tuple[Array, Array, Array]:
    """Log means of a negative binomial, or without ``alpha`` a Poisson, by Newton's method."""
    n = np.maximum(y, 1)
    if alpha is None:
        peak, share = n * np.log(n) - n - special.gammaln(n + 1), 0.0
        at_zero = np.log(-logp)
    else:
        share = n / (n + alpha)
        peak = -np.log(n) - special.betaln(n, alpha) + n * np.log(share) + alpha * np.log1p(-share)
        at_zero = np.log(alpha * np.expm1(-logp / alpha))
    drop = np.where(y > 0, peak - logp, -logp)
    wanted = np.maximum(drop, 0) / n
    # With x = log(mean / y), the drop is convex in x, so Newton's method cannot go astray.
    start = np.sqrt(2 * wanted / (1 - share))
    x = (
        np.stack([-start - wanted, np.log1p(start + wanted)])
        + np.array([-1e-12, 1e-12])[:, None, None]
    )
    for _ in range(30):
        grown = np.expm1(x)
        value = grown if alpha is None else np.log1p(share * grown) / share
        step = (value - x - wanted) * (1 + share * grown) / ((1 - share) * grown)
        x -= step
        if not (np.abs(step[:, y[:, 0] > 0]) > 1e-7).any():
            break
    lower, upper = np.where(y > 0, x + np.log(n), at_zero)
    return drop, lower, upper


def _is_count(y: Array) -> bool:
    return bool(((y >= 0) & (y % 1 == 0)).all())


_IDENTITY = Link("identity", "mu", _same, _same)
_LOG = Link("log", "mu", np.log, np.exp)
_FROM_LOG = (Link("log", "mu", _same, np.exp), Link("identity", "mu", np.exp, _same))
_FROM_LOGIT = (
    Link("logit", "logit_p", _same, _same),
    Link(
        "probit",
        "logit_p",
        lambda logit: -np.sign(logit) * special.ndtri(special.expit(-np.abs(logit))),
        lambda eta: special.log_ndtr(eta) - special.log_ndtr(-eta),
    ),
    Link(
        "cloglog",
        "logit_p",
        lambda logit: np.log(np.logaddexp(0, logit)),
        lambda eta: np.log(np.expm1(np.exp(eta))),
    ),
    Link("identity", "p", special.expit, _same),
)

DENSITIES = (
    Density("Bernoulli", (), _FROM_LOGIT, _bernoulli, lambda y: bool(np.isin(y, (0, 1)).all())),
    Density("Poisson", (), _FROM_LOG, _count, _is_count),
    Density("NegativeBinomial", ("alpha",), _FROM_LOG, _count, _is_count),
    Density("Normal", ("sigma",), (_IDENTITY, _LOG), _normal, lambda _: True, _same),
    Density(
        "LogNormal", ("sigma",), (_IDENTITY,), _lognormal, lambda y: bool((y > 0).all()), np.log
    ),
    Density("StudentT", ("sigma", "nu"), (_IDENTITY,), _student, lambda _: True, _same),
)
