"""Results on standard output, for people or as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from photopeak._core.plain import plain

_LONGEST_LIST = 12


def print_figures(result: Mapping[str, Any], output: Path | None, as_json: bool) -> None:
    data = plain(result)
    if as_json:
        print(json.dumps(data))
    else:  # the warnings have been printed as they came
        print("\n".join(_lines({key: value for key, value in data.items() if key != "warnings"}, "")))


def print_made(made: Any, output: Path | None, as_json: bool) -> None:
    from photopeak.report.summary import describe_info

    result = {"output": output} | describe_info(made.info)
    print_figures(result | {"provenance": made.info["provenance"]} if as_json else result, output, as_json)


def print_histograms(made: Any, output: Path | None, as_json: bool) -> None:
    from photopeak.report.summary import describe_info

    if isinstance(made, dict):  # by isotope
        print_figures({name: describe_info(record.info) for name, record in made.items()}, output, as_json)
    else:
        print_made(made, output, as_json)


def print_run(results: dict[str, Any], output: Path | None, as_json: bool) -> None:
    print_figures(results if as_json else results["headline"] | {"report": results["report"]}, output, as_json)


def print_sweep(results: dict[str, Any], output: Path | None, as_json: bool) -> None:
    print_figures(results if as_json else {key: results[key] for key in ("best", "table", "report")}, output, as_json)


def print_description(text: str, output: Path | None, as_json: bool) -> None:
    if output is None and not as_json:
        print(text, end="")
    else:
        print_figures({"output": output} if output else {"description": text}, output, as_json)


def print_shown(shown: Any, output: Path | None, as_json: bool) -> None:
    summary = shown.summary | {"picture": shown.picture}
    if not as_json and isinstance(made_by := summary.get("provenance"), dict):
        summary["provenance"] = f"photopeak {made_by.get('command')}; --json prints its settings and inputs"
    if not as_json and "warnings" in summary:  # of the command that made the file
        summary["warned"] = summary["warnings"]
    print_figures(summary, output, as_json)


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
