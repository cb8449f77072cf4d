"""The kinds of implementation that --impl can name. A new kind is one more entry of `KINDS`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from suite.adapters.ggml import options as ggml


@dataclass(frozen=True)
class ImplementationKind:
    """Functions are named as "module:name", so that a run imports only the kinds that it uses."""

    survey: str  # (spec, environment, timeout) -> Offer. It must not load OpenCL in its own process
    load: str  # (spec, backend) -> Implementation
    usage: str = ""  # how help and errors show it, if not by its bare name
    has_kernels: bool = False  # the suite itself builds and launches its OpenCL kernels
    is_tunable: bool = False
    # Options without a value, in sets whose members exclude each other.
    switches: tuple[tuple[str, ...], ...] = ()
    # Options of the form KEY=VALUE. `parse` checks the text after the colon, and returns the
    # options, their part of the label, and the place of the user's own code.
    keys: Collection[str] = ()
    parse: Callable[[str], tuple[tuple[str, ...], str, Path]] | None = None
    packages: tuple[str, ...] = ()  # it needs these, and their versions are part of its digest
    extra: str = ""  # the extra of clquant that installs them
    search_paths: tuple[str, ...] = ()  # environment variables that a replay needs


def _peer(
    *packages: str, extra: str = "", switches: tuple[tuple[str, ...], ...] = ()
) -> ImplementationKind:
    """A module of suite/adapters/peers/ that has the entry's name, and a class `Peer`."""
    return ImplementationKind(
        "suite.adapters.survey:survey_peer",
        "suite.adapters.loading:load_peer",
        switches=switches,
        packages=packages,
        extra=extra,
    )


# By name or, for the user's own files, by suffix.
KINDS = {
    "tuned": ImplementationKind(
        "suite.adapters.survey:survey_tuned",
        "suite.adapters.loading:load_tuned",
        has_kernels=True,
        is_tunable=True,
        switches=(("soft-divide",), ("no-fma",), ("portable-dot",), ("cpu-shape", "gpu-shape")),
    ),
    "stock": ImplementationKind(
        "suite.adapters.survey:survey_manifests",
        "suite.adapters.loading:load_manifests",
        has_kernels=True,
    ),
    "numpy": _peer("numpy", "gguf"),
    "onnxruntime": _peer("onnxruntime", "onnx", extra="peers"),
    "torch": _peer("torch", extra="torch", switches=(("cpu", "cuda"), ("compile", "dense"))),
    "litert": _peer(
        "ai_edge_litert", extra="peers", switches=(("default", "builtin", "reference"),)
    ),
    "gguf": _peer("gguf"),
    "ggml": ImplementationKind(
        "suite.adapters.ggml.entry:survey",
        "suite.adapters.ggml.entry:load",
        usage="ggml:lib=DIR",
        keys=ggml.KEYS,
        parse=ggml.parse,
        search_paths=("LD_LIBRARY_PATH",),
    ),
    ".py": ImplementationKind(
        "suite.adapters.survey:survey_python_file",
        "suite.adapters.loading:load_python_file",
        usage="a .py file",
        search_paths=("PYTHONPATH", "LD_LIBRARY_PATH"),
    ),
    ".toml": ImplementationKind(
        "suite.adapters.survey:survey_manifests",
        "suite.adapters.loading:load_manifests",
        usage="a .toml manifest",
        has_kernels=True,
        is_tunable=True,
    ),
}
USAGE = ", ".join(kind.usage or name for name, kind in KINDS.items())
