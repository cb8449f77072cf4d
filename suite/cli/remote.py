"""What runs on a host. execnet sends this module's source, so it imports nothing of the suite."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def serve(channel: Any) -> None:
    """Sends ("output", bytes) each second, ("run", files) for each run, then ("status", number)."""
    arguments, names = channel.receive()
    if importlib.util.find_spec("suite") is None:
        raise ImportError("clquant is not installed for this Python: add //python=PATH")
    with tempfile.TemporaryDirectory(prefix="clquant-") as folder:
        out = Path(folder, "out")
        command = [sys.executable, "-P", "-m", "suite", "run", f"--out={out}", *arguments]
        status = _relay(command, Path(folder, "log"), channel)
        for setup in sorted(out.rglob(names[0])):
            files = [setup.with_name(name) for name in names]
            channel.send(("run", {file.name: file.read_bytes() for file in files if file.exists()}))
    channel.send(("status", status))


def _relay(command: list[str], log: Path, channel: Any) -> int:
    with log.open("wb") as sink, log.open("rb") as source:
        # The run ends with this process, even if this one is killed: see processes/lifetime.py.
        environment = os.environ | {"CLQUANT_PARENT": str(os.getpid())}
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=environment
        )
        try:
            while child.poll() is None:
                # Sent even if it is empty, so that each side notices the other's loss.
                channel.send(("output", source.read()))
                time.sleep(1)
        finally:
            child.kill()  # its own processes end with it
        channel.send(("output", source.read()))
    return child.returncode


if __name__ == "__channelexec__":
    serve(globals()["channel"])
