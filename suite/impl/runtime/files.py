"""The source text of our own kernels."""

import functools
from pathlib import Path

from suite.sources import read_source

_IMPL = Path(__file__).parent.parent


@functools.cache
def own_source(file: str) -> str:
    """`file` is relative to suite/impl. It may include any skeleton's headers by their names."""
    return read_source(_IMPL / file, sorted(filter(Path.is_dir, (_IMPL / "skeletons").iterdir())))
