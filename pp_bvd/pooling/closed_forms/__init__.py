"""Families that need no general integrator. A new one is a class and an entry here."""

from pp_bvd.pooling.closed_forms.base import ClosedForm, Named
from pp_bvd.pooling.closed_forms.categorical import (
    Bernoulli,
    Binomial,
    Categorical,
    Multinomial,
    OrderedLogistic,
    OrderedProbit,
)
from pp_bvd.pooling.closed_forms.counts import Geometric, Poisson
from pp_bvd.pooling.closed_forms.gamma import Beta, Dirichlet, Exponential, Gamma, InverseGamma
from pp_bvd.pooling.closed_forms.laplace import AsymmetricLaplace, Laplace
from pp_bvd.pooling.closed_forms.negative_binomial import NegativeBinomial
from pp_bvd.pooling.closed_forms.normal import HalfNormal, LogNormal, MvNormal, Normal

FAMILIES: dict[str, Named] = {
    family.name: family
    for family in (
        Normal(),
        LogNormal(),
        HalfNormal(),
        MvNormal(),
        Exponential(),
        Gamma(),
        InverseGamma(),
        Beta(),
        Dirichlet(),
        Bernoulli(),
        Binomial(),
        Categorical(),
        OrderedLogistic(),
        OrderedProbit(),
        Multinomial(),
        Poisson(),
        Geometric(),
        NegativeBinomial(),
        Laplace(),
        AsymmetricLaplace(),
    )
}

__all__ = ["FAMILIES", "ClosedForm", "Named"]
