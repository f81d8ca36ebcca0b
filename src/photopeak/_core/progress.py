"""Progress of long steps, on standard error: a bar on a terminal, and lines in a log or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 2.0  # shorter steps print nothing
LOG_SECONDS = 15.0


def say(line: str) -> None:
    """Tell what is happening."""
    print(line, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with how much of `total` is done."""
    with ExitStack() as stack:
        show: Callable[[float], None] | None = None
        start = time.monotonic()

        def update(done: float) -> None:
            nonlocal show
            if show is None and time.monotonic() - start > QUIET_SECONDS:
                show = stack.enter_context(_bar(label)) if sys.stderr.isatty() else _log(label, start)
            if show is not None:
                show(min(done / total, 1.0))

        yield update


@contextmanager
def _bar(label: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)


def _log(label: str, start: float) -> Callable[[float], None]:
    due = 0.0

    def show(fraction: float) -> None:
        nonlocal due
        elapsed = time.monotonic() - start
        if elapsed >= due:
            due = elapsed + LOG_SECONDS
            say(f"{label}: {fraction:.0%} after {elapsed:.0f} s")

    return show
