"""Families of distributions: their pools, their traits, and the registry of closed forms."""

from pp_bvd.families.base import ClosedForm, Named
from pp_bvd.families.categorical import (
    Bernoulli,
    Binomial,
    Categorical,
    Multinomial,
    OrderedLogistic,
    OrderedProbit,
)
from pp_bvd.families.counts import Geometric, Poisson
from pp_bvd.families.gamma import Beta, Dirichlet, Exponential, Gamma, InverseGamma
from pp_bvd.families.laplace import AsymmetricLaplace, Laplace
from pp_bvd.families.negative_binomial import NegativeBinomial
from pp_bvd.families.normal import HalfNormal, LogNormal, MvNormal, Normal

# Those that need neither PyMC nor the general integrator. A new one is a class and an entry here.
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
