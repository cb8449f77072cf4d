"""The few functions of ggml that the suite calls. Its structures stay opaque, as they change."""

import contextlib
import ctypes
import os
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from suite.adapters.ggml.linking import load_own
from suite.errors import UnsupportedError
from suite.processes.child import note_in_case_of_death


class InitParameters(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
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


class Library:
    """`library.mul_mat` is ggml_mul_mat."""

    def __init__(self, folder: Path) -> None:
        os.environ["GGML_NO_BACKTRACE"] = "1"  # an uncaught exception would start a debugger
        self._parts = [load_own(folder, "ggml-base"), load_own(folder, "ggml")]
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
        message = _shortened_log(text.decode(errors="replace"))
        self.complaints = [*self.complaints[-_MOST_COMPLAINTS:], message.partition("\n")[0]]
        if level == _ERROR_LEVEL:
            self.last_error = message
            note_in_case_of_death(message)  # after most errors, ggml exits


def _shortened_log(text: str) -> str:
    """Keeps ggml's own first line, and only the errors of the compiler's log that follows it."""
    head, *log = text.strip().splitlines() or [""]
    errors = [line for line in log if "error" in line.lower()]
    return "\n".join([head, *(errors or log)[:_MOST_LOG_LINES]])
