"""Where this machine's OpenCL drivers are.

Besides the system's, three may come with this Python environment: the *embedded* PoCL of the pip
package pocl-binary-distribution, conda-forge's newer PoCL, and Intel's CPU runtime (a pip extra).
"""

import contextlib
import importlib.metadata
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A folder of .icd files. ocl-icd, unlike Khronos' loader, also takes one .icd file or one library.
VENDORS_VARIABLE = "OCL_ICD_VENDORS"
FILENAMES_VARIABLE = "OCL_ICD_FILENAMES"  # further libraries; an old ocl-icd does not read it
VENDOR_PATH_VARIABLE = "OPENCL_VENDOR_PATH"  # ocl-icd's replacement for the system's folder
LOADER_VARIABLES = (VENDORS_VARIABLE, FILENAMES_VARIABLE, VENDOR_PATH_VARIABLE)
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
SYSTEM_LOADER = ""  # stands for all that the system loads, where drivers cannot be loaded singly
# Where suite.devices.conda installs PoCL. It creates the file CONDA_MARK once it has finished.
CONDA_FOLDER = Path(sys.prefix, "clquant-pocl")
CONDA_LINKER_FOLDER, CONDA_MARK = CONDA_FOLDER / "linker", CONDA_FOLDER / "installed"
# These variables append compiler options to every build.
OPTION_VARIABLES = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
)
_CACHE_VARIABLES = (
    *("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR"),
    *("NEO_CACHE_DIR", "cl_cache_dir"),  # Intel's
)


def installed_drivers() -> list[str]:
    """Each driver's library, as the loader would be told it."""
    if sys.platform != "linux":
        return [SYSTEM_LOADER]
    vendors, vendor_path = os.environ.get(VENDORS_VARIABLE), os.environ.get(VENDOR_PATH_VARIABLE)
    # `vendors` may name a folder or a single driver. `vendor_path` can only name a folder.
    if vendors and not Path(vendors).is_dir():
        return [_library_of(vendors, Path(vendor_path or SYSTEM_VENDORS))]
    folders = [SYSTEM_VENDORS, Path(sys.prefix, "etc/OpenCL/vendors")]
    if users_folder := vendors or vendor_path:
        folders = [Path(users_folder)]
    libraries = [name for folder in folders for name in _named_in(folder)]
    libraries += os.environ.get(FILENAMES_VARIABLE, "").split(os.pathsep)
    if intel_runtime_library():  # its .icd file holds a wrong path, so drop Intel's missing files
        intels = [name for name in libraries if "libintelocl" in name and Path(name).is_absolute()]
        libraries = [name for name in libraries if name not in intels or Path(name).exists()]
    libraries += _unregistered_drivers()  # conda's PoCL, and Intel's runtime by its true path
    if not conda_pocl():  # the embedded PoCL is used only if conda's is absent
        libraries += embedded_pocl()
    return list(dict.fromkeys(filter(None, libraries)))


def _unregistered_drivers() -> list[str]:
    """The drivers in this Python environment that the loader would not find by itself."""
    return [library for library in (conda_pocl(), intel_runtime_library()) if library]


def bundled_drivers() -> list[str]:
    return [*_unregistered_drivers(), *embedded_pocl()]


def conda_pocl() -> str | None:
    return str(CONDA_FOLDER / "lib/libpocl.so.2") if CONDA_MARK.exists() else None


def embedded_pocl() -> list[str]:
    return [str(folder / name) for folder in _pyopencls_folders() for name in _named_in(folder)]


def pyopencls_loader() -> str:
    """The OpenCL loader in pyopencl's wheel. Empty where pyopencl uses the system's."""
    files = (file for folder in _pyopencls_folders() for file in folder.glob("libOpenCL*"))
    return str(next(files, ""))


def _pyopencls_folders() -> list[Path]:
    spec = importlib.util.find_spec("pyopencl")
    return [Path(spec.origin).parent / ".libs"] if spec and spec.origin else []


def embedded_pocl_is_faulty(cpuinfo: Path = Path("/proc/cpuinfo")) -> bool:
    """On AMD CPUs it compiles for AVX2, yet links AVX-512 built-ins where the CPU has AVX-512."""
    cpu = cpuinfo.read_bytes() if cpuinfo.exists() else b""
    return b"AuthenticAMD" in cpu and b"avx512f" in cpu


def add_linker_to_path() -> None:
    """Puts the `ld` that came with conda-forge's PoCL last on this process's PATH."""
    if CONDA_LINKER_FOLDER.is_dir() and not shutil.which("ld"):
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(CONDA_LINKER_FOLDER)])


def intel_runtime_library() -> str | None:
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    found = (Path(file.locate()) for file in files if file.name == "libintelocl.so")
    return next((str(path.resolve()) for path in found), None)


def loader_variables(library: str) -> dict[str, str]:
    """The variables that make ocl-icd and Khronos' loader load only this driver."""
    if library == SYSTEM_LOADER:
        return {}
    return {VENDORS_VARIABLE: library, FILENAMES_VARIABLE: library}


def pin_pocl_threads() -> None:
    """For timing. Two free threads often wake on one core, and a kernel then takes twice as long.

    PoCL pins its nth thread to core n, so this process must be allowed on all cores.
    """
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")


def environment_for(library: str) -> dict[str, str]:
    return dict(os.environ) | loader_variables(library)


@contextlib.contextmanager
def private_kernel_caches() -> Iterator[None]:
    """Within this block, drivers cache their built kernels in a new, empty folder.

    --driver needs this: two builds of a driver may share a version, and so their cache keys.
    """
    folder = tempfile.TemporaryDirectory(prefix="clquant-", ignore_cleanup_errors=True)
    with folder, _variables_set_to(folder.name, *_CACHE_VARIABLES, "XDG_CACHE_HOME"):
        yield


@contextlib.contextmanager
def bundled_drivers_registered() -> Iterator[None]:
    """Points the loader at a temporary folder that lists this Python environment's drivers too."""
    vendors = os.environ.get(VENDORS_VARIABLE)  # if it is no folder, the user has named one driver
    if (vendors and not Path(vendors).is_dir()) or not _unregistered_drivers():
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        for index, library in enumerate(installed_drivers()):
            Path(folder, f"{index}.icd").write_bytes(os.fsencode(library))
        with _variables_set_to(folder, VENDORS_VARIABLE):
            yield


@contextlib.contextmanager
def _variables_set_to(value: str, *names: str) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update(dict.fromkeys(names, value))
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]
        os.environ.update(earlier)


def cache_folders() -> list[Path]:
    """Where drivers write while they build a kernel."""
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    named = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    pocl = os.environ.get("POCL_CACHE_DIR") or Path(usual, "pocl")
    return list(dict.fromkeys(map(Path, (str(pocl), *named, tempfile.gettempdir()))))


def _named_in(folder: Path) -> list[str]:
    return [_named_by(file) for file in sorted(folder.glob("*.icd")) if file.is_file()]


def _named_by(icd_file: Path) -> str:
    return os.fsdecode(icd_file.read_bytes()).strip()


def _library_of(name: str, vendors: Path) -> str:
    """`name` is a library or an .icd file. Like ocl-icd, this seeks a bare name in `vendors`."""
    places = (Path(name),) if os.sep in name else (vendors / name, Path(name))
    files = (place for place in places if place.suffix == ".icd" and place.is_file())
    return next(map(_named_by, files), "") or name
