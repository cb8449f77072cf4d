"""Gives the embedded PoCL the built-ins that match its compiler.

It compiles for AVX2 on every AMD CPU, yet links its AVX-512 built-ins where the CPU has those
instructions. The two pass 512-bit vectors differently, so such calls crash or hang.
"""

from pathlib import Path

_LIBRARY = "lib/*/site-packages/pocl_binary_distribution/.libs/share/pocl/*-avx512.bc"


def match_built_ins(venv: Path, cpuinfo: Path = Path("/proc/cpuinfo")) -> None:
    """Undone on another maker's CPU, since machines may share a checkout."""
    for library in venv.glob(_LIBRARY):
        shipped, cpu = library.with_suffix(".shipped"), cpuinfo.read_bytes()
        is_mismatched = b"AuthenticAMD" in cpu and b"avx512f" in cpu
        if is_mismatched and not library.is_symlink():
            print("The embedded PoCL gets its AVX2 built-ins here: see docs/drivers.md", flush=True)
            library.replace(shipped)
            library.symlink_to(library.name.replace("avx512", "avx2"))
        elif library.is_symlink() and not is_mismatched:
            shipped.replace(library)
