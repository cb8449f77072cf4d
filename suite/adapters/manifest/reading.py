"""Reads a manifest and its kernels' sources, and makes a digest of them."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from suite.adapters.manifest import schema
from suite.adapters.manifest.checks import check_table
from suite.adapters.manifest.schema import KernelTable, Manifest, ManifestTable, at_key
from suite.digests import digest_of, folder_digest
from suite.errors import InputError
from suite.sources import read_source

MAX_MANIFEST_BYTES = 1 << 20
# The kind of table that stands under each key.
_TABLES: dict[str, type[msgspec.Struct]] = {
    "supports": schema.Supports,
    "values": schema.Values,
    "tensors": schema.Storage,
    **dict.fromkeys(("kernel", "preparation"), KernelTable),
    **dict.fromkeys(("options", "defines"), schema.Conditional),
}


def load_manifest(path: Path) -> Manifest:
    with at_key(path):
        table = _parse(path)
        check_table(table)
        sources = {key: _source(path, table, key, step) for key, step in table.all_steps.items()}
    return Manifest(path, table, sources)


def manifests_digest(manifests: Sequence[Manifest]) -> str:
    """A digest that changes whenever what the manifests would run does."""
    parts = []
    for manifest in manifests:
        parts += [repr(manifest.table), *manifest.sources.values()]
        steps = manifest.table.all_steps.values()
        options = manifest.table.options + [option for step in steps for option in step.options]
        text = " ".join(str(getattr(option, "value", option)) for option in options)
        # The driver itself reads the headers in the folders that -I names. They are in no source.
        for folder in re.findall(r"(?:^| )-I *(\S+)", text):
            parts.append(folder_digest(Path(folder), (".h", ".cl", ".inc", ".clh")))
    return digest_of(parts)


def _parse(path: Path) -> ManifestTable:
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"a manifest is at most {MAX_MANIFEST_BYTES >> 20} MiB")
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), ManifestTable)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8, as TOML must be: save it so") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(str(error)) from None
    except msgspec.ValidationError as error:
        raise InputError(_with_legal_keys(str(error)).replace("`$.", "`")) from None


def _with_legal_keys(message: str) -> str:
    if not message.startswith("Object contains unknown field"):
        return message
    # msgspec names the place as in `$.kernel[0]`, and names none at the top level.
    place = re.search(r" - at `\$\S*\.(\w+)(\[[\d.]+\])?`$", message)
    table = _TABLES.get(place[1] if place else "", ManifestTable)
    return f"{message}. The keys there are {', '.join(table.__struct_fields__)}"


def _source(path: Path, table: ManifestTable, key: str, kernel: KernelTable) -> str:
    def beside(name: str) -> Path:
        return path.parent / Path(name.replace("\\", "/")).expanduser()

    for folder in table.include:
        if not beside(folder).is_dir():
            raise InputError(f"include: {beside(folder)} is no folder")
    with at_key(f"{key}.source" if kernel.source else "source"):
        if not (name := kernel.source or table.source):
            raise InputError("it is missing")
        try:
            return read_source(beside(name), [beside(folder) for folder in table.include])
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
