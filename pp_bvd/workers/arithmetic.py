"""Settings under which NumPy runs blocks fastest."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np


@cache
def keep_heap() -> None:
    """Once glibc has seen a large array freed, it stops returning temporaries to the system.

    That halves the time of a block, which is otherwise spent on page faults.
    """
    np.empty(30 * 2**20, np.uint8)


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Infinities are values here. And NumPy's default buffer would copy each broadcast operand."""
    with np.errstate(all="ignore"):
        np.setbufsize(256)
        yield
