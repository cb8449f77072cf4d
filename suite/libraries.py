"""The shared libraries that this process has loaded, and their digests."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from suite.digests import digest_of, file_digest

_RTLD_DI_LINKMAP = 2  # asks dlinfo for a library's _LinkMap


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def loaded_libraries() -> set[Path]:
    """Empty on macOS, which does not list a process's libraries."""
    if not hasattr(psutil.Process, "memory_maps"):
        return set()
    files = (Path(mapping.path) for mapping in psutil.Process().memory_maps())
    return {file for file in files if {".so", ".dll"} & {*file.suffixes} and file.is_file()}


def loaded_file(name: str) -> Path | None:
    """The file that Linux has loaded for a name such as libm.so.6, or for a path."""
    if sys.platform != "linux":
        return None
    try:
        handle = ctypes.CDLL(name, mode=os.RTLD_NOLOAD)._handle
    except OSError:
        return None
    link = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LINKMAP, ctypes.byref(link))
    return Path(os.fsdecode(link.contents.path)).resolve()


def is_library(path: Path) -> bool:
    """On Linux, a linker takes any other file for a script. Elsewhere it refuses one by itself."""
    with path.open("rb") as file:
        return sys.platform != "linux" or file.read(4) == b"\x7fELF"


def needed_names(library: Path) -> list[str]:
    """The libraries that this one is linked with. Empty for a file that is not ELF."""
    # Imported late: most processes never ask.
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    with contextlib.suppress(OSError, ELFError), library.open("rb") as file:
        for segment in ELFFile(file).iter_segments():
            if isinstance(segment, DynamicSegment):
                return [vars(tag)["needed"] for tag in segment.iter_tags("DT_NEEDED")]
    return []


def with_dependencies(libraries: Iterable[Path]) -> set[Path]:
    """These loaded libraries, and the files that were loaded because they are linked with them.

    Libraries opened later are left out, since a driver opens its compiler only on a cache miss.
    Libraries that NumPy also links, such as libc, are left out too. The result does not depend on
    what else this process has loaded, which differs between `pytest` and `clquant run`.
    """
    if not (libraries := set(libraries)):
        return set()
    numpy = [file for file in loaded_libraries() if file.name.startswith("_multiarray_umath")]
    return _with_all_linked(libraries) - _with_all_linked(numpy)


def _with_all_linked(libraries: Iterable[Path]) -> set[Path]:
    found, waiting = set[Path](), set(libraries)
    while waiting:
        found.add(library := waiting.pop())
        waiting |= set(filter(None, map(loaded_file, needed_names(library)))) - found
    return found


def library_digests(libraries: Iterable[Path]) -> dict[str, str]:
    """By file name, since run folders hold no paths. Files of one name share a digest."""
    by_name: dict[str, list[str]] = {}
    for library in libraries:
        by_name.setdefault(library.name, []).append(file_digest(library))
    return {
        name: digest_of(sorted(digests)) if len(digests) > 1 else digests[0]
        for name, digests in sorted(by_name.items())
    }
