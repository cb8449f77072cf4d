"""One device of one of ggml's back ends."""

import ctypes
import itertools
from collections.abc import Callable
from ctypes import c_int, c_void_p
from typing import Any

from suite.adapters.cache import CORES
from suite.adapters.ggml.library import GgmlLibrary, loading_errors
from suite.adapters.ggml_options import GgmlOptions
from suite.errors import DriverError, InputError, UnsupportedError

# The arithmetic of each back end's products. Other back ends, and Adreno GPUs, use float16.
_ARITHMETICS = {
    **dict.fromkeys(("cpu", "cuda", "rocm", "musa"), "int8"),
    **dict.fromkeys(("blas", "opencl"), "float32"),
}
_POOL_PARAMETER_BYTES = 4096  # more than ggml_threadpool_params has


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
        # OpenCL's back end builds its kernels for the first buffer. That is part of its start.
        ggml.backend_buffer_free(ggml.backend_buft_alloc_buffer(self.buffer_type, 1))
        # In llama.cpp's order: buffer types that repack weights come first.
        repacking = self._repacking() if options.repack else []
        self.weight_buffer_types = [*repacking, self.buffer_type]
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

    def _repacking(self) -> list[int]:
        """The buffer types that repack weights. ggml gives them as an array that ends in NULL."""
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
        reasons += loading_errors(options.folder, options.backend)
        raise InputError("\n".join([unknown, *reasons]))

    def _family_of(self, device: int) -> str:
        name: bytes = self.ggml.backend_reg_name(self.ggml.backend_dev_backend_reg(device))
        return name.decode().lower()
