"""Where the manual and the examples are, and `clquant examples`."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from suite.adapters.spec import STOCK_FOLDER, SUITE_FOLDER
from suite.cli.common import refusing_bad_input, say
from suite.errors import InputError

# A wheel has them beside the package, laid out as in a clone.
_IN_A_WHEEL = SUITE_FOLDER.with_name("clquant_manual")
MANUAL_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else SUITE_FOLDER.parent


def examples(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write the manual's examples, and a kernel with its manifest for most layers."""
    out = out.expanduser()
    with refusing_bad_input():
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} is not empty: choose another --out")
        for source, target in (MANUAL_FOLDER / "examples", out), (STOCK_FOLDER, out / "stock"):
            target.mkdir(parents=True, exist_ok=True)
            # Without their permissions: an installation may be read-only.
            for file in filter(Path.is_file, source.iterdir()):
                shutil.copyfile(file, target / file.name)
    say(
        f"Wrote the examples to {out}. This one has a fault to find:\n"
        f"  clquant run --impl {shlex.quote(str(out / 'quantize.toml'))} --only validation"
    )
