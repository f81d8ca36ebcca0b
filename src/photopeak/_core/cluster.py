"""Spreading pure jobs over a Dask cluster, or else over this machine's threads.

Dask places the jobs, and repeats those of a worker that dies. We only connect: nothing here listens on a port.
"""

import itertools
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from photopeak._core.code_hash import package_hash
from photopeak._core.errors import InputError
from photopeak._core.parallel import Job, Result, ordered_map
from photopeak._core.progress import say

if TYPE_CHECKING:
    from distributed import Client

Scheduler: TypeAlias = "str | Client | None"

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 1.0  # workers come and go
_JOBS_PER_THREAD = 3  # in flight: one running, one waiting, and one finished ahead of its turn


def spread(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int | None, scheduler: Scheduler = None
) -> Generator[Result, None, None]:
    """Like `map`, on the workers of `scheduler`, or without one on `threads`. `jobs` may be endless.

    A job may run twice, and should use one core. `function` travels to each worker once, so bind to it whatever
    the jobs share. It must not count on this machine's files.
    """
    if scheduler is None:
        yield from ordered_map(function, jobs, threads)
        return
    with connected(scheduler) as client:
        assert client is not None
        yield from _on_workers(client, function, iter(jobs))


@contextmanager
def connected(scheduler: Scheduler) -> "Iterator[Client | None]":
    """A client for the address. Enter this before any long work, so that a wrong address is refused first."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("scheduler: Dask is not installed. Run: pip install 'photopeak[dask]'") from None
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise InputError(f"scheduler: the client is {scheduler.status}. Connect it again.")
        yield scheduler
        return
    advice = "Give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786"
    if not isinstance(scheduler, str) or not scheduler.strip():  # from which Dask would start a cluster
        raise InputError(f"scheduler is {scheduler!r}. {advice}, or in Python a distributed.Client.")

    class OwnClient(Client):
        def __del__(self) -> None:
            """It is closed below. Dask's finaliser hangs for 20 s on a client that never connected."""

    try:
        client = OwnClient(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError, TypeError):
        raise InputError(f"scheduler: no Dask scheduler answers at {scheduler}. {advice}.") from None
    with closing(client):
        yield client


def _on_workers(client: "Client", function: Callable[[Job], Result], jobs: Iterator[Job]) -> Iterator[Result]:
    from concurrent.futures import CancelledError

    import cloudpickle
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    def submit(*call: Any) -> Any:
        with warnings.catch_warnings():
            # Dask suggests scattering instead, but scattered data dies with its workers.
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(*call, pure=False)

    pending: deque[Any] = deque()
    try:
        if not client.nthreads():
            say("Waiting for the scheduler's first worker.")
        shared = submit(bytes, cloudpickle.dumps(function))
        client.replicate(shared)  # or the first jobs would all queue at the one worker that has it
        ahead, counted = 0, -_RECOUNT_SECONDS
        while True:
            if time.monotonic() - counted >= _RECOUNT_SECONDS:
                ahead, counted = _JOBS_PER_THREAD * max(sum(client.nthreads().values()), 1), time.monotonic()
            for job in itertools.islice(jobs, max(ahead - len(pending), 0)):
                pending.append(submit(_run, package_hash(), shared, cloudpickle.dumps(job)))
            if not pending:
                return
            yield pending.popleft().result()
    except KilledWorker:
        raise InputError("scheduler: one job killed several workers in a row. Give them more memory.") from None
    except (CancelledError, ClosedClientError, CommClosedError):
        raise InputError("scheduler: the connection was lost. Start the scheduler, and run this again.") from None
    finally:
        for future in pending:
            future.release()


def _run(senders_hash: str, function: bytes, job: bytes) -> Any:
    """On a worker. Both come as bytes, so that the scheduler need not load Numba or PyTorch to pass them on."""
    if senders_hash != package_hash():
        raise InputError(
            "scheduler: a worker runs another version of Photopeak, whose results could differ. "
            "Install this one there, and start the workers again."
        )
    return _unpacked(function)(pickle.loads(job))


_unpacked = lru_cache(maxsize=2)(pickle.loads)
