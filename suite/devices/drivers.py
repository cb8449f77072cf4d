"""Where this machine's OpenCL drivers are."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path

# The loader's own variable: a folder of .icd files, one .icd file, or one library.
VENDORS_VARIABLE = "OCL_ICD_VENDORS"
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
# Stands for whatever the operating system loads, where drivers cannot be loaded one by one.
SYSTEM_LOADER = ""


def installed_drivers() -> list[str]:
    """Each driver's library, as the loader would be told it."""
    if sys.platform != "linux":
        return [SYSTEM_LOADER]
    chosen = os.environ.get(VENDORS_VARIABLE)
    if chosen and not Path(chosen).is_dir():
        return [chosen]
    folders = [Path(chosen)] if chosen else [SYSTEM_VENDORS, Path(sys.prefix, "etc/OpenCL/vendors")]
    libraries = [name for folder in folders for name in _named_in(folder)]
    libraries += os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    if intel := intel_extra():
        # That package's own .icd file holds a dead path.
        libraries = [name for name in libraries if _may_exist(name) or "libintelocl" not in name]
        libraries.append(intel)
    return list(dict.fromkeys(filter(None, [*libraries, *_embedded()])))


def intel_extra() -> str | None:
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    found = (Path(file.locate()) for file in files if file.name == "libintelocl.so")
    return next((str(path.resolve()) for path in found), None)


def environment_for(library: str) -> dict[str, str]:
    """This process's environment, changed to load this driver and no other."""
    if library == SYSTEM_LOADER:
        return dict(os.environ)
    # Removed, not emptied: an empty list makes the loader corrupt its heap.
    kept = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    return kept | {VENDORS_VARIABLE: library}


def cache_environment(folder: Path) -> dict[str, str]:
    """The variables that move drivers' caches of built kernels into `folder`."""
    names = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR")
    return dict.fromkeys((*names, "cl_cache_dir", "XDG_CACHE_HOME"), str(folder))


def _embedded() -> list[str]:
    spec = importlib.util.find_spec("pyopencl")
    if spec is None or spec.origin is None:
        return []
    folder = Path(spec.origin).parent / ".libs"
    return [str(folder / name) for name in _named_in(folder)]


def _named_in(folder: Path) -> list[str]:
    files = (file for file in sorted(folder.glob("*.icd")) if file.is_file())
    return [os.fsdecode(file.read_bytes()).strip() for file in files]


def _may_exist(library: str) -> bool:
    return not Path(library).is_absolute() or Path(library).exists()
