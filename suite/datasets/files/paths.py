"""From the paths that a user typed to files, and names that tell those files apart."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import msgspec

from suite.errors import InputError

_MAX_INDEX_BYTES = 64 << 20


class _Index(msgspec.Struct):
    weight_map: dict[str, str]  # each tensor's shard


def files_of(given: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    """Expands folders, and indexes of shards, into the tensor files that they hold."""
    files: list[Path] = []
    try:
        for path in given:
            if path.is_dir():
                files += _in_folder(path, suffixes)
            else:
                files += _shards(path) if path.suffix.lower() == ".json" else [path]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return each_once(files)


def each_once(paths: Iterable[Path]) -> list[Path]:
    """Drops repeated paths. Links are not resolved, because a file's name is part of a case id."""
    firsts: dict[Path, Path] = {}
    for path in paths:
        firsts.setdefault(_absolute(path), path)
    return list(firsts.values())


def distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's name. Equal names get the folders in which they differ."""
    counts = Counter(path.name for path in paths)
    names = {path: path.name for path in paths}
    for name in (name for name, count in counts.items() if count > 1):
        parts_of = {path: _absolute(path).parts for path in paths if path.name == name}
        levels = enumerate(zip(*parts_of.values(), strict=False))
        differing_depths = (depth for depth, folders in levels if len(set(folders)) > 1)
        start = next(differing_depths, -1)  # if no folder differs, only the file's name is kept
        names |= {path: "/".join(parts[start:]) for path, parts in parts_of.items()}
    return names


def file_beside(owner: Path, name: str, what: str) -> Path:
    """The path of a file that `owner` refers to. It must lie in or below `owner`'s folder."""
    path = owner.parent / name
    is_inside = "\0" not in name and _absolute(path).is_relative_to(_absolute(owner.parent))
    if is_inside:  # the path must also stay inside once links are followed
        target = Path(os.path.realpath(path))
        # In a model hub's cache `owner` is itself a link, so its target's folder counts too.
        folders = owner.parent.resolve(), owner.resolve().parent
        is_inside = any(target.is_relative_to(folder) for folder in folders)
    if not is_inside:
        raise ValueError(f"its {what} {name!r} lies outside its folder, and is not read")
    if not os.path.isfile(path):  # noqa: PTH113  (never raises)
        raise ValueError(f"its {what} {name!r} is missing: it must lie in {owner.parent}")
    return path


def _in_folder(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """A folder's tensor files. An index is preferred, since it reveals a missing shard."""
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if indexes := [file for file in files if file.name.endswith(".safetensors.index.json")]:
        return [shard for index in indexes for shard in _shards(index)]
    if found := [file for file in files if file.suffix.lower() in suffixes and not file.is_dir()]:
        return found
    raise InputError(f"{folder} holds no file that ends in {', '.join(suffixes)}")


def _shards(index: Path) -> list[Path]:
    if index.stat().st_size > _MAX_INDEX_BYTES:
        raise InputError(f"{index} is past the limit of {_MAX_INDEX_BYTES >> 20} MiB for an index")
    try:
        text = index.read_bytes().removeprefix(b"\xef\xbb\xbf")  # UTF-8's byte order mark
        names = sorted(set(msgspec.json.decode(text, type=_Index).weight_map.values()))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{index} is damaged, or no index of shards: {error}") from None
    if not names:
        raise InputError(f"{index} names no shard")
    try:
        return [file_beside(index, name, "shard") for name in names]
    except ValueError as error:
        raise InputError(f"cannot use {index}: {error}") from None


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  (it must not follow links)
