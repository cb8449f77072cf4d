"""What a run must know of an implementation before any case: its layers, and its digest.

A file with a mistake is refused here. Python files and peers are asked in a process of their own.
"""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from suite.adapters.blame import BAD_INPUT
from suite.adapters.child import Child
from suite.adapters.dependencies import dependencies_of
from suite.adapters.ggml import options as ggml
from suite.adapters.ggml.adapter import Ggml
from suite.adapters.ggml.linking import ggml_libraries
from suite.adapters.manifest.digest import manifests_digest
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.spec import SUITE_FOLDER, Spec
from suite.digests import digest_of, file_digest, folder_digest
from suite.errors import ImplementationError, InputError, UnsupportedError
from suite.libraries import library_digests, loaded_libraries, with_dependencies
from suite.reference import LAYERS
from suite.runs.device import DeviceInfo
from suite.runs.record import CANNOT_START, Verdict

# The parts of the suite whose code decides what a built-in implementation does.
_UNDER_BUILTINS = ("adapters", "impl", "devices", "agent", "runs", "tensor")
_SHORTEST_START_TIMEOUT = 60
# ggml exits with these words where GGML_OPENCL_PLATFORM or GGML_OPENCL_DEVICE names another.
_GGML_WANTS_ANOTHER = re.compile(r"ggml_opencl: no (platform|device) matching.*")


class Refusal(msgspec.Struct, frozen=True):
    """The one result of an implementation that cannot start, or does not serve the device."""

    verdict: Verdict
    detail: str
    causes: tuple[str, ...] = ()


class Offer(msgspec.Struct, frozen=True):
    digest: str  # changes whenever what would run does
    layers: tuple[str, ...] | None = None  # None for all
    refusal: Refusal | None = None
    tuning: str = ""  # the file
    libraries: dict[str, str] = {}  # a digest of each that the user's code loaded

    def includes(self, layer: str) -> bool:
        return self.layers is None or layer in self.layers


def tuned_specs(specs: list[Spec], files: Sequence[str], device: DeviceInfo) -> list[Spec]:
    """Each with its own among the --tuning files. Checking those imports the kernels' plans."""
    if not files:
        return specs
    child = Child(_Questions, os.environ, quiet=True)
    try:
        return list(child.call("of_tunings", specs, files, device))
    except ImplementationError as error:
        raise InputError(f"--tuning: {error.detail}") from None
    finally:
        child.close()


def offer_of(spec: Spec, environment: Mapping[str, str], timeout: float) -> Offer:
    if spec.tuning:
        plain = offer_of(replace(spec, tuning=None), environment, timeout)
        digest = digest_of([plain.digest, spec.tuning_digest])
        return msgspec.structs.replace(plain, digest=digest, tuning=str(spec.tuning))
    if spec.name == "tuned":
        return Offer(_builtin_digest(spec, folder_digest(SUITE_FOLDER / "impl")))
    if spec.has_kernels:
        manifests = [load_manifest(path) for path in spec.manifests]
        digest = manifests_digest(manifests)
        layers = tuple(each.table.layer for each in manifests)
        return Offer(digest if spec.path else _builtin_digest(spec, digest), layers)

    return _asked_offer(spec, environment, max(timeout, _SHORTEST_START_TIMEOUT))


def _asked_offer(spec: Spec, environment: Mapping[str, str], seconds: float) -> Offer:
    if spec.name == "ggml":
        # Where the build lies does not count: its libraries do.
        options = tuple(option for option in spec.options if not option.startswith("lib="))
        own, question = _builtin_digest(replace(spec, options=options)).encode(), "of_ggml"
    elif spec.path:
        try:
            compile(own := spec.path.read_bytes(), spec.path, "exec")
        except (SyntaxError, ValueError, OSError) as error:
            raise InputError(f"--impl {spec.path}: {error}") from None
        question = "of_file"
    else:
        own, question = _builtin_digest(spec, *spec.package_versions()).encode(), "of_peer"
    child = Child(_Questions, environment, quiet=True)
    try:
        answer: _Answer = child.call(question, spec, timeout=seconds)
    except (UnsupportedError, ImplementationError, TimeoutError) as error:
        if spec.name == "ggml":
            return _refused_ggml(spec, own, error, seconds)
        return Offer(digest_of([own]), refusal=_refusal(error, seconds))
    finally:
        child.close()
    names = answer.layers
    offered = None if names is None else tuple(name for name in LAYERS if name in names)
    digest = digest_of([own, *answer.dependencies, *answer.libraries.values()])
    return Offer(digest, offered, libraries=answer.libraries)


def _refused_ggml(spec: Spec, own: bytes, error: Exception, seconds: float) -> Offer:
    if isinstance(error, ImplementationError):
        if error.cause == BAD_INPUT:
            raise InputError(f"--impl {spec.text}: {error.detail}") from None
        if words := _GGML_WANTS_ANOTHER.search(error.detail):
            error = UnsupportedError(words[0])
    assert spec.path is not None
    # What it loaded is unknown, so the build's files stand for that.
    places = spec.path, *sorted(spec.path.glob("ggml-*"))
    files = [file_digest(file) for place in places for file in ggml.libraries(place, "ggml*")]
    return Offer(digest_of([own, *files]), Ggml.layers, _refusal(error, seconds))


def _refusal(error: Exception, seconds: float) -> Refusal:
    if isinstance(error, ImplementationError):
        verdict = Verdict.CRASH if error.crashed else Verdict.FAIL
        return Refusal(verdict, f"{CANNOT_START}: {error.detail}", (CANNOT_START,))
    if isinstance(error, TimeoutError):
        detail = f"{CANNOT_START}: it was still loading after {seconds:g} s"
        return Refusal(Verdict.TIMEOUT, detail, (CANNOT_START,))
    return Refusal(Verdict.UNSUPPORTED, str(error))


def _builtin_digest(spec: Spec, *own: str) -> str:
    shared = [folder_digest(SUITE_FOLDER / part, (".py",)) for part in _UNDER_BUILTINS]
    shared.append(file_digest(SUITE_FOLDER / "sources.py"))
    return digest_of([spec.name, *spec.options, *own, *shared])


class _Answer(NamedTuple):
    layers: Sequence[str] | None  # None for all
    dependencies: Sequence[str]  # whatever else belongs in the digest
    libraries: dict[str, str]


class _Questions:
    """They are asked in a process of their own."""

    def of_peer(self, spec: Spec) -> _Answer:
        module = importlib.import_module(f"suite.adapters.peers.{spec.name}")
        layers = module.Peer(*spec.options).layers
        return _Answer(layers and list(layers), [], {})

    def of_tunings(self, *arguments: object) -> object:
        return importlib.import_module("suite.adapters.tunings").with_tunings(*arguments)

    def of_ggml(self, spec: Spec) -> _Answer:
        assert spec.path is not None
        earlier = loaded_libraries()
        layers = Ggml(ggml.options_of(spec.options)).layers
        # macOS does not tell what is loaded.
        own = ggml_libraries() or ggml.libraries(spec.path, "ggml*")
        return _Answer(layers, [], library_digests(with_dependencies(own) - earlier))

    def of_file(self, spec: Spec) -> _Answer:
        assert spec.path is not None
        layers, others, libraries = dependencies_of(spec.path)
        return _Answer(layers, others, library_digests(libraries))
