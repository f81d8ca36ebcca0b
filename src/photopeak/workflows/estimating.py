"""Run a positioning model over batches of events, here or on a cluster, without holding them all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial

from photopeak._core.cluster import Scheduler, spread
from photopeak._core.parallel import ordered_map
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.positioning.estimator import Estimator

Step = Callable[[Estimator, Batch], Batch]


def over_batches(
    model: Estimator, device: str, threads: int | None, scheduler: Scheduler, step: Step, batches: Iterable[Batch]
) -> Iterator[Batch]:
    if scheduler is None:
        with model.running(device):
            yield from ordered_map(partial(_in_pieces, model, step), batches, threads)
    else:
        with closing(spread(partial(_on_worker, model, device, step), batches, 1, scheduler)) as results:
            yield from results


def _on_worker(model: Estimator, device: str, step: Step, batch: Batch) -> Batch:
    with model.running(device):
        return _in_pieces(model, step, batch)


def _in_pieces(model: Estimator, step: Step, batch: Batch) -> Batch:
    size = model.rows_at_once or rows_in(batch)
    return concatenate([step(model, take(batch, slice(k, k + size))) for k in range(0, rows_in(batch), size)])
