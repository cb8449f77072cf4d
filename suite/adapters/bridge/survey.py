"""Finds out a bridge's `Offer`. The bridge is opened from a child process, which loads OpenCL."""

import re
from dataclasses import replace

from suite.adapters.bridge.source import SOURCE_FOLDER
from suite.adapters.bridge_options import ggml_libraries
from suite.adapters.offer import Offer, StartFailure, builtin_digest, offer_from_child
from suite.adapters.spec import Spec
from suite.devices.survey import Device
from suite.digests import digest_of, file_digest, folder_digest
from suite.runs.record import Verdict

GGML_LAYERS = "matmul_gguf", "matmul_gguf_experts", "dequantize_gguf", "quantize_gguf"
_START = "suite.adapters.bridge.adapter:start"
# ggml exits with these words where GGML_OPENCL_PLATFORM or GGML_OPENCL_DEVICE names another device.
_WANTS_ANOTHER_DEVICE = re.compile(r"ggml_opencl: no (platform|device) matching.*")


def survey_bridge(spec: Spec, device: Device, timeout: float) -> Offer:
    digest = digest_of(spec.options[1:])  # the first option is the path, which must not count
    offer = offer_from_child(_START, spec, device, timeout, to_digest=digest)
    if offer.refusal and not device.agent and spec.path:  # it has reported no library
        return Offer(digest_of([digest, file_digest(spec.path.expanduser())]), None, offer.refusal)
    return offer


def survey_ggml(spec: Spec, device: Device, timeout: float) -> Offer:
    assert spec.path is not None
    digest = builtin_digest(replace(spec, options=spec.options[1:]), folder_digest(SOURCE_FOLDER))
    offer = offer_from_child(_START, spec, device, timeout, to_digest=digest)
    if (failure := offer.refusal) is None:
        return offer
    if match := _WANTS_ANOTHER_DEVICE.search(failure.detail):
        failure = StartFailure(Verdict.UNSUPPORTED, detail=match.group())
    # It failed before it reported its libraries, so the digest covers all in the build.
    folders = spec.path, *sorted(spec.path.glob("ggml-*"))
    files = [file_digest(file) for folder in folders for file in ggml_libraries(folder, "ggml*")]
    return Offer(digest_of([digest, *files]), GGML_LAYERS, failure)
