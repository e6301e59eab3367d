"""Run tasks on threads, or on the user's executor."""

import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

# Beyond this, threads that run NumPy mostly wait for the interpreter lock.
_THREADS = min(os.cpu_count() or 1, 4)
_QUIET_SECONDS = 1.0


def run_tasks(
    job: Callable[..., T],
    tasks: Iterable[tuple[Any, ...]],
    count: int,
    executor: Executor | None,
    keep: Callable[[int, T], None] = lambda position, result: None,
) -> Generator[T]:
    """Yield ``job(*task)`` in order. Only a few tasks wait at a time, which bounds memory.

    ``keep`` gets each result as soon as it exists, even if earlier ones are late or never come.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"`executor` must be a concurrent.futures.Executor, not {executor!r}.")
    _keep_heap()
    if executor is None and count <= 1:
        for task in tasks:
            keep(0, result := job(*task))
            yield result
        return
    with ExitStack() as stack:
        ahead = 64
        if executor is None:
            stack.enter_context(_libraries().limit(limits=1, user_api="blas"))
            executor, ahead = stack.enter_context(ThreadPoolExecutor(_THREADS)), 2 * _THREADS
        # Models hold closures, which the standard pickle refuses.
        local = isinstance(executor, ThreadPoolExecutor)
        call: Any = (job,) if local else (_run_pickled, cloudpickle.dumps(job))
        submitted = (
            _followed(executor.submit(*call, *task), partial(keep, position))
            for position, task in enumerate(tasks)
        )
        waiting: deque[tuple[Future[T], Future[T]]] = deque()
        try:
            waiting.extend(islice(submitted, ahead))
            while waiting:
                result = waiting[0][1].result()
                waiting.popleft()
                waiting.extend(islice(submitted, 1))
                yield result
        except BrokenExecutor as error:
            raise RuntimeError(
                "A worker died, perhaps for lack of memory. Run again with a new executor."
            ) from error
        finally:
            for future, _ in waiting:
                future.cancel()


def _followed(future: Future[T], keep: Callable[[T], None]) -> tuple[Future[T], Future[T]]:
    """The future, and another that ends once its result has been kept."""
    kept: Future[T] = Future()

    def finish(done: Future[T]) -> None:
        try:
            keep(result := done.result())
        except BaseException as error:
            kept.set_exception(error)
        else:
            kept.set_result(result)

    future.add_done_callback(finish)
    return future, kept


def _run_pickled(job: bytes, *task: Any) -> Any:
    _keep_heap()
    return _unpickled(job)(*task)


# A worker keeps the job, and whatever it compiled, from one task to the next.
_unpickled = lru_cache(maxsize=2)(pickle.loads)
_libraries = cache(ThreadpoolController)


@cache
def _keep_heap() -> None:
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


def progress(results: Iterable[T], count: int, description: str, enabled: bool) -> Generator[T]:
    """Pass results through, with a bar on standard error once the run proves long."""
    results, start = iter(results), time.monotonic()
    for done, result in enumerate(results, 1):
        yield result
        if enabled and done < count and time.monotonic() - start > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
                task = bar.add_task(description, total=count, completed=done)
                for later in results:
                    bar.advance(task)
                    yield later
