"""A digest of manifests, which changes whenever what they would run does."""

from collections.abc import Sequence

from suite.adapters.manifest.schema import Manifest
from suite.digests import digest_of, folder_digest


def manifests_digest(manifests: Sequence[Manifest]) -> str:
    parts = []
    for manifest in manifests:
        parts += [repr(manifest.table), *manifest.sources]
        # The driver reads these headers itself, so they are in no source.
        for folder in manifest.folders_in_options:
            parts.append(folder_digest(folder, (".h", ".cl", ".inc", ".clh")))
    return digest_of(parts)
