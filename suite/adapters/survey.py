"""What a run must know of an implementation before any case: its layers, and its digest.

A file with a mistake is refused here. Python files and peers are asked in a process of their own.
"""

import importlib
import importlib.metadata
import modulefinder
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from suite.adapters.child import Child
from suite.adapters.ggml import options as ggml
from suite.adapters.ggml.adapter import Ggml
from suite.adapters.manifest.schema import Manifest, load_manifest
from suite.adapters.python_file import PythonFile
from suite.adapters.spec import SUITE_FOLDER, Spec
from suite.digests import digest_of, file_digest, folder_digest
from suite.errors import ImplementationError, InputError, UnsupportedError
from suite.reference.layer import LAYERS
from suite.runs.device import DeviceInfo
from suite.runs.record import Verdict

# The parts of the suite whose code decides what a built-in implementation does.
_UNDER_BUILTINS = ("adapters", "impl", "devices", "agent", "runs", "tensor")
_SHORTEST_IMPORT_TIMEOUT = 60


class Refusal(msgspec.Struct, frozen=True):
    """The result of every case, for an implementation that cannot even be loaded."""

    verdict: Verdict
    detail: str
    causes: tuple[str, ...] = ()


class Offer(msgspec.Struct, frozen=True):
    digest: str  # changes whenever what would run does
    layers: tuple[str, ...] | None = None  # None for all
    refusal: Refusal | None = None
    tuning: str = ""  # the file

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


def manifests_digest(manifests: Sequence[Manifest]) -> str:
    return digest_of(part for each in manifests for part in _manifest_parts(each))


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

    if spec.name == "ggml":
        assert spec.path is not None
        files = map(file_digest, ggml.libraries(spec.path, "ggml*"))
        own, question = [_builtin_digest(spec, *files).encode()], ("of_ggml", spec)
    elif spec.path:
        try:
            compile(source := spec.path.read_bytes(), spec.path, "exec")
        except (SyntaxError, ValueError, OSError) as error:
            raise InputError(f"--impl {spec.path}: {error}") from None
        own, question = [source], ("of_file", spec)
    else:
        own = [_builtin_digest(spec, *spec.package_versions()).encode()]
        question = "of_peer", spec
    child, seconds = (
        Child(_Questions, environment, quiet=True),
        max(timeout, _SHORTEST_IMPORT_TIMEOUT),
    )
    try:
        names, dependencies = child.call(*question, timeout=seconds)
    except (UnsupportedError, ImplementationError, TimeoutError) as error:
        if spec.name == "ggml" and isinstance(error, ImplementationError) and not error.crashed:
            raise InputError(f"--impl {spec.text}: {error.detail}") from None
        return Offer(digest_of(own), refusal=_refusal(error, seconds))
    finally:
        child.close()
    offered = None if names is None else tuple(name for name in LAYERS if name in names)
    return Offer(digest_of([*own, *dependencies]), offered)


def _refusal(error: Exception, seconds: float) -> Refusal:
    if isinstance(error, ImplementationError):
        verdict = Verdict.CRASH if error.crashed else Verdict.FAIL
        return Refusal(verdict, f"while it was imported: {error.detail}", (error.cause,))
    if isinstance(error, TimeoutError):
        return Refusal(Verdict.TIMEOUT, f"its import did not end in {seconds:g} s", ("hung",))
    return Refusal(Verdict.UNSUPPORTED, str(error))


def _builtin_digest(spec: Spec, *own: str) -> str:
    shared = [folder_digest(SUITE_FOLDER / part, (".py",)) for part in _UNDER_BUILTINS]
    shared.append(file_digest(SUITE_FOLDER / "sources.py"))
    return digest_of([spec.name, *spec.options, *own, *shared])


def _manifest_parts(manifest: Manifest) -> Iterator[str]:
    yield repr(manifest.table)
    yield from manifest.sources
    # The driver reads these headers itself, so they are in no source.
    for folder in manifest.folders_in_options:
        yield folder_digest(folder, (".h", ".cl", ".inc", ".clh"))


class _Questions:
    """Each gives the layers, or None for all, and whatever belongs in the digest besides."""

    def of_peer(self, spec: Spec) -> tuple[list[str] | None, list[str]]:
        module = importlib.import_module(f"suite.adapters.peers.{spec.name}")
        layers = module.Peer(*spec.options).layers
        return layers and list(layers), []

    def of_tunings(self, *arguments: object) -> object:
        return importlib.import_module("suite.adapters.tunings").with_tunings(*arguments)

    def of_ggml(self, spec: Spec) -> tuple[list[str] | None, list[str]]:
        return list(Ggml(ggml.options_of(spec.options)).layers), []

    def of_file(self, spec: Spec) -> tuple[list[str] | None, list[str]]:
        assert spec.path is not None
        return _ask_file(spec.path)


def _ask_file(path: Path) -> tuple[list[str] | None, list[str]]:
    """The file's functions, and a digest or version of each thing that it depends on."""
    files, before = set[Path](), set(sys.modules)

    def note_file(event: str, arguments: tuple[Any, ...]) -> None:
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_read or event == "ctypes.dlopen") and isinstance(arguments[0], str | Path):
            files.add(Path(arguments[0]).absolute())

    sys.addaudithook(note_file)
    layers = PythonFile(path).layers
    imported = {name: sys.modules[name] for name in sys.modules.keys() - before}
    # This finds the helpers that a function imports only when it is called.
    finder = modulefinder.ModuleFinder(
        [each for each in sys.path if _is_users_own(Path(each))], excludes=["suite"]
    )
    found = set(files)
    finder.run_script(str(path))
    modules = [*imported.values(), *finder.modules.values()]
    found |= {Path(name) for each in modules if (name := getattr(each, "__file__", None))}
    own = {each.resolve() for each in found if _is_users_own(each) and each.is_file()} - {path}
    digests = [file_digest(each) for each in own if each.suffix != ".pyc"]

    owners = importlib.metadata.packages_distributions()
    packages = {owner for name in (*imported, *finder.badmodules) for owner in owners.get(name, ())}
    versions = [f"{each} {importlib.metadata.version(each)}" for each in packages]
    return list(layers or ()), sorted(digests + versions)


def _is_users_own(path: Path) -> bool:
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    others = [*installed, str(SUITE_FOLDER), "/proc", "/sys", "/dev", "/etc"]
    return not any(path.resolve().is_relative_to(Path(each).resolve()) for each in others)
