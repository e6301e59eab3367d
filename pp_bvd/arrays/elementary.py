"""Exponentials and logarithms: NumPy's, or compiled ones in a job that repays loading Numba."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from pp_bvd.arrays import Array

_FEW = 256
_compiling = ContextVar("compiling", default=False)


@contextmanager
def compiled(wanted: bool) -> Iterator[None]:
    """The job decides, and not what happens to be loaded, so that a run repeats to the last bit."""
    before = _compiling.set(wanted or _compiling.get())
    try:
        yield
    finally:
        _compiling.reset(before)


@dataclass(frozen=True)
class Elementary:
    """Called as its ufunc is. ``out``, if given, is ``x`` itself, and has no gaps in memory."""

    ufunc: np.ufunc

    def is_compiled(self, x: Array) -> bool:
        return _compiling.get() and np.size(x) > _FEW and x.dtype == float

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        if not self.is_compiled(x):
            return self.ufunc(x, out)
        from pp_bvd.arrays import simd

        result = x.copy("K") if out is None else out
        getattr(simd, self.ufunc.__name__)(result.ravel("K"))
        return result


exp, expm1, log, log1p = map(Elementary, (np.exp, np.expm1, np.log, np.log1p))
