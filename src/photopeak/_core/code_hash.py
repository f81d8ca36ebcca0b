"""Digests of the code behind a cached result, so that an edit to any part of it makes the result again."""

import ast
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from photopeak._core.cache import read_entry, write_entry

_PACKAGE = Path(__file__).parents[1]
_IMPORTERS = {"import_module", "__import__"}


@cache
def code_hash(module: str) -> str:
    """Of one of our modules, and of every module and data file of ours that it can reach."""
    uses, reached, waiting = _uses(), set[str](), [_modules()[module]]
    while waiting:
        if (file := waiting.pop()) not in reached:
            reached.add(file)
            waiting += uses.get(file, [])
    return _digest({file: _files()[file] for file in sorted(reached)})


@cache
def package_hash() -> str:
    """Of all our modules and data files."""
    return _digest(_files())


def _digest(files: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in files.items():
        digest.update(f"{name} {len(content)}\n".encode())
        digest.update(content)
    return digest.hexdigest()[:16]


@cache
def _files() -> dict[str, bytes]:
    """By their paths within the package. Hidden ones are an editor's."""
    paths = (path for path in _PACKAGE.rglob("[!.]*.*") if path.suffix != ".pyc" and path.is_file())
    return dict(sorted((path.relative_to(_PACKAGE).as_posix(), path.read_bytes()) for path in paths))


@cache
def _modules() -> dict[str, str]:
    """Each module's file."""
    files = (file for file in _files() if file.endswith(".py"))
    return {f"photopeak/{file}".removesuffix(".py").removesuffix("/__init__").replace("/", "."): file for file in files}


@cache
def _uses() -> dict[str, list[str]]:
    """The files that each module's file names. Parsing them all would slow every start, so this is cached too."""
    name = f"imports/{package_hash()}.json"
    if (kept := read_entry(name)) is not None:
        return json.loads(bytes(kept))
    uses = {file: sorted(set(_files_named(module))) for module, file in _modules().items()}
    write_entry(name, json.dumps(uses).encode())
    return uses


def _files_named(module: str) -> Iterator[str]:
    """Wherever in the module an import stands, and whatever its form."""
    file = _modules()[module]
    package = module if file.endswith("__init__.py") else module.rpartition(".")[0]
    data_files = [(name, name.split("/")[-2:]) for name in _files() if not name.endswith(".py")]
    yield from (parent_file for parent, parent_file in _modules().items() if _lies_in(module, parent))
    for node in ast.walk(ast.parse(_files()[file])):
        if isinstance(node, ast.Import):
            for alias in node.names:  # `import a.b` binds `a`, through which any other module can be reached
                yield from _files_within(alias.name if alias.asname else alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                if name in _modules():
                    yield from _files_within(name)
                elif source in _modules():
                    yield _modules()[source]
        elif getattr(node, "id", None) in _IMPORTERS or getattr(node, "attr", None) in _IMPORTERS:
            yield from _files()  # which one is known only as it runs
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            last = node.value.rpartition("/")[2]
            yield from (name for name, folder_and_file in data_files if last in folder_and_file)


def _lies_in(module: str, parent: str) -> bool:
    """The top package is left out. It only hands out the commands, and would tie every module to every other."""
    return parent != "photopeak" and module.startswith(f"{parent}.")


def _files_within(name: str) -> list[str]:
    return [file for module, file in _modules().items() if module == name or module.startswith(f"{name}.")]
