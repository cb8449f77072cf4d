"""Compiles ggml's bridge against a user's build, so that it loads that build's libraries alone."""

import functools
import sys
from pathlib import Path

from suite.adapters.bridge.source import write_source
from suite.adapters.bridge_options import ggml_libraries
from suite.adapters.compiling import SHARED, compiled
from suite.errors import InputError
from suite.libraries import is_library, needed_names


def compiled_bridge(folder: Path) -> Path:
    """A copied build's RUNPATH leads to the original. The bridge's own path is searched first."""
    files = _linked_libraries(folder)
    linker_options = ["--no-as-needed", "--disable-new-dtags"] if sys.platform == "linux" else []
    for parent in dict.fromkeys(file.parent for file in files):
        linker_options += ["-rpath", str(parent)]
    options = [word for option in linker_options for word in ("-Xlinker", option)]
    options += [*map(str, files), "-ldl"]
    return compiled("ggml-bridge.so", functools.partial(write_source, "ggml"), [*SHARED, *options])


def _linked_libraries(folder: Path) -> list[Path]:
    files = [ggml_libraries(folder, name)[0] for name in ("ggml", "ggml-base")]
    for file in files:  # the list grows meanwhile
        if not is_library(file):
            raise InputError(f"cannot load {file}: it is no shared library")
        for name in (Path(needed).name for needed in needed_names(file)):
            if not name.startswith("libggml"):
                continue
            # ggml's own build tree keeps each back end in a subfolder.
            places = folder / name, *sorted(folder.glob(f"ggml*/**/{name}"))
            found = next((place.resolve() for place in places if place.is_file()), None)
            if found is None:
                raise InputError(f"cannot load {file}: it needs {name}, and it is not in {folder}")
            if found not in files:
                files.append(found)
    return files
