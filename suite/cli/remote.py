"""What runs on a host. execnet sends this module's source, and the host has its own clquant."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any


def serve(channel: Any) -> None:
    """Sends ("output", bytes) each second, ("run", files) for each run, then ("status", number)."""
    arguments, names = channel.receive()
    sys.path[:] = filter(None, sys.path)  # the working folder may hold another package `suite`
    try:
        from suite.processes import lifetime, starting
    except ImportError:
        raise ImportError("clquant is missing or old for this Python: add //python=PATH") from None
    with tempfile.TemporaryDirectory(prefix="clquant-") as folder, lifetime.owning_children():
        out, log = Path(folder, "out"), Path(folder, "log")
        words = ["run", f"--out={out}", *arguments]
        code = f"import os; os.dup2(2, 1); from suite.cli import main; main({words!r})"
        with log.open("wb") as sink, log.open("rb") as source:
            child = starting.start_python("clquant", code, os.environ, stderr=sink.fileno())
            status = None
            try:
                while status is None:
                    status = starting.status_within(child, seconds=1)
                    # Sent even if it is empty, so that each side notices the other's loss.
                    channel.send(("output", source.read()))
            finally:
                starting.end(child)
        for setup in sorted(out.rglob(names[0])):
            files = [setup.with_name(name) for name in names]
            channel.send(("run", {file.name: file.read_bytes() for file in files if file.exists()}))
    channel.send(("status", status))


if __name__ == "__channelexec__":
    serve(globals()["channel"])
