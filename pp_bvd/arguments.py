"""Checks of arguments, and ways to word a message, that all stages share."""

import sys
import warnings
from collections.abc import Collection, Hashable, Iterable

import numpy as np


def one_of(name: str, value: object, options: Collection[str]) -> str:
    """The option that ``value`` names, whatever its letter case."""
    key = str(value).lower().replace("-", "_")
    if key not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return key


def listed(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(each.item() if isinstance(each, np.generic) else each) for each in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def choose_outcome(var_name: str | None, names: Collection[Hashable], where: str) -> str:
    if var_name is None and len(names) == 1:
        return str(next(iter(names)))
    if var_name is None:
        raise ValueError(
            f"{where} has several outcomes: {listed(names, 30)}. Choose one with `var_name`."
        )
    if var_name not in names:
        raise ValueError(f"{where} has no outcome {var_name!r}. It has {listed(names, 30)}.")
    return var_name


def one_name(var_name: object) -> str | None:
    """ArviZ takes lists of names, so a list of one is a likely way to give it."""
    if isinstance(var_name, list | tuple):
        if len(var_name) != 1:
            raise ValueError(f"`var_name` takes one outcome at a time, not {var_name!r}.")
        (var_name,) = var_name
    return None if var_name is None else str(getattr(var_name, "name", var_name))


def warn(message: str) -> None:
    """From the user's line, however deep in the package it is found."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith("pp_bvd."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def several_names(var_name: object) -> list[str | None]:
    """The outcomes that a call names. None stands for the only one."""
    names = list(dict.fromkeys(var_name)) if isinstance(var_name, list | tuple) else [var_name]
    if not names:
        raise ValueError("`var_name` is empty. Name at least one outcome.")
    return [one_name(each) for each in names]


def repeatable(random_seed: int | np.random.Generator | None) -> int | np.random.Generator:
    """An analysis of one trace gives the same numbers each time, also without a seed."""
    return 0 if random_seed is None else random_seed
