"""The cache costs or saves time, and never changes a result."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import photopeak
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.errors import PhotopeakWarning

# How a kernel in photopeak.trial.user reaches `value` of photopeak.trial.deep.er.callee_N.
CALLEE = "photopeak.trial.deep.er.callee_{n}"
IMPORTS = [
    f"from {CALLEE} import value",
    f"from {CALLEE} import (\n    value,\n)",
    f"from {CALLEE} import *",
    "from photopeak.trial.deep.er import callee_{n}\nvalue = callee_{n}.value",
    "from photopeak.trial import deep\nvalue = deep.er.callee_{n}.value",
    f"import {CALLEE}\nvalue = {CALLEE}.value",
    f"import {CALLEE} as callee\nvalue = callee.value",
    "from ..deep.er.callee_{n} import value",
    "from ..deep import er\nvalue = er.callee_{n}.value",
    f"def late():\n    from {CALLEE} import value\n    return value\nvalue = late()",
    f"if True: from {CALLEE} import value",
    f"import importlib\nvalue = importlib.import_module('.'.join({CALLEE.split('.')})).value",
    "from photopeak.trial.between_{n} import value",
]
KERNEL = "\nfrom photopeak._core.jit import kernel\n@kernel\ndef call():\n    return value()\n"
FROM_DATA = """
from pathlib import Path
from photopeak._core.jit import inline
NUMBER = int(Path(__file__).with_name("number.txt").read_text())
@inline
def value():
    return NUMBER
"""
CALL_ALL = """
import importlib, json, sys
for n in range({count}):
    importlib.import_module(f"photopeak.trial.deep.er.callee_{{n}}")
kernels = [importlib.import_module(f"photopeak.trial.user.kernel_{{n}}").call for n in range({count} + 1)]
print(json.dumps([[kernel() for kernel in kernels], [bool(kernel.stats.cache_hits) for kernel in kernels]]))
"""


class Copy:
    """Of the package, with a kernel for each form of import and one that reads a data file."""

    def __init__(self, folder):
        self.folder, self.trial, self.cache = folder, folder / "photopeak" / "trial", folder / "cache"
        shutil.copytree(Path(photopeak.__file__).parent, folder / "photopeak", ignore=shutil.ignore_patterns("*.pyc"))
        for package in ("", "user", "deep", "deep/er"):
            (self.trial / package).mkdir()
            (self.trial / package / "__init__.py").touch()
        for n, statement in enumerate([*IMPORTS, FROM_DATA]):
            (self.trial / "user" / f"kernel_{n}.py").write_text(statement.format(n=n) + KERNEL)
            (self.trial / f"between_{n}.py").write_text(IMPORTS[0].format(n=n))
        self.kernels = len(IMPORTS) + 1
        self.set_callees(1)

    def set_callees(self, number):
        callee = f"from photopeak._core.jit import inline\n@inline\ndef value():\n    return {number}\n"
        for n in range(len(IMPORTS)):
            (self.trial / "deep" / "er" / f"callee_{n}.py").write_text(callee)
        (self.trial / "user" / "number.txt").write_text(str(number))

    def call(self):
        """What each kernel returns, and whether it came from the cache."""
        settings = {"PYTHONPATH": str(self.folder), "PHOTOPEAK_CACHE": str(self.cache)}
        command = [sys.executable, "-B", "-c", CALL_ALL.format(count=len(IMPORTS))]
        return json.loads(subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


def test_a_kernel_is_compiled_again_once_its_callee_is_edited(copy):
    assert copy.call() == [[1] * copy.kernels, [False] * copy.kernels]
    assert copy.call() == [[1] * copy.kernels, [True] * copy.kernels]
    copy.set_callees(2)
    assert copy.call() == [[2] * copy.kernels, [False] * copy.kernels]

    (copy.trial / "unrelated.py").write_text("x = 1")
    assert copy.call()[1][0]


def test_damaged_kernels_are_compiled_again(copy):
    copy.call()
    entries = sorted(path for path in copy.cache.rglob("*") if path.is_file())
    for path, damage in zip(entries, list(DAMAGE.values()) * len(entries), strict=False):
        path.write_bytes(damage(path.read_bytes()))
    assert copy.call() == [[1] * copy.kernels, [False] * copy.kernels]
    assert all(copy.call()[1])


def test_without_a_cache_no_old_kernel_runs(copy):
    copy.cache.write_text("a file, so that not even root can make the folder")
    assert copy.call()[0] == [1] * copy.kernels
    copy.set_callees(2)
    assert copy.call()[0] == [2] * copy.kernels


DAMAGE = {
    "zeroed": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "cut off": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "one bit": lambda content: content[:-20] + bytes([content[-20] ^ 1]) + content[-19:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("PHOTOPEAK_CACHE", str(tmp_path))
    name, table = table_name("trial", "photopeak._core.cache", "settings"), np.arange(600.0).reshape(20, 30)
    cached_table(name, table.copy)
    (tmp_path / name).write_bytes(DAMAGE[damage]((tmp_path / name).read_bytes()))
    assert np.array_equal(cached_table(name, table.copy), table)
    assert np.array_equal(cached_table(name, pytest.fail), table)


def test_one_table_does_not_pass_for_another(tmp_path, monkeypatch):
    monkeypatch.setenv("PHOTOPEAK_CACHE", str(tmp_path))
    first, second = (table_name("trial", "photopeak._core.cache", setting) for setting in "ab")
    cached_table(first, lambda: np.zeros(3))
    shutil.copy(tmp_path / first, tmp_path / second)
    assert cached_table(second, lambda: np.ones(3)).all()


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    expected = photopeak.simulate("block", events=50)["light"]
    (tmp_path / "file").touch()
    monkeypatch.setenv("PHOTOPEAK_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.warns(PhotopeakWarning, match="cannot be written"):
        assert np.array_equal(photopeak.simulate("block", events=50)["light"], expected)
