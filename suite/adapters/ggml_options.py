"""The options of `--impl ggml`, checked without loading anything."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.adapters.rules import declared
from suite.errors import InputError
from suite.reference.matmul.operands import ARITHMETICS

_ARITHMETIC = f"({'|'.join(ARITHMETICS)})"
# By key: a pattern that the value must match, and the value's placeholder in the usage line.
KEYS = {
    "lib": (r".+", "DIR"),
    "backend": (r"[\w.-]+", "NAME"),
    "arithmetic": (rf"{_ARITHMETIC}(\s*\+\s*{_ARITHMETIC})*", f"{'|'.join(ARITHMETICS)}[+...]"),
    "threads": (r"[1-9]\d{0,2}", "N"),
    "repack": ("yes|no", "yes|no"),
}
_MOST_THREADS = 512
_SUBFOLDERS = ("", "bin", "lib", "lib64", "src", "bin/Release")  # where libraries may lie


@dataclass(frozen=True)
class GgmlOptions:
    folder: Path  # the one that holds the libraries
    backend: str = "cpu"
    arithmetics: tuple[str, ...] = ()  # empty for the back end's usual one
    threads: int = 0  # 0 for all cores
    repack: bool = True


def parse(text: str) -> tuple[tuple[str, ...], str, Path]:
    """Returns the KEY=VALUE options, their part of the label, and the folder of the libraries."""
    options = []
    for part in re.split(r",(?=\s*\w+\s*=)", text):  # at commas before KEY=; a path may hold others
        if part.strip():
            key, _, value = part.partition("=")
            key, value = key.strip().lower(), value.strip(" ,")
            options.append(f"{key}={value if key == 'lib' else value.lower()}")
    folder = options_of(options).folder
    settings = [option for option in options if not option.startswith("lib=")]
    # For example, backend=opencl,threads=4 is labelled "opencl,threads-4".
    label = ",".join(option.removeprefix("backend=").replace("=", "-") for option in settings)
    return (f"lib={folder}", *settings), label, folder


def options_of(options: Sequence[str]) -> GgmlOptions:
    values = dict(option.split("=", 1) for option in options)
    patterns = {key: pattern for key, (pattern, _) in KEYS.items()}
    required, *optional = (f"{key}={placeholder}" for key, (_, placeholder) in KEYS.items())
    usage = f"the options of ggml are {required}, and at will {', '.join(optional)}"
    for key, value in values.items():
        if key not in patterns or not re.fullmatch(patterns[key], value, re.ASCII):
            raise InputError(f"{usage}; not {key}={value}")
    if "lib" not in values or len(values) < len(options):  # the second means a repeated key
        raise InputError(usage)
    if (threads := int(values.get("threads", 0))) > _MOST_THREADS:
        raise InputError(f"ggml takes at most {_MOST_THREADS} threads")
    return GgmlOptions(
        _library_folder(Path(values["lib"]).expanduser()),
        values.get("backend", "cpu"),
        declared(re.findall(r"\w+", values.get("arithmetic", "")), "matmul_gguf"),
        threads,
        values.get("repack") != "no",
    )


def libraries(folder: Path, name: str) -> list[Path]:
    """The files of one shared library, on any system. `name` may hold a wildcard."""
    patterns = (f"lib{name}.so*", f"lib{name}.dylib", f"{name}.dll", f"lib{name}.dll")
    # Sorting puts libggml.so before libggml.so.1.2, which may be left from an older build.
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))


def _library_folder(lib_option: Path) -> Path:
    if not lib_option.is_dir():
        raise InputError(f"{lib_option} is no folder: lib= names the one that holds libggml")
    for folder in (lib_option / name for name in _SUBFOLDERS):
        if libraries(folder, "ggml") and libraries(folder, "ggml-base"):
            return folder.resolve()
    raise InputError(
        f"{lib_option} holds no shared libggml and libggml-base: build with -DBUILD_SHARED_LIBS=ON"
    )
