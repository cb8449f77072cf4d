"""Makes the checkout's virtual environment, and sees that it has a working OpenCL device."""

import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

from embedded_pocl import match_built_ins

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
TOOLS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(TOOLS / "python")
CLQUANT = [PYTHON, "-m", "suite"]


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
    match_built_ins(VENV)
    if not need_device or _devices().returncode == 0:
        return
    if sys.platform == "linux" and platform.machine() == "x86_64":
        print("No OpenCL device works, so Intel's CPU runtime is tried (830 MB).", flush=True)
        _install("[intel]", must_succeed=False)
    if (listing := _devices()).returncode:
        sys.exit(listing.stdout.rstrip())


def _devices() -> "subprocess.CompletedProcess[str]":
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([*CLQUANT, "devices"], text=True, check=False, **streams)


def _install(requirement: str, must_succeed: bool = True) -> None:
    project = (ROOT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(project + f"{ROOT} {requirement}".encode()).hexdigest()
    if (stamp := VENV / f"installed-{digest[:16]}").exists():
        return
    own = not requirement or requirement.startswith("[")
    print(f"Installing {'clquant' * own}{requirement} into {VENV} ...", flush=True)
    target = ["--editable", f".{requirement}"] if own else [requirement]
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", *target], cwd=ROOT) == 0:
        stamp.touch()
    elif must_succeed:
        sys.exit("error: the installation failed; pip's messages above say why")
