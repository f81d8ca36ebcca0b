"""The one thread pool. Kernels are serial and release the GIL; this runs several at once."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from photopeak._core.errors import check_count

Job = TypeVar("Job")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """`threads`, or else the cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    check_count("threads", threads, most=1024)
    return threads


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int | None
) -> Generator[Result, None, None]:
    """Like `map`, on threads. It looks only a little ahead, so `jobs` may be endless."""
    workers = thread_count(threads)
    if workers == 1:
        yield from map(function, jobs)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(copy_context().run, function, job))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_each_thread(function: Callable[[int], Result], workers: int) -> list[Result]:
    """`function` of 0, 1 and so on up to `workers`, all at once."""
    return list(ordered_map(function, range(workers), workers))


def share_of(count: int, worker: int, workers: int) -> slice:
    """One worker's even share of so many things."""
    return slice(count * worker // workers, count * (worker + 1) // workers)
