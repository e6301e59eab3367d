"""Run tasks on threads, or on the user's executor."""

import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import cloudpickle

from pp_bvd.workers.arithmetic import keep_heap, one_blas_thread

# Beyond this, threads that run NumPy mostly wait for the interpreter lock.
_THREADS = min(os.process_cpu_count() or 1, 4)
_thread = threading.local()


@dataclass(frozen=True)
class Workers:
    """Who runs a call's tasks, and whether a long run shows a bar."""

    executor: Executor | None = None
    progressbar: bool = False


def run_tasks[T](
    job: Callable[..., T],
    tasks: Iterable[tuple[object, ...]],
    count: int,
    executor: Executor | None,
    keep: Callable[[int, T], None] = lambda position, result: None,
) -> Generator[T]:
    """Yield ``job(*task)`` in order. Only a few tasks wait at a time, which bounds memory.

    ``keep`` gets each result as soon as it exists, even if earlier ones are late or never come.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"`executor` must be a concurrent.futures.Executor, not {executor!r}.")
    keep_heap()
    if executor is None and count <= 1:
        for task in tasks:
            keep(0, result := job(*task))
            yield result
        return
    with ExitStack() as stack:
        ahead = 64
        if executor is None:
            stack.enter_context(one_blas_thread())
            over = threading.Event()
            pool = ThreadPoolExecutor(
                _THREADS, initializer=setattr, initargs=(_thread, "over", over)
            )
            executor, ahead = stack.enter_context(pool), 2 * _THREADS
            stack.callback(over.set)
        # Models hold closures, which the standard pickle refuses.
        local = isinstance(executor, ThreadPoolExecutor)
        call: tuple[Any, ...] = (job,) if local else (_run_pickled, cloudpickle.dumps(job))
        tasks = tasks if local else ((cloudpickle.dumps(task),) for task in tasks)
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
        except Exception as error:
            if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                raise
            raise RuntimeError(
                "A worker died, perhaps for lack of memory. Run again with a new executor. Refits "
                "that have a `store` resume where they were."
            ) from error
        finally:
            for future, _ in waiting:
                future.cancel()


def stop_if_abandoned() -> None:
    """Ctrl-C does not reach a worker thread, so each long loop asks whether its run has ended."""
    if hasattr(_thread, "over") and _thread.over.is_set():
        raise CancelledError


def _followed[T](future: Future[T], keep: Callable[[T], None]) -> tuple[Future[T], Future[T]]:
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


def _run_pickled(job: bytes, task: bytes) -> object:
    keep_heap()
    return _unpickled(job)(*pickle.loads(task))


# A worker keeps the job, and whatever it compiled, from one task to the next.
_unpickled = lru_cache(maxsize=2)(pickle.loads)
