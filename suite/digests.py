"""Short digests, which tell whether two runs used the same code and data."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

_DIGITS = 16
_CODE_SUFFIXES = (".py", ".cl", ".h", ".c", ".hpp", ".cpp", ".toml")


def digest_of(parts: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:_DIGITS]


def file_digest(path: Path, digits: int = _DIGITS) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:digits]


def folder_digest(folder: Path, suffixes: tuple[str, ...] = _CODE_SUFFIXES) -> str:
    files = (file for file in sorted(folder.rglob("*")) if file.suffix in suffixes)
    return digest_of(part for file in files for part in (file.name, file.read_bytes()))
