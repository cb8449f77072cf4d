"""The options of `--impl ggml`, checked without loading anything."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.adapters.rules import declared
from suite.errors import InputError
from suite.reference.matmul.operands import ARITHMETICS

_ARITHMETIC = f"({'|'.join(ARITHMETICS)})"
# By key: what a value must match, and how the usage line shows it.
KEYS = {
    "lib": (r".+", "DIR"),
    "backend": (r"[\w.-]+", "NAME"),
    "arithmetic": (rf"{_ARITHMETIC}(\s*\+\s*{_ARITHMETIC})*", f"{'|'.join(ARITHMETICS)}[+...]"),
    "threads": (r"[1-9]\d{0,2}", "N"),
    "repack": ("yes|no", "yes|no"),
}
_MOST_THREADS = 512
# Where a build folder or an installation keeps the libraries.
_SUBFOLDERS = ("", "bin", "lib", "lib64", "src", "bin/Release")


@dataclass(frozen=True)
class GgmlOptions:
    folder: Path  # the one that holds the libraries
    backend: str = "cpu"
    arithmetics: tuple[str, ...] = ()  # empty for the back end's usual one
    threads: int = 0  # 0 for all cores
    repack: bool = True


def parse(text: str) -> tuple[tuple[str, ...], str, Path]:
    """The options with lib= first, their part of the label, and the folder of the libraries."""
    words = []
    for part in re.split(r",(?=\s*\w+\s*=)", text):  # a folder's name may hold commas
        if part.strip():
            key, _, value = part.partition("=")
            key, value = key.strip().lower(), value.strip(" ,")
            words.append(f"{key}={value if key == 'lib' else value.lower()}")
    folder = options_of(words).folder
    others = [word for word in words if not word.startswith("lib=")]
    shown = ",".join(word.removeprefix("backend=").replace("=", "-") for word in others)
    return (f"lib={folder}", *others), shown, folder


def options_of(words: Sequence[str]) -> GgmlOptions:
    given = dict(word.split("=", 1) for word in words)
    wrong = [
        f"; not {key}={value}"
        for key, value in given.items()
        if key not in KEYS or not re.fullmatch(KEYS[key][0], value, re.ASCII)
    ]
    if "lib" not in given or len(given) < len(words) or wrong:
        first, *others = (f"{key}={shown}" for key, (_, shown) in KEYS.items())
        usage = f"the options of ggml are {first}, and at will {', '.join(others)}"
        raise InputError("".join([usage, *wrong[:1]]))
    if (threads := int(given.get("threads", 0))) > _MOST_THREADS:
        raise InputError(f"ggml takes at most {_MOST_THREADS} threads")
    return GgmlOptions(
        _library_folder(Path(given["lib"]).expanduser()),
        given.get("backend", "cpu"),
        declared(re.findall(r"\w+", given.get("arithmetic", "")), "matmul_gguf"),
        threads,
        given.get("repack") != "no",
    )


def libraries(folder: Path, name: str) -> list[Path]:
    """The files of one shared library, on any system. `name` may hold a wildcard."""
    patterns = (f"lib{name}.so*", f"lib{name}.dylib", f"{name}.dll", f"lib{name}.dll")
    # The shortest name first: a folder that was built in many times keeps old versions too.
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))


def _library_folder(given: Path) -> Path:
    if not given.is_dir():
        raise InputError(f"{given} is no folder: lib= names the one that holds libggml")
    for folder in (given / name for name in _SUBFOLDERS):
        if libraries(folder, "ggml") and libraries(folder, "ggml-base"):
            return folder.resolve()
    raise InputError(
        f"{given} holds no shared libggml and libggml-base: build with -DBUILD_SHARED_LIBS=ON"
    )
