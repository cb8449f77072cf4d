import subprocess

import pytest
from agents import SANITIZED, STRICT

from suite.adapters.bridge.source import write_source


@pytest.fixture
def bridge(tmp_path, source):
    """Compiles a bridge after (old, new) edits. Only a sanitized agent can load a `sanitized` one."""

    def compiled(name, *options, edits=(), sanitized=True, leave_out=""):
        folder = tmp_path / f"bridge {len(list(tmp_path.iterdir()))}"
        write_source(name, folder)
        for old, new in edits:
            (file,) = (file for file in folder.glob("*.[ch]") if old in file.read_text())
            file.write_text(file.read_text().replace(old, new))
        files = [file for file in sorted(folder.glob("*.c")) if file.name != leave_out]
        flags = [*(() if edits else STRICT), *(SANITIZED if sanitized else ()), "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, *files, "-o", folder / f"{name}.so", *options], check=True)
        return folder / f"{name}.so"

    return compiled
