"""Settings under which NumPy runs blocks fastest."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController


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


class _BlasLimit:
    """The limit belongs to the process. So the first caller sets it, and the last one lifts it."""

    def __init__(self) -> None:
        self._turn, self._callers, self._set = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._turn:
            if not self._callers:
                self._set.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._callers += 1
        try:
            yield
        finally:
            with self._turn:
                self._callers -= 1
                if not self._callers:
                    self._set.close()


_libraries = cache(ThreadpoolController)
one_blas_thread = _BlasLimit()
