"""Installs conda-forge's PoCL into this Python environment: `python -m suite.devices.conda`.

With a folder and packages as arguments, it installs those there instead.
"""

import asyncio
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from suite.devices.drivers import CONDA_FOLDER, CONDA_LINKER_FOLDER, CONDA_MARK

_POCL = "pocl-cpu >=7.1"
_LINKERS = {"x86_64": "ld_impl_linux-64", "aarch64": "ld_impl_linux-aarch64"}


def install_packages(packages: Sequence[str], folder: Path) -> None:
    import rattler

    host = rattler.VirtualPackage.detect()
    records = asyncio.run(rattler.solve(["conda-forge"], packages, virtual_packages=host))
    asyncio.run(rattler.install(records, folder, show_progress=False))


def install_pocl() -> None:
    """PoCL links each kernel with `ld`, so a machine without one gets that too."""
    needs_linker = not shutil.which("ld")
    packages = [_POCL, _LINKERS[platform.machine()]] if needs_linker else [_POCL]
    install_packages(packages, CONDA_FOLDER)
    if needs_linker:
        linker = next(CONDA_FOLDER.glob("bin/*-ld"))
        CONDA_LINKER_FOLDER.mkdir(exist_ok=True)
        (CONDA_LINKER_FOLDER / "ld").unlink(missing_ok=True)
        (CONDA_LINKER_FOLDER / "ld").symlink_to(linker)
    CONDA_MARK.touch()
    print(f"PoCL is installed in {CONDA_FOLDER}")


if __name__ == "__main__":
    try:
        if len(sys.argv) > 2:
            install_packages(sys.argv[2:], Path(sys.argv[1]))
        else:
            install_pocl()
    except ImportError:
        sys.exit("error: this needs py-rattler: pip install py-rattler")
    except Exception as error:  # py-rattler's errors have no common base
        sys.exit(f"error: cannot install from conda-forge: {error}")
