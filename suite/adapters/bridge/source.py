"""`clquant bridge`: the header, the stand-in for libOpenCL, and one bridge's own source."""

import shutil
from pathlib import Path

from suite.agent.source import SOURCE_FOLDER as AGENT_FOLDER
from suite.errors import InputError
from suite.host import require_empty_folder
from suite.reference.gguf.operands import FORMATS

SOURCE_FOLDER = Path(__file__).parent / "c"
NAMES = "example", "ggml", "acl"


def write_source(name: str, out: Path) -> None:
    if name not in NAMES:
        raise InputError(f"there is no bridge {name!r}: the bridges are {', '.join(NAMES)}")
    require_empty_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    shared = AGENT_FOLDER / "clquant_bridge.h", SOURCE_FOLDER / "clquant_opencl.c"
    for file in (*shared, *(SOURCE_FOLDER / name).iterdir()):
        shutil.copyfile(file, out / file.name)
    if name == "ggml":
        rows = [f'{{"{format.name}", {format.ggml_type}}},\n' for format in FORMATS.values()]
        (out / "formats.h").write_text(
            "".join(["/* Each format's ggml_type. */\n", *rows]), "utf-8"
        )
