"""`clquant agent`: the C source, stamped with its version."""

import functools
import shutil
from pathlib import Path

from suite.digests import digest_of
from suite.host import require_empty_folder

SOURCE_FOLDER = Path(__file__).parent / "c"


@functools.cache
def agent_version() -> str:
    """Changes with the code. Line endings, which git may convert, do not count."""
    return digest_of(path.read_text("utf-8") for path in sorted(SOURCE_FOLDER.glob("*.[ch]")))


def write_source(out: Path) -> None:
    require_empty_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    for path in SOURCE_FOLDER.iterdir():
        shutil.copyfile(path, out / path.name)
    (out / "version.h").write_text(f'#define AGENT_VERSION "{agent_version()}"\n', "utf-8")
