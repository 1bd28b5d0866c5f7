"""Shares the cores between DuckDB's threads, a kernel's own, and BLAS."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesql.udfs.core import cancellation

_lock = threading.Lock()
_blas_limit = ExitStack()
_active_call_count = 0
_this_thread = threading.local()


def map_in_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> list[Result]:
    """Return function(task) for each task, in order, on at most `threads` threads, with BLAS on one.

    DuckDB hands one huge group, or a few thousand small ones, to a single call, so that call takes the threads that
    other calls are not using. A map inside a parallel task runs in that task's thread.
    """

    def run_task(task: Task) -> Result:
        cancellation.check()
        return function(task)

    def run_task_in_pool(task: Task) -> Result:
        _this_thread.is_in_pool = True
        with np.errstate(all="ignore"):
            return run_task(task)

    if getattr(_this_thread, "is_in_pool", False):
        return [run_task(task) for task in tasks]
    with _limit_blas_threads() as call_count:
        worker_count = min(len(tasks), -(-threads // call_count))
        if worker_count < 2:
            return [run_task(task) for task in tasks]
        with ThreadPoolExecutor(worker_count) as pool:
            return list(pool.map(run_task_in_pool, tasks))


@contextmanager
def _limit_blas_threads() -> Iterator[int]:
    """Yield the number of threads in such a block. The last to leave restores the user's setting."""
    global _active_call_count
    is_outermost = not getattr(_this_thread, "is_inside", False)
    with _lock:
        if _active_call_count == 0:
            _blas_limit.enter_context(_find_thread_pools().limit(limits=1, user_api="blas"))
        _active_call_count += is_outermost
        call_count = _active_call_count
    _this_thread.is_inside = True
    try:
        yield call_count
    finally:
        _this_thread.is_inside = not is_outermost
        with _lock:
            _active_call_count -= is_outermost
            if _active_call_count == 0:
                _blas_limit.close()


@cache
def _find_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
