"""Where PyTorch runs. Importing this loads it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from photopeak._core.errors import InputError
from photopeak._core.parallel import thread_count
from photopeak._core.processor import has_bfloat16


@contextmanager
def torch_device(name: str, threads: int | None) -> Iterator[torch.device]:
    """The device of that name, with PyTorch on this many threads meanwhile."""
    use_gpu = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not use_gpu:
        raise InputError("device: PyTorch finds no CUDA GPU here. Use --device cpu.")
    before = torch.get_num_threads()
    torch.set_num_threads(thread_count(threads))
    try:
        yield torch.device("cuda" if use_gpu else "cpu")
    finally:
        torch.set_num_threads(before)


def has_half_precision(device: torch.device) -> bool:
    """Whether 16-bit matrix products are faster there."""
    return device.type == "cuda" or has_bfloat16()


def mixed_precision(device: torch.device, is_wanted: bool = True) -> torch.autocast:
    half = torch.float16 if device.type == "cuda" else torch.bfloat16
    return torch.autocast(device.type, half, enabled=is_wanted and has_half_precision(device))
