"""Results on standard output, for people or as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from photopeak._core.plain import plain

_LONGEST_LIST = 12


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    data = plain(result)
    print(json.dumps(data) if as_json else "\n".join(_lines(data, "")))


def print_made(made: Any, output: Path, as_json: bool) -> None:
    from photopeak.report.summary import describe_info

    print_result({"output": output} | describe_info(made.info), as_json)


def _lines(data: dict[str, Any], indent: str) -> Iterator[str]:
    width = max(map(len, data), default=0)
    for key, value in data.items():
        if isinstance(value, list) and any(_holds_tables(item) for item in value):
            value = {str(k + 1): item for k, item in enumerate(value)}
        if key == "budget":
            total = max(sum(value.values()), 1)
            value = {fate: f"{photons / total:7.2%}  {photons:,}" for fate, photons in value.items()}
        if isinstance(value, dict):
            yield indent + key
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{key:<{width}}  {_text(value)}"


def _holds_tables(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_tables, value)))


def _text(value: Any) -> str:
    if isinstance(value, list):
        if len(value) > _LONGEST_LIST and not isinstance(value[0], str):
            return f"{len(value):,} values; --json prints them"
        return ", ".join(f"({_text(item)})" if isinstance(item, list) else _text(item) for item in value) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else "unknown" if value is None else str(value)
