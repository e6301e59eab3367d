"""Checks of arguments that several stages share."""

from collections.abc import Collection
from typing import Any


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    """The option that ``value`` names, whatever its letter case."""
    key = str(value).lower().replace("-", "_")
    if key not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return key
