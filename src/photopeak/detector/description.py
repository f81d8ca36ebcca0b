"""Read a description from TOML, apply `--set`, and word whatever is wrong with it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from photopeak._core.errors import InputError, suggest
from photopeak._core.files import input_file
from photopeak.detector import schema

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
MOST_BYTES = 1_000_000


def read_toml(name: str | Path) -> dict[str, Any]:
    """The tables of a preset or of a file."""
    path = PRESETS.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"{name} is neither a file nor a preset. {suggest(str(name), PRESETS)}")
    if str(name) not in PRESETS:
        input_file(path)
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{name} is over 1 MB, so it is no description. Give a preset or a TOML file.")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Give a TOML file, saved as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{name} is not valid TOML: {error}. Mend that line; text needs quotes, and decimals a point."
        ) from None


def stored_description(stored: Any, origin: str) -> dict[str, Any]:
    """The tables that a file holds. They may lead to no other file, so sources that name one are left out."""
    if isinstance(stored, str) and stored in PRESETS:
        return {"name": stored} | read_toml(stored)
    if not isinstance(stored, dict):
        raise InputError(f"{origin}: its detector must be a whole description, not a file's name. Write it again.")
    if not isinstance(sources := stored.get("sources"), dict):
        return stored
    kept = {name: table for name, table in sources.items() if isinstance(table, dict) and "activity_file" not in table}
    return stored | {"sources": kept}


def apply_settings(tables: dict[str, Any], settings: Mapping[str, Any]) -> None:
    """Set each dotted key, such as `sensor.pde` or `modules.1.shift_mm`, in place."""
    for key, value in settings.items():
        *parents, leaf = key.split(".")
        node: Any = tables
        try:
            for part in parents:
                node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
            node[int(leaf) if isinstance(node, list) else leaf] = value
        except (AttributeError, IndexError, TypeError, ValueError):
            raise InputError(f"--set {key}: the description has no such place. Check the key.") from None


def validate(tables: dict[str, Any]) -> schema.Description:
    try:
        return schema.Description.model_validate(tables)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the misspelling is the better message.
        errors = sorted(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        message = _explain(errors[0], tables)
        raise InputError(message if message.endswith("?") else f"{message.rstrip('.')}.") from None


def _explain(error: Mapping[str, Any], tables: dict[str, Any]) -> str:
    *parents, leaf = _user_path(error["loc"], tables) or [""]
    key = ".".join([*parents, leaf])
    match error["type"]:
        case "extra_forbidden":
            return f"{key} is not a known key. Use one of: {', '.join(_sibling_keys(error['loc']))}"
        case "missing":
            return f"{key} is missing. Add it"
        case "union_tag_not_found":
            return f"{key} has no {error['ctx']['discriminator']}. Add it, or check the table's name"
        case "union_tag_invalid":
            context = error["ctx"]
            return f"{key}: '{context['tag']}' is not known. Choose from: {context['expected_tags']}"
        case "value_error":
            return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    return f"{key} is {repr(error['input'])[:60]}. {error['msg'].replace('Input', 'It').replace('Tuple', 'It')}"


def _user_path(location: tuple[str | int, ...], tables: Any) -> list[str]:
    """Pydantic's location, without the `shape` or `kind` that it inserts for a union."""
    path = []
    for part in location:
        if isinstance(tables, dict):
            if part not in tables and part in (tables.get("shape"), tables.get("kind")):
                continue
            tables = tables.get(part)
        elif isinstance(tables, list) and isinstance(part, int) and part < len(tables):
            tables = tables[part]
        elif not isinstance(tables, list):
            continue  # one value stands for all wavelengths
        path.append(str(part))
    return path


def _sibling_keys(location: tuple[str | int, ...]) -> list[str]:
    """The keys allowed in the table that holds `location`."""
    whole = schema.Description.model_json_schema()
    node = whole
    for part in location[:-1]:
        if "discriminator" in node:
            node = {"$ref": node["discriminator"]["mapping"][part]}
        else:
            node = node.get("properties", {}).get(part) or node.get("additionalProperties") or node["items"]
        node = node.get("anyOf", [node])[0]  # an optional table
        if "$ref" in node:
            node = whole["$defs"][node["$ref"].rpartition("/")[2]]
    return list(node["properties"])
