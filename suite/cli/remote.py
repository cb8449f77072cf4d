"""What runs on a host. execnet sends this module's source, and the host has its own clquant."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any


def serve(channel: Any) -> None:
    """Sends ("output", bytes) each second, ("run", files) for each run, then ("status", number)."""
    arguments, file_names = channel.receive()  # the files to send back from each run folder
    sys.path[:] = filter(None, sys.path)  # drops "", as the working folder may shadow `suite`
    try:
        from suite.processes import lifetime, starting
    except ImportError:
        raise ImportError("clquant is missing or old for this Python: add //python=PATH") from None
    with tempfile.TemporaryDirectory(prefix="clquant-") as folder, lifetime.owning_children():
        out, log = Path(folder, "out"), Path(folder, "log")
        words = ["run", f"--out={out}", *arguments]
        stdout_to_stderr = "import os; os.dup2(2, 1)"
        code = f"{stdout_to_stderr}; from suite.cli import main; main({words!r})"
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
        for setup in sorted(out.rglob(file_names[0])):  # run.json, which marks a run folder
            files = [setup.with_name(name) for name in file_names]
            channel.send(("run", {file.name: file.read_bytes() for file in files if file.exists()}))
    channel.send(("status", status))


if __name__ == "__channelexec__":
    serve(globals()["channel"])
