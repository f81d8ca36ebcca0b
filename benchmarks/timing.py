"""Wall-clock time and peak memory, of a whole command or of a Python call."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

PHOTOPEAK = Path(sys.executable).with_name("photopeak")
# A child starts with its parent's peak memory, so a small process stands between.
_BETWEEN = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Timed(NamedTuple):
    seconds: float
    gb: float
    result: dict

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gb:.2f} GB"


def command(*words, **environment):
    words = list(map(str, [sys.executable, "-S", "-c", _BETWEEN, PHOTOPEAK, *words, "--json"]))
    seconds, done = call(subprocess.run, words, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    printed, _, peak = done.stdout.rstrip().rpartition("\n")
    return Timed(seconds, int(peak) * 1024 / 1e9, json.loads(printed))


def call(function, *arguments, **options):
    """The seconds, and the result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result
