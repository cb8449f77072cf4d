"""The kinds of implementation that --impl can name. A new kind is one more entry of `KINDS`."""

import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from suite.adapters import bridge_options


@dataclass(frozen=True)
class ImplementationKind:
    """Code is named as "module:name" within this package, and imported only if a run uses it."""

    survey: str  # (spec, device, timeout) -> Offer. It must not load OpenCL in its own process
    load: str  # (spec, backend) -> Implementation
    peer: str = ""  # a peer's class, which takes the options as its arguments
    usage: str = ""  # how help and errors show it, if not by its bare name
    has_kernels: bool = False  # the suite itself builds and launches its OpenCL kernels
    is_bridge: bool = False  # the user compiles it, perhaps for the machine of an --agent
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


_peer = partial(ImplementationKind, "survey:survey_peer", "loading:load_peer")
_manifests = partial(
    ImplementationKind, "survey:survey_manifests", "loading:load_manifests", has_kernels=True
)
KINDS = {  # the keys are names or, for the user's own files, suffixes
    "tuned": ImplementationKind(
        "survey:survey_tuned",
        "loading:load_tuned",
        has_kernels=True,
        is_tunable=True,
        switches=(("soft-divide",), ("no-fma",), ("portable-dot",), ("cpu-shape", "gpu-shape")),
    ),
    "stock": _manifests(),
    "numpy": _peer("peers.numpy:NumPy", packages=("numpy", "gguf")),
    "onnxruntime": _peer(
        "peers.onnxruntime:OnnxRuntime", packages=("onnxruntime", "onnx"), extra="peers"
    ),
    "torch": _peer(
        "peers.torch:PyTorch",
        packages=("torch",),
        extra="torch",
        switches=(("cpu", "cuda"), ("compile", "dense")),
    ),
    "litert": _peer(
        "peers.litert:LiteRT",
        packages=("ai_edge_litert",),
        extra="peers",
        switches=(("default", "builtin", "reference"),),
    ),
    "gguf": _peer("peers.gguf:GgufPackage", packages=("gguf",)),
    "ggml": ImplementationKind(
        "bridge.survey:survey_ggml",
        "bridge.adapter:load",
        usage="ggml:lib=DIR",
        keys=bridge_options.GGML_KEYS,
        parse=bridge_options.parse_ggml,
        search_paths=("LD_LIBRARY_PATH", "CC"),
    ),
    "bridge": ImplementationKind(
        "bridge.survey:survey_bridge",
        "bridge.adapter:load",
        usage="bridge:lib=FILE",
        is_bridge=True,
        keys=bridge_options.BRIDGE_KEYS,
        parse=bridge_options.parse_bridge,
        search_paths=("LD_LIBRARY_PATH", "CC"),
    ),
    ".py": ImplementationKind(
        "survey:survey_python_file",
        "loading:load_python_file",
        usage="a .py file",
        search_paths=("PYTHONPATH", "LD_LIBRARY_PATH"),
    ),
    ".toml": _manifests(usage="a .toml manifest", is_tunable=True),
}
USAGE = ", ".join(kind.usage or name for name, kind in KINDS.items())


def imported(name: str) -> Any:
    """The function or class that an entry of `KINDS` names."""
    return pkgutil.resolve_name(f"suite.adapters.{name}")
