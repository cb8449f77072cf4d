"""The environment variables that configure drivers and runtimes."""

import os
import re
from pathlib import Path

_DRIVER_PREFIXES = (
    *("PYOPENCL_BUILD_OPTIONS", "POCL_", "RUSTICL_", "LP_", "GALLIUM_", "OCLGRIND_", "CL_CONFIG_"),
    *("AMD_OCL_", "IGC_", "CLVK_", "HSA_", "OPENCL_LAYERS", "LD_PRELOAD"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
)
# These configure ggml, the peers, and the libraries that give them threads and kernels.
RUNTIME_PREFIXES = (
    *("GGML_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_"),
    *("ATEN_CPU_CAPABILITY", "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING"),
    *("HIP_VISIBLE_DEVICES", "ONEAPI_DEVICE_SELECTOR"),
)
_LIBRARY_VARIABLES = ("GGML_BACKEND_PATH", "OPENCL_LAYERS", "LD_PRELOAD")  # hold libraries' paths
_LOCATION_SUFFIXES = ("_DIR", "_PATH", "_LOG")  # where caches and logs go changes no result
_SECRET_NAME = re.compile(r"SECRET|PASSW|CREDENTIAL|KEY(_|$)|TOKEN(_|$)|_(AUTH|PASS|PWD)(_|$)")
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")


def steering_variables() -> dict[str, str]:
    """Leaves out whatever looks like a secret, because run folders get shared."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(_DRIVER_PREFIXES + RUNTIME_PREFIXES)
        if name in _LIBRARY_VARIABLES or not name.endswith(_LOCATION_SUFFIXES)
        if not (_SECRET_NAME.search(name.upper()) or _URL_WITH_LOGIN.search(value))
    }


def recorded_variables() -> dict[str, str]:
    """The variables for run.json. It gets shared, so libraries appear by name and not by path."""
    variables = steering_variables()
    for name in variables.keys() & _LIBRARY_VARIABLES:
        paths = variables[name].split(os.pathsep)
        variables[name] = os.pathsep.join(Path(path).name for path in paths)
    return variables
