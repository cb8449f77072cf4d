"""Loads a build of ggml, declares the functions that the suite calls, and opens one device."""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from suite.adapters.cache import CORES
from suite.adapters.ggml_options import GgmlOptions, libraries
from suite.errors import DriverError, InputError, UnsupportedError
from suite.libraries import loaded_file, needed_names
from suite.processes.child import note_in_case_of_death


class InitParameters(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p  # ggml's structures stay opaque, since they change between versions
_Logger = ctypes.CFUNCTYPE(None, c_int, c_char_p, _P)
_Aborting = ctypes.CFUNCTYPE(None, c_char_p)
_WARNING_LEVEL, _ERROR_LEVEL = 3, 4
_MOST_COMPLAINTS, _MOST_LOG_LINES = 8, 6
# For each function, named without its prefix ggml_: the result's type, then the arguments' types.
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
# The arithmetic of each back end's products. Other back ends, and Adreno GPUs, use float16.
_ARITHMETICS = {
    **dict.fromkeys(("cpu", "cuda", "rocm", "musa"), "int8"),
    **dict.fromkeys(("blas", "opencl"), "float32"),
}
_POOL_PARAMETER_BYTES = 4096  # more than ggml_threadpool_params has


class GgmlLibrary:
    """`library.mul_mat` is ggml_mul_mat."""

    def __init__(self, folder: Path) -> None:
        os.environ["GGML_NO_BACKTRACE"] = "1"  # an uncaught exception would start a debugger
        files = [libraries(folder, name)[0] for name in ("ggml-base", "ggml")]
        self._parts = [_load(file, folder) for file in files]
        self.complaints: list[str] = []  # its warnings and errors, in order
        self.last_error = ""
        self._logger = _Logger(self._note_log_message)
        self.log_set(self._logger, None)
        self._aborting = _Aborting(lambda text: self._note_log_message(_ERROR_LEVEL, text, None))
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

    def _note_log_message(self, level: int, text: bytes, _: object) -> None:
        if level not in (_WARNING_LEVEL, _ERROR_LEVEL):
            return
        head, *log = text.decode(errors="replace").strip().splitlines() or [""]
        self.complaints = [*self.complaints[-_MOST_COMPLAINTS:], head]
        if level == _ERROR_LEVEL:
            # A compiler's log may follow ggml's own first line. Only its errors are kept.
            errors = [line for line in log if "error" in line.lower()]
            self.last_error = "\n".join([head, *(errors or log)[:_MOST_LOG_LINES]])
            note_in_case_of_death(self.last_error)  # after most errors, ggml exits


def _loading_errors(folder: Path, backend: str) -> Iterator[str]:
    """Why a back end's libraries do not load. ggml itself skips them without a word."""
    for library in libraries(folder, f"ggml-{backend}"):
        try:
            _load(library, folder)
        except InputError as error:
            yield str(error)


def _load(library: Path, folder: Path, dependents: tuple[Path, ...] = ()) -> ctypes.CDLL:
    """Loads `library` after its dependencies in `folder`, as its RUNPATH may name another build."""
    for name in needed_names(library):
        build_file = _file_in_build(folder, Path(name).name)
        is_cycle = build_file in (*dependents, library)  # an outer call is already loading it
        if build_file and not is_cycle and not loaded_file(name):
            _load(build_file, folder, (*dependents, library))
        if name.startswith("libggml"):  # ggml's own libraries must all come from this build
            failure, loaded = f"cannot load {library}: it needs {name}", loaded_file(name)
            if loaded and loaded != build_file:
                raise InputError(f"{failure}, and {loaded} is loaded in its place")
            if build_file is None:
                raise InputError(f"{failure}, and it is not in {folder}")
    try:
        return ctypes.CDLL(str(library))
    except OSError:
        return _load_after_backends(library, folder)


def _load_after_backends(library: Path, folder: Path) -> ctypes.CDLL:
    """Outside Linux, a build that was moved finds its back ends only if they are loaded first."""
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


class GgmlBackend:
    def __init__(self, options: GgmlOptions) -> None:
        self.ggml = ggml = GgmlLibrary(options.folder)
        self.device = self._find(options)
        self.name: str = ggml.backend_dev_name(self.device).decode()
        self._registry = ggml.backend_dev_backend_reg(self.device)
        self._handle = ggml.backend_dev_init(self.device, None)
        if not self._handle:
            raise DriverError(f"ggml cannot open {self.name}. {ggml.last_error}".strip())
        self.family = self._family_of(self.device)
        is_adreno = b"Adreno" in ggml.backend_dev_description(self.device)
        usual = "float16" if is_adreno else _ARITHMETICS.get(self.family, "float16")
        self.arithmetics = options.arithmetics or (usual,)
        self.buffer_type = ggml.backend_dev_buffer_type(self.device)
        # OpenCL's back end builds its kernels when it first allocates, so 1 byte is allocated now.
        ggml.backend_buffer_free(ggml.backend_buft_alloc_buffer(self.buffer_type, 1))
        repacking = self._repacking_buffer_types() if options.repack else []
        self.weight_buffer_types = [*repacking, self.buffer_type]  # in llama.cpp's order
        self._threads = options.threads or CORES
        self._pool: int | None = None
        self._new_pool = self._extension("threadpool_new", c_void_p, c_void_p)
        if set_threads := self._extension("backend_set_n_threads", None, c_void_p, c_int):
            set_threads(self._handle, self._threads)

    def compute(self, graph: int) -> None:
        """Returns when the device has finished."""
        if self._pool is None and self._new_pool:
            # Without a pool, every run would start threads of its own.
            parameters = ctypes.create_string_buffer(_POOL_PARAMETER_BYTES)
            self.ggml.threadpool_params_init(parameters, self._threads)
            self._pool = self._new_pool(parameters)
            self._use_pool(self._pool)
        if status := self.ggml.backend_graph_compute(self._handle, graph):
            raise DriverError(f"ggml's graph ended with status {status}. {self.ggml.last_error}")

    def stop_threads(self) -> None:
        """ggml's threads spin between runs, which would slow the next implementation's timing."""
        if self._pool and (free := self._extension("threadpool_free", None, c_void_p)):
            self._use_pool(None)
            free(self._pool)
        self._pool = None

    def _use_pool(self, pool: int | None) -> None:
        if use := self._extension("backend_cpu_set_threadpool", None, c_void_p, c_void_p):
            use(self._handle, pool)

    def _repacking_buffer_types(self) -> list[int]:
        """ggml returns these types as an array that ends in NULL."""
        ask = self._extension("backend_dev_get_extra_bufts", ctypes.POINTER(c_void_p), c_void_p)
        types = ask and ask(self.device)
        return list(itertools.takewhile(bool, types)) if types else []

    def _extension(self, name: str, *types: Any) -> Callable[..., Any] | None:
        """A function that only some back ends have. `types` are its result's, then arguments'."""
        address = self.ggml.backend_reg_get_proc_address(self._registry, f"ggml_{name}".encode())
        return ctypes.CFUNCTYPE(*types)(address) if address else None

    def _find(self, options: GgmlOptions) -> int:
        """backend= is a device's name, such as CUDA1, or a back end's, meaning its first device."""
        devices = [self.ggml.backend_dev_get(n) for n in range(self.ggml.backend_dev_count())]
        known = dict[str, int]()
        for device in devices:
            known.setdefault(self._family_of(device), device)
            known[self.ggml.backend_dev_name(device).decode().lower()] = device
        if options.backend in known:
            return known[options.backend]
        reasons = list(dict.fromkeys(self.ggml.complaints))
        if self.ggml.backend_reg_by_name(options.backend.encode()):
            unserved = f"ggml's {options.backend} back end has no device here."
            raise UnsupportedError(" ".join([unserved, *reasons]))
        unknown = (
            f"the ggml in {options.folder} has no back end {options.backend} with a device. "
            f"It has: {', '.join(known) or 'none'}"
        )
        reasons += _loading_errors(options.folder, options.backend)
        raise InputError("\n".join([unknown, *reasons]))

    def _family_of(self, device: int) -> str:
        name: bytes = self.ggml.backend_reg_name(self.ggml.backend_dev_backend_reg(device))
        return name.decode().lower()
