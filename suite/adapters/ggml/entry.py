"""How ggml is surveyed and loaded: the functions of its entry in suite/adapters/kinds.py."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace

from suite.adapters.ggml.adapter import Ggml
from suite.adapters.ggml.linking import ggml_libraries
from suite.adapters.ggml.options import libraries, options_of
from suite.adapters.interface import Implementation
from suite.adapters.isolated import Isolated
from suite.adapters.offer import Offer, Started, StartFailure, builtin_digest, offer_from_child
from suite.adapters.rules import flushes_in_float16
from suite.adapters.spec import Spec
from suite.backend.interface import Backend
from suite.digests import digest_of, file_digest
from suite.libraries import library_digests, with_dependencies
from suite.runs.record import Verdict

# ggml exits with these words where GGML_OPENCL_PLATFORM or GGML_OPENCL_DEVICE names another device.
_WANTS_ANOTHER_DEVICE = re.compile(r"ggml_opencl: no (platform|device) matching.*")


def load(spec: Spec, context: Backend) -> Implementation:
    flushes = flushes_in_float16(context.info)
    return Isolated(functools.partial(Ggml, options_of(spec.options), flushes))


def survey(spec: Spec, environment: Mapping[str, str], timeout: float) -> Offer:
    # The first option is the build's folder. The digest covers its libraries, and not its place.
    digest = builtin_digest(replace(spec, options=spec.options[1:]))
    offer = offer_from_child(
        f"{__name__}:_start", spec, digest, environment, timeout, checks_options=True
    )
    if not (failure := offer.refusal):
        return offer
    if words := _WANTS_ANOTHER_DEVICE.search(failure.detail):
        failure = StartFailure(Verdict.UNSUPPORTED, words[0])
    # Which libraries it had loaded is unknown, so the digest covers all of the build's.
    build = options_of(spec.options).folder
    folders = build, *sorted(build.glob("ggml-*"))
    files = [file_digest(file) for folder in folders for file in libraries(folder, "ggml*")]
    return Offer(digest_of([digest, *files]), Ggml.layers, failure)


def _start(spec: Spec) -> Started:
    options = options_of(spec.options)
    layers = Ggml(options).layers
    own = ggml_libraries() or libraries(options.folder, "ggml*")  # macOS lists none as loaded
    return Started(layers, libraries=library_digests(with_dependencies(own)))
