"""MkDocs hooks for `make docs`: the pages that are made from the code, the README and the changelog."""

import html
import inspect
import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

import photopeak
from photopeak.cli.commands import COMMANDS, add_commands

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    pages = {
        "index.md": (ROOT / "README.md").read_text().replace("](CHANGELOG.md", "](changelog.md"),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text(),
        "options.md": options_page(),
        "api.md": api_page(),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """The site does not hold the repository's other files, so a link to one gives its path instead."""
    return re.sub(r"\[([^]]*)\]\(\.\./([^)]*)\)", r"\1 (`\2`)", markdown)


def options_page():
    app = typer.Typer()
    add_commands(app)
    lines = ["# Options", "", "In [Python](api.md), each option is a keyword with underscores."]
    for name, command in typer.main.get_command(app).commands.items():
        lines += ["", f"## {name}", "", command.help, "", "| Option | Meaning | Default |", "|---|---|---|"]
        for option in command.params:
            words = ", ".join(f"`{word}`" for word in (*option.opts, *option.secondary_opts))
            meaning, _, usual = option.help.partition("  [default: ")
            has_default = option.default is not None and option.default is not False
            default = usual.removesuffix("]") or (str(option.default) if has_default else "")
            lines.append(f"| {words} | {html.escape(meaning).replace('|', '&#124;')} | {html.escape(default)} |")
    return "\n".join(lines)


def api_page():
    lines = ["# Python reference"]
    for name in [*COMMANDS, *(name for name in dir(photopeak) if name not in COMMANDS)]:
        thing = getattr(photopeak, name)
        lines += ["", f"## {name}", "", *described(f"photopeak.{name}", thing)]
        for method_name, method in inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else ():
            if not method_name.startswith("_") and inspect.getdoc(method):
                lines += ["", *described(f"{name}.{method_name}", method)]
    return "\n".join(lines)


def described(name, thing):
    call = name
    if not (inspect.ismodule(thing) or (inspect.isclass(thing) and issubclass(thing, Exception))):
        parameters = inspect.signature(thing).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
        call += str(inspect.Signature(bare))
    summary, _, parameters = (inspect.getdoc(thing) or "").partition("\nParameters\n----------\n")
    listed = re.sub(r"^(\S.*)\n +", r"- `\1`: ", html.escape(parameters, quote=False), flags=re.MULTILINE)
    return [f"**`{call}`**", "", summary, "", listed]
