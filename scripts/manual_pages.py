"""MkDocs hooks for `make docs`: the pages that are made from the code, the README and the changelog."""

import html
import inspect
import io
import re
import zipfile
from pathlib import Path

import typer
from latex2mathml.converter import convert
from mkdocs.structure.files import File

import photopeak
from photopeak.cli.commands import COMMANDS, add_commands

ROOT = Path(__file__).parents[1]
OUTSIDE_LINK = r"\]\(\.\./([^)]*)\)"
STYLE = """
.rst-content table.docutils td { white-space: normal; }
.wy-nav-content { max-width: 60rem; }
math[display="block"] { margin: 0 0 24px; padding: 4px 0; overflow-x: auto; }
math { font-size: 1.1em; }
"""


def on_files(files, config):
    pages = {
        "index.md": (ROOT / "README.md").read_text().replace("](CHANGELOG.md", "](changelog.md"),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text(),
        "options.md": options_page(),
        "api.md": api_page(),
    }
    contents = {name: text.replace("](docs/", "](") for name, text in pages.items()} | {"manual.css": STYLE}
    for page in ROOT.glob("docs/*.md"):
        contents |= {download_name(path): download(ROOT / path) for path in re.findall(OUTSIDE_LINK, page.read_text())}
    for name, content in contents.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, page, **_):
    """Links to the repository's other files lead to copies, so that the site needs no clone beside it."""
    markdown = re.sub(OUTSIDE_LINK, lambda link: f"]({download_name(link[1])})", markdown)
    return with_mathml(markdown) if "\n$$\n" in markdown else markdown


def download_name(path):
    return f"files/{path}.zip" if (ROOT / path).is_dir() else f"files/{path}" + ".txt" * path.endswith(".md")


def download(path):
    if path.is_file():
        return path.read_bytes()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(filter(Path.is_file, path.iterdir())):
            archive.write(file, file.relative_to(path.parent))
    return packed.getvalue()


def with_mathml(markdown):
    """Equations are LaTeX between dollar signs. Browsers draw MathML themselves, with no script from elsewhere."""
    markdown = re.sub(r"\$\$(.+?)\$\$", lambda math: convert(math[1], display="block"), markdown, flags=re.DOTALL)
    # Without the span, Markdown takes an equation that starts a line for a block.
    markdown = re.sub(r"\$(.+?)\$", lambda math: f"<span>{convert(math[1])}</span>", markdown)
    return re.sub(r"<mi>(ln|sin|cos)</mi>", r'<mo form="prefix" lspace="0.1em" rspace="0.15em">\1</mo>', markdown)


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
    lines = ["# Python reference", "", "Units are mm, keV, ns and degrees, unless a name ends in another."]
    for name in [*COMMANDS, *(name for name in dir(photopeak) if name not in COMMANDS)]:
        thing = getattr(photopeak, name)
        lines += ["", f"## {name}", "", *described(f"photopeak.{name}", thing), *contents_of(thing)]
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


def contents_of(thing):
    """A table's columns with their units, or the fields that a class explains in comments."""
    if hasattr(thing, "COLUMNS"):
        rows = [f"| `{name}` | {column.units} | {column.meaning} |" for name, column in thing.COLUMNS.items()]
        return ["", "| Column | Unit | Holds |", "|---|---|---|", *rows]
    fields = re.findall(r"^    (\w+): .*  # (.*)", inspect.getsource(thing), re.MULTILINE)
    return ["", *(f"- `{name}`: {comment}" for name, comment in fields if inspect.isclass(thing))]
