"""From a spec to its implementation. A peer's package is imported only when it is asked for."""

import importlib
from collections.abc import Callable

from suite.adapters.interface import Implementation
from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.python_file import PythonFile
from suite.adapters.spec import STOCK_FOLDER, Spec
from suite.adapters.tuned import Tuned
from suite.impl.context import Context


def load_implementation(spec: Spec, context: Context) -> Implementation:
    if spec.path:
        return (
            PythonFile(spec.path) if spec.name == ".py" else ManifestKernels([spec.path], context)
        )
    if spec.name == "tuned":
        return Tuned(context, spec.options)
    if spec.name == "stock":
        return ManifestKernels(sorted(STOCK_FOLDER.glob("*.toml")), context)
    module = importlib.import_module(f"suite.adapters.peers.{spec.name}")
    peer: Callable[..., Implementation] = module.Peer
    return peer(*spec.options)
