"""Compiles the suite's own C for this machine, once: the agent, the trace and ggml's bridge."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from suite.digests import digest_of, folder_digest
from suite.errors import InputError

SHARED = "-shared", "-fPIC"


def compiled(name: str, write_sources: Callable[[Path], None], options: Sequence[str]) -> Path:
    """Compiles all .c files that `write_sources` puts into a folder. Raises InputError."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-std=c99", "-O2"]
    cache = platformdirs.user_cache_path("clquant")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            write_sources(folder := Path(draft))
            result = cache / f"{digest_of([folder_digest(folder), *command, *options])}-{name}"
            if not result.exists():
                sources = sorted(file.name for file in folder.glob("*.c"))
                _run_compiler([*command, *sources, "-o", name, *options], folder)
                (folder / name).replace(result)  # at once, since workers may do the same
    except OSError as error:
        raise InputError(f"cannot compile {name}: {error}") from None
    return result


def _run_compiler(command: list[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        missing = f"there is no {command[0]}: install one, or name it in CC"
        raise InputError(f"it needs a C compiler, and {missing}") from None
    if done.returncode:
        raise InputError(f"the C compiler fails:\n{done.stderr.decode(errors='replace')[-2000:]}")
