"""The options of `--impl bridge` and `--impl ggml`, checked without loading anything.

Each parser returns the KEY=VALUE options with `lib` first, their part of the label, and the place
of the user's code.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from suite.errors import InputError
from suite.reference.matmul.operands import ARITHMETICS

BRIDGE_KEYS = "lib", "arithmetic"  # the suite's own. Any other goes to the bridge
# By key: a pattern that the value must match, and the value's placeholder in the usage line.
GGML_KEYS = {
    "lib": (r".+", "DIR"),
    "backend": (r"[\w.-]+", "NAME"),
    "arithmetic": (r".+", f"{'|'.join(ARITHMETICS)}[+...]"),
    "threads": (r"[1-9]\d{0,2}", "N"),
    "repack": ("yes|no", "yes|no"),
}
_MOST_THREADS = 512
_SUBFOLDERS = ("", "bin", "lib", "lib64", "src")  # where ggml's libraries may lie


def parse_bridge(text: str) -> tuple[tuple[str, ...], str, Path]:
    options = _pairs(text, usage="a bridge needs lib=FILE, and takes further options as KEY=VALUE")
    stem = re.sub(r"[^\w.+-]", "_", Path(options["lib"]).stem, flags=re.ASCII)
    return _texts(options), ",".join(filter(None, [stem, _label(options)])), Path(options["lib"])


def parse_ggml(text: str) -> tuple[tuple[str, ...], str, Path]:
    required, *optional = (f"{key}={placeholder}" for key, (_, placeholder) in GGML_KEYS.items())
    usage = f"the options of ggml are {required}, and at will {', '.join(optional)}"
    options = _pairs(text, usage)
    folder = Path(options["lib"]).expanduser()
    options = {key: value.lower() for key, value in options.items()}
    for key, value in options.items():
        if key not in GGML_KEYS or not re.fullmatch(GGML_KEYS[key][0], value, re.ASCII):
            raise InputError(f"{usage}; not {key}={value}")
    if int(options.get("threads", 0)) > _MOST_THREADS:
        raise InputError(f"ggml takes at most {_MOST_THREADS} threads")
    folder = _library_folder(folder)
    return _texts(options | {"lib": str(folder)}), _label(options), folder


def arithmetics_in(text: str) -> tuple[str, ...]:
    """The names in a text such as "int8+float16"."""
    names = tuple(name.strip().lower() for name in text.split("+")) if text else ()
    for name in names:
        if name not in ARITHMETICS:
            raise InputError(f"{name!r} is no arithmetic: they are {', '.join(ARITHMETICS)}")
    return names


def ggml_libraries(folder: Path, name: str) -> list[Path]:
    """The files of one shared library. `name` may hold a wildcard."""
    # Sorting puts libggml.so before libggml.so.1.2, which may be left from an older build.
    paths = sorted([*folder.glob(f"lib{name}.so*"), *folder.glob(f"lib{name}.dylib")])
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))


def _pairs(text: str, usage: str) -> dict[str, str]:
    options = {"lib": ""}
    for part in re.split(r",(?=\s*\w+\s*=)", text):  # at commas before KEY=; a path may hold others
        key, equals, value = part.partition("=")
        key = key.strip().lower()
        if part.strip() and (not equals or options.get(key)):  # the second is a repeated key
            raise InputError(usage)
        if equals:
            options[key] = value.strip(" ,")
    if not options["lib"]:
        raise InputError(usage)
    arithmetics_in(options.get("arithmetic", ""))
    return options


def _texts(options: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{key}={value}" for key, value in options.items())


def _label(options: Mapping[str, str]) -> str:
    """backend=opencl,threads=4 is "opencl,threads-4". Run folders get shared, and hold no path."""
    words = []
    for key, value in options.items():
        value = value.replace(" ", "")
        is_plain = re.fullmatch(r"[\w.+-]{1,40}", value, re.ASCII)
        if key != "lib":
            words.append(f"{key}-{value}".removeprefix("backend-") if is_plain else key)
    return ",".join(words)


def _library_folder(lib_option: Path) -> Path:
    if not lib_option.is_dir():
        raise InputError(f"{lib_option} is no folder: lib= names the one that holds libggml")
    for folder in (lib_option / name for name in _SUBFOLDERS):
        if ggml_libraries(folder, "ggml") and ggml_libraries(folder, "ggml-base"):
            return folder.resolve()
    raise InputError(
        f"{lib_option} holds no shared libggml and libggml-base: build with -DBUILD_SHARED_LIBS=ON"
    )
