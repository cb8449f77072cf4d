"""Makes the checkout's virtual environment, and sees that it has a working OpenCL device."""

import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
TOOLS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(TOOLS / "python")
CLQUANT = [PYTHON, "-P", "-m", "suite"]
GET_POCL = "suite.devices.conda"


def prepare(*requirements: str, need_device: bool = True) -> None:
    """Requirements are as pip takes them; "[dev]" stands for this project with that extra."""
    if sys.version_info < (3, 11):  # noqa: UP036  (this file is what runs on any Python)
        sys.exit(f"error: clquant needs Python 3.11 or newer, not {platform.python_version()}")
    if not (VENV / "made").exists():
        if subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
            sys.exit(f"error: cannot make {VENV}. Debian and Ubuntu need the package python3-venv")
        (VENV / "made").touch()
    for requirement in requirements or [""]:
        _install(requirement)
    if need_device:
        _provide_device()


def _provide_device() -> None:
    """`clquant devices` names a remedy where one applies. Both are tried, the better first."""
    listing, tried = _devices(), VENV / "tried-conda-forge"
    if GET_POCL in listing.stdout and (listing.returncode or not tried.exists()):
        print("The embedded PoCL cannot serve here: getting conda-forge's (130 MB).", flush=True)
        if _install("[pocl]", must_succeed=False):
            subprocess.call([PYTHON, "-P", "-m", GET_POCL])
        tried.touch()
        listing = _devices()
    if listing.returncode and "`intel` extra" in listing.stdout:
        print("No OpenCL device works, so Intel's CPU runtime is tried (830 MB).", flush=True)
        _install("[intel]", must_succeed=False)
        listing = _devices()
    if listing.returncode:
        sys.exit(listing.stdout.rstrip())


def _devices() -> "subprocess.CompletedProcess[str]":
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([*CLQUANT, "devices"], text=True, check=False, **streams)


def _install(requirement: str, must_succeed: bool = True) -> bool:
    project = (ROOT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(project + f"{ROOT} {requirement}".encode()).hexdigest()
    if (stamp := VENV / f"installed-{digest[:16]}").exists():
        return True
    is_own = not requirement or requirement.startswith("[")
    print(f"Installing {'clquant' if is_own else ''}{requirement} into {VENV} ...", flush=True)
    target = ["--editable", f".{requirement}"] if is_own else [requirement]
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", *target], cwd=ROOT) == 0:
        stamp.touch()
    elif must_succeed:
        sys.exit("error: the installation failed; pip's messages above say why")
    return stamp.exists()
