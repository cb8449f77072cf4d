"""Loads a build's own libraries. Its RUNPATH may lead to the build that it was copied from."""

import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path

from suite.adapters.ggml.options import libraries
from suite.errors import InputError
from suite.libraries import loaded_file, loaded_libraries, needed_names


def load_own(folder: Path, name: str) -> ctypes.CDLL:
    return _load(libraries(folder, name)[0], folder, ())


def loading_errors(folder: Path, backend: str) -> Iterator[str]:
    """Why a back end's libraries do not load. ggml itself skips them without a word."""
    for library in libraries(folder, f"ggml-{backend}"):
        try:
            _load(library, folder, ())
        except InputError as error:
            yield str(error)


def ggml_libraries() -> set[Path]:
    """The libraries of ggml that this process has loaded."""
    return {file for file in loaded_libraries() if file.name.startswith(("libggml", "ggml"))}


def _load(library: Path, folder: Path, dependents: tuple[Path, ...]) -> ctypes.CDLL:
    """Loads its dependencies from `folder` first, so that the system finds no others instead."""
    for name in needed_names(library):
        own, loaded = _own_file(folder, Path(name).name), loaded_file(name)
        if own and not loaded and own not in (*dependents, library):
            _load(own, folder, (*dependents, library))
            loaded = loaded_file(name)
        if name.startswith("libggml") and not (own and loaded in (own, None)):
            found = f"{loaded} is loaded in its place" if loaded else f"it is not in {folder}"
            raise InputError(f"cannot load {library}: it needs {name}, and {found}")
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(library))
    # Outside Linux, a build that was moved no longer finds the back ends that it is linked with.
    for backend in libraries(folder, "ggml-*"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(backend))
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise InputError(f"cannot load {library}: {error}") from None


def _own_file(folder: Path, name: str) -> Path | None:
    """ggml's own build tree keeps each back end in a subfolder."""
    files = (folder / name, *sorted(folder.glob(f"ggml*/**/{name}")))
    return next((file.resolve() for file in files if file.is_file()), None)
