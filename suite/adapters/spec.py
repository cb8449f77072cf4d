"""--impl [LABEL=]NAME[:OPTION,...]: parsed and checked without loading the implementation."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import suite
from suite.adapters.ggml import options as ggml
from suite.errors import InputError

DEFAULT_IMPLEMENTATIONS = ("tuned", "stock")
SUITE_FOLDER = Path(suite.__file__).resolve().parent
STOCK_FOLDER = Path(__file__).parent / "stock"
# The label of records that are about the driver itself.
DRIVER_LABEL = "driver"


@dataclass(frozen=True)
class _Builtin:
    options: tuple[tuple[str, ...], ...] = ()  # at most one from each group
    packages: tuple[str, ...] = ()
    extra: str = ""


_BUILTINS = {
    "tuned": _Builtin(
        (("soft-divide",), ("no-fma",), ("portable-dot",), ("cpu-shape", "gpu-shape"))
    ),
    "stock": _Builtin(),
    "numpy": _Builtin(packages=("numpy", "gguf")),
    "onnxruntime": _Builtin(packages=("onnxruntime", "onnx"), extra="peers"),
    "torch": _Builtin((("cpu", "cuda"), ("compile", "dense")), ("torch",), "torch"),
    "litert": _Builtin((("default", "builtin", "reference"),), ("ai_edge_litert",), "peers"),
    "gguf": _Builtin(packages=("gguf",)),
}
FILE_SUFFIXES = (".py", ".toml")
_LABEL = re.compile(r"\w[\w.:,+-]*", re.ASCII)


@dataclass(frozen=True)
class Spec:
    text: str  # as typed
    label: str
    name: str  # a built-in name, or a file's suffix
    options: tuple[str, ...] = ()
    path: Path | None = None  # of the user's own code: a file, or ggml's folder
    # The --tuning file that is for it and the device, and a digest of what that sets.
    tuning: Path | None = None
    tuning_digest: str = ""
    tuning_notes: tuple[str, ...] = ()  # they name what is left out of an outdated file

    @property
    def has_kernels(self) -> bool:
        return self.name in ("tuned", "stock", ".toml")

    @property
    def manifests(self) -> list[Path]:
        if self.name == "stock":
            return sorted(STOCK_FOLDER.glob("*.toml"))
        return [self.path] if self.path and self.name == ".toml" else []

    def package_versions(self) -> list[str]:
        """Of a peer. One that is not installed is refused."""
        return [_version(self.name, package) for package in _BUILTINS[self.name].packages]


def parse_specs(texts: Sequence[str]) -> list[Spec]:
    specs = [_parse(text) for text in texts or DEFAULT_IMPLEMENTATIONS]
    labels = [spec.label for spec in specs]
    for label in labels:
        if labels.count(label) > 1 or label == DRIVER_LABEL:
            raise InputError(f"--impl: the label {label} is taken; give another, as LABEL=NAME")
    return specs


def _parse(text: str) -> Spec:
    label, separator, name = text.partition("=")
    if not separator or ggml.START.match(text) or Path(text).is_file():
        label, name = "", text
    if label and not _LABEL.fullmatch(label):
        raise InputError(f"--impl {text}: a label is letters, digits and . : , + - _")
    if name.lower().partition(":")[0] == "ggml":
        return _ggml(text, label, ggml.split(name.partition(":")[2]))
    path = Path(name).expanduser()
    if path.suffix.lower() in FILE_SUFFIXES:
        if not path.is_file():
            raise InputError(f"--impl {name}: no such file")
        stem = re.sub(r"[^\w.+-]|^\W", "_", path.stem, flags=re.ASCII)
        return Spec(text, label or stem, path.suffix.lower(), path=path.resolve())

    builtin, _, listed = name.lower().partition(":")
    if builtin not in _BUILTINS:
        raise InputError(
            f"--impl {text}: unknown implementation. Give one of {', '.join(_BUILTINS)}, "
            "ggml:lib=DIR, a .py file, or a .toml manifest (a .cl file needs one; "
            "`clquant examples` writes some)"
        )
    options = tuple(option.strip() for option in listed.split(",") if option.strip())
    groups = _BUILTINS[builtin].options
    if sum(not set(group).isdisjoint(options) for group in groups) != len(options):
        offered = ", ".join(" or ".join(group) for group in groups) or "none"
        raise InputError(f"--impl {text}: the options of {builtin} are: {offered}")
    own_label = f"{builtin}:{','.join(options)}" if options else builtin
    return Spec(text, label or own_label, builtin, options)


def _ggml(text: str, label: str, options: tuple[str, ...]) -> Spec:
    try:
        folder = ggml.options_of(options).folder
    except InputError as error:
        raise InputError(f"--impl {text}: {error}") from None
    others = [each for each in options if not each.startswith("lib=")]
    shown = ",".join(each.removeprefix("backend=").replace("=", "-") for each in others)
    own_label = f"ggml:{shown}" if shown else "ggml"
    return Spec(text, label or own_label, "ggml", (f"lib={folder}", *others), folder)


def _version(name: str, package: str) -> str:
    if importlib.util.find_spec(package) is None:
        extra = _BUILTINS[name].extra
        raise InputError(
            f"--impl {name} needs {package}, from the `{extra}` extra: "
            f'pip install ".[{extra}]" in a checkout'
        )
    owners = importlib.metadata.packages_distributions().get(package, [])
    return " ".join(importlib.metadata.version(owner) for owner in owners)
