"""From a spec to its implementation, by the function that its kind names."""

import functools
from typing import cast

from suite.adapters.interface import Implementation
from suite.adapters.isolated import Isolated
from suite.adapters.kinds import imported
from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.python_file import PythonFile
from suite.adapters.rules import flushes_in_float16
from suite.adapters.spec import Spec
from suite.adapters.tuned import Tuned
from suite.adapters.tunings import TunedManifest, entries_of
from suite.backend.interface import Backend


def load_implementation(spec: Spec, context: Backend) -> Implementation:
    return cast(Implementation, imported(spec.kind.load)(spec, context))


def load_tuned(spec: Spec, context: Backend) -> Implementation:
    return Tuned(context, spec.options, entries_of(spec, context.info))


def load_manifests(spec: Spec, context: Backend) -> Implementation:
    if spec.tuning:
        return TunedManifest(spec.manifests, context, entries_of(spec, context.info))
    # Checking the arguments takes a second build. For `stock`, the suite's own tests do that.
    return ManifestKernels(spec.manifests, context, checks_arguments=spec.is_users_own)


def load_python_file(spec: Spec, context: Backend) -> Implementation:
    assert spec.path is not None
    make = functools.partial(PythonFile, spec.path, flushes_in_float16(context.info))
    return Isolated(make, context)


def load_peer(spec: Spec, context: Backend) -> Implementation:
    return cast(Implementation, imported(spec.kind.peer)(*spec.options))
