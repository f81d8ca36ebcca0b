"""What this CPU can do, found without loading PyTorch."""

from functools import cache


@cache
def has_bfloat16() -> bool:
    """Whether it multiplies 16-bit matrices itself. Other CPUs emulate that, slowly."""
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get("avx512bf16"))
