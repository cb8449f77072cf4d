"""What runs on a host. execnet sends the function's source, so it stands wholly alone."""

from typing import Any


def run_and_send(channel: Any, arguments: list[str], names: list[str]) -> None:
    """Sends ("output", bytes) each second, ("run", files) for each run, then ("status", number)."""
    import importlib.util
    import subprocess
    import sys
    import tempfile
    import time
    from pathlib import Path

    if importlib.util.find_spec("suite") is None:
        raise SystemError("clquant is not installed for this Python: add //python=PATH")
    import psutil

    with tempfile.TemporaryDirectory(prefix="clquant-") as folder:
        out, log = Path(folder, "out"), Path(folder, "log")
        command = [sys.executable, "-P", "-m", "suite", "run", f"--out={out}", *arguments]
        with log.open("wb") as sink, log.open("rb") as source:
            child = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
            try:
                while child.poll() is None:
                    # Also when it is empty, so that each side notices the other's loss.
                    channel.send(("output", source.read()))
                    time.sleep(1)
            finally:
                if child.poll() is None:
                    for process in [child, *child.children(recursive=True)]:
                        process.kill()
            channel.send(("output", source.read()))
        for setup in sorted(out.rglob(names[0])):
            files = [setup.with_name(name) for name in names]
            channel.send(("run", {each.name: each.read_bytes() for each in files if each.exists()}))
        channel.send(("status", child.returncode))
