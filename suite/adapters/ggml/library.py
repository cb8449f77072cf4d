"""Loads a build of ggml, and declares the functions that the suite calls."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from suite.adapters.ggml_options import libraries
from suite.errors import InputError, UnsupportedError
from suite.libraries import loaded_file, needed_names
from suite.processes.child import note_in_case_of_death


class InitParameters(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p  # ggml's structures stay opaque, since they change between versions
_Logger = ctypes.CFUNCTYPE(None, c_int, c_char_p, _P)
_Aborting = ctypes.CFUNCTYPE(None, c_char_p)
_WARNING_LEVEL, _ERROR_LEVEL = 3, 4
_MOST_COMPLAINTS, _MOST_LOG_LINES = 8, 6
# Without the prefix ggml_: the result's type, then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "init": (_P, InitParameters),
    "free": (None, _P),
    "log_set": (None, _Logger, _P),
    "set_abort_callback": (_P, _Aborting),
    "new_tensor_2d": (_P, _P, c_int, c_int64, c_int64),
    "new_graph": (_P, _P),
    "build_forward_expand": (None, _P, _P),
    "mul_mat": (_P, _P, _P, _P),
    "get_rows": (_P, _P, _P, _P),
    "set_rows": (_P, _P, _P, _P, _P),
    "threadpool_params_init": (None, _P, c_int),
    "backend_load_all_from_path": (None, c_char_p),
    "backend_reg_by_name": (_P, c_char_p),
    "backend_dev_count": (c_size_t,),
    "backend_dev_get": (_P, c_size_t),
    "backend_dev_name": (c_char_p, _P),
    "backend_dev_description": (c_char_p, _P),
    "backend_dev_backend_reg": (_P, _P),
    "backend_dev_init": (_P, _P, c_char_p),
    "backend_dev_buffer_type": (_P, _P),
    "backend_dev_supports_op": (c_bool, _P, _P),
    "backend_reg_name": (c_char_p, _P),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_buft_name": (c_char_p, _P),
    "backend_buft_get_max_size": (c_size_t, _P),
    "backend_buft_alloc_buffer": (_P, _P, c_size_t),
    "backend_alloc_ctx_tensors_from_buft": (_P, _P, _P),
    "backend_buffer_set_usage": (None, _P, c_int),
    "backend_buffer_free": (None, _P),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "backend_tensor_get": (None, _P, _P, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, _P, _P),
}


class GgmlLibrary:
    """`library.mul_mat` is ggml_mul_mat."""

    def __init__(self, folder: Path) -> None:
        os.environ["GGML_NO_BACKTRACE"] = "1"  # an uncaught exception would start a debugger
        files = [libraries(folder, name)[0] for name in ("ggml-base", "ggml")]
        self._parts = [_load(file, folder) for file in files]
        self.complaints: list[str] = []  # its warnings and errors, in order
        self.last_error = ""
        self._logger = _Logger(self._note)
        self.log_set(self._logger, None)
        self._aborting = _Aborting(lambda text: self._note(_ERROR_LEVEL, text, None))
        with contextlib.suppress(UnsupportedError):
            self.set_abort_callback(self._aborting)
        # Back ends that are loaded at run time lie beside the libraries, or are installed in bin.
        for place in (folder, folder.parent / "bin"):
            if not self.backend_dev_count():
                self.backend_load_all_from_path(os.fsencode(place))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        result, *arguments = _SIGNATURES[name]
        for part in self._parts:
            if hasattr(part, f"ggml_{name}"):
                function = ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", part))
                setattr(self, name, function)
                return function
        raise UnsupportedError(f"this ggml is too old: it has no ggml_{name}")

    def _note(self, level: int, text: bytes, _: object) -> None:
        if level not in (_WARNING_LEVEL, _ERROR_LEVEL):
            return
        head, *log = text.decode(errors="replace").strip().splitlines() or [""]
        self.complaints = [*self.complaints[-_MOST_COMPLAINTS:], head]
        if level == _ERROR_LEVEL:
            # A compiler's log may follow ggml's own first line. Only its errors are kept.
            errors = [line for line in log if "error" in line.lower()]
            self.last_error = "\n".join([head, *(errors or log)[:_MOST_LOG_LINES]])
            note_in_case_of_death(self.last_error)  # after most errors, ggml exits


def loading_errors(folder: Path, backend: str) -> Iterator[str]:
    """Why a back end's libraries do not load. ggml itself skips them without a word."""
    for library in libraries(folder, f"ggml-{backend}"):
        try:
            _load(library, folder)
        except InputError as error:
            yield str(error)


def _load(library: Path, folder: Path, dependents: tuple[Path, ...] = ()) -> ctypes.CDLL:
    """Loads its dependencies from `folder` first, since its RUNPATH may lead to another build."""
    for name in needed_names(library):
        build_file = _file_in_build(folder, Path(name).name)
        if build_file and not loaded_file(name) and build_file not in (*dependents, library):
            _load(build_file, folder, (*dependents, library))
        other_file = None if loaded_file(name) == build_file else loaded_file(name)
        if name.startswith("libggml") and (other_file or not build_file):
            why = f"{other_file} is loaded in its place" if other_file else f"it is not in {folder}"
            raise InputError(f"cannot load {library}: it needs {name}, and {why}")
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


def _file_in_build(folder: Path, name: str) -> Path | None:
    """ggml's own build tree keeps each back end in a subfolder."""
    files = (folder / name, *sorted(folder.glob(f"ggml*/**/{name}")))
    return next((file.resolve() for file in files if file.is_file()), None)
