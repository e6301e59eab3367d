"""What a call says about where its members come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from pp_bvd.arrays import Seed
from pp_bvd.labels.draws import SampleDims
from pp_bvd.model.kinds import UserModel

if TYPE_CHECKING:
    # Only to keep PyMC out of a call that has no model.
    from pp_bvd.model.view import ModelView

# Values for `pm.Data`, or a frame of them.
type NewData = Mapping[str, object] | pd.DataFrame
# Values of a model's free variables, or a PyMC model that has none.
type Truth = Mapping[str, object] | UserModel
# PyMC's name for a family, its class, or a function that builds a distribution.
type FamilySpec = str | type | Callable[..., object]


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `decompose` that choose the members."""

    var_name: str | None = None
    view: "ModelView | None" = None
    family: FamilySpec | None = None
    params: Mapping[str, object] | None = None
    new_data: NewData | None = None
    sample_dims: SampleDims = None
    seed: Seed = 0
    compile_kwargs: Mapping[str, object] | None = None
    # Whether the members' means are needed, and whether their log-likelihood would do.
    with_mean: bool = False
    stored_is_enough: bool = False
    # Whether a series is one observation, as it is where no outcomes give it a past.
    joint: bool = False
