"""Run the tutorials as they are printed, and keep small copies of the pictures that they show.

    python scripts/tutorial_pictures.py [design gate ...] [--keep FOLDER]

A tutorial's `pictures/NAME-FILE.png` is the FILE.png that its commands make. All five take about ten minutes.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
TUTORIALS = {page.stem.removeprefix("tutorial-"): page for page in sorted(ROOT.glob("docs/tutorial-*.md"))}
WIDTH, COLOURS = 1100, 64


def follow(text, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "tests/data/gate", folder, dirs_exist_ok=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, file, block in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", text, re.DOTALL):
        if file:
            (folder / file).write_text(block)
        elif kind == "sh":
            subprocess.run(["sh", "-exc", block], cwd=folder, env=environment, check=True)


def keep_small(made, kept):
    picture = Image.open(made).convert("RGB")
    picture.thumbnail((WIDTH, picture.height), Image.Resampling.LANCZOS)
    kept.parent.mkdir(exist_ok=True)
    picture.quantize(COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(kept, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(TUTORIALS), help=", ".join(TUTORIALS))
    parser.add_argument(
        "--keep", type=Path, help="a folder for the commands' files; one that is there is not run again"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            text, folder = TUTORIALS[name].read_text(), (options.keep or Path(scratch)) / name
            if not folder.exists():
                follow(text, folder)
            for file in re.findall(rf"\]\(pictures/{name}-(\S+\.png)\)", text):
                keep_small(next(folder.rglob(file)), ROOT / "docs/pictures" / f"{name}-{file}")


if __name__ == "__main__":
    main()
