"""Tell models apart without importing PyMC or Bambi."""

import sys
from typing import Any

# A `pymc.Model` or a `bambi.Model`. Naming either would import it.
type UserModel = Any


def enclosing_model() -> UserModel:
    """Without PyMC imported there is none, and no need to import it."""
    pymc = sys.modules.get("pymc")
    return pymc and pymc.Model.get_context(error_if_none=False)


def is_bambi(model: object) -> bool:
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(model, bambi.Model)


def check_model(model: object) -> None:
    pymc = sys.modules.get("pymc")
    if not is_bambi(model) and not (pymc and isinstance(model, pymc.Model)):
        raise TypeError(f"`model` must be a PyMC or Bambi model, not {type(model).__name__}.")
