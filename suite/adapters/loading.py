"""From a spec to its implementation. A package is imported only when it is asked for."""

import functools
import importlib
from collections.abc import Callable

from suite.adapters.ggml.adapter import Ggml
from suite.adapters.ggml.options import options_of
from suite.adapters.interface import Implementation
from suite.adapters.isolated import Isolated
from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.python_file import PythonFile
from suite.adapters.rules import flushes_in_float16
from suite.adapters.spec import Spec
from suite.adapters.tuned import Tuned
from suite.adapters.tunings import TunedManifest, entries_of
from suite.backend.interface import Backend


def load_implementation(spec: Spec, context: Backend) -> Implementation:
    if spec.name == "tuned":
        return Tuned(context, spec.options, entries_of(spec, context.info))
    if spec.tuning:
        return TunedManifest(spec.manifests, context, entries_of(spec, context.info))
    if spec.has_kernels:
        # The check takes a second build, and the suite's tests make it for `stock`.
        return ManifestKernels(spec.manifests, context, checks_arguments=spec.name != "stock")
    if spec.name == "ggml":
        options = options_of(spec.options)
        return Isolated(functools.partial(Ggml, options, flushes_in_float16(context.info)))
    if spec.path:
        return Isolated(functools.partial(PythonFile, spec.path, flushes_in_float16(context.info)))
    module = importlib.import_module(f"suite.adapters.peers.{spec.name}")
    peer: Callable[..., Implementation] = module.Peer
    return peer(*spec.options)
