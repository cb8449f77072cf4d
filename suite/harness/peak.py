"""The device's copy rate, which is the yardstick for every layer."""

import copy
from dataclasses import replace

import numpy as np
import pyopencl as cl

from suite.adapters.layout import layout_of
from suite.adapters.opencl import LaunchCase
from suite.datasets import values
from suite.harness.result import Result, contained
from suite.harness.sample import Sample
from suite.harness.timing import Sampler, measure
from suite.harness.validation import judged
from suite.impl.context import Context
from suite.impl.copy import plan_copy
from suite.impl.tuning import tuning_for
from suite.reference.layer import Call, Layer
from suite.runs.device import DeviceInfo
from suite.runs.record import Key
from suite.tensor.info import TensorInfo

# The driver's own copy; ours with ordinary loads and stores; ours as the layers move data.
DRIVER_COPY, PLAIN_COPY, STREAMING_COPY = "buffer_copy", "plain_kernel", "streaming_kernel"

_COPY = Layer(copy.copy, ("src",), ("dst",))


def copy_methods(device: DeviceInfo) -> list[str]:
    streams = tuning_for(device).stream_bytes is not None
    return [DRIVER_COPY, PLAIN_COPY, *[STREAMING_COPY] * streams]


def measure_copy(key: Key, context: Context, method: str, count: int, sampler: Sampler) -> Result:
    def attempt() -> Result:
        prepared = _Copy(context, method, count)
        data = values.normal(np.random.default_rng(0), (count,))
        sample = Sample(_COPY, Call({"src": data}), {"dst": data})
        prepared.load(sample.call.inputs, sample.poison())
        prepared.run()
        result = judged(key, sample, prepared.read(), prepared.rules)
        if result.record.verdict.fails():
            return result
        timing = measure(prepared, sampler, 2 * data.nbytes)
        return result.amended(timing=timing)

    return contained(key, attempt)


class _Copy(LaunchCase):
    def __init__(self, context: Context, method: str, count: int) -> None:
        tuning = context.tuning
        if method == PLAIN_COPY:
            tuning = replace(tuning, stream_bytes=None)
        launches = [] if method == DRIVER_COPY else plan_copy(tuning, count)
        layout = layout_of(TensorInfo((count,), "float32"))
        super().__init__(context, launches, {"src": layout, "dst": layout})

    def enqueue(self) -> list[cl.Event]:
        if self.launches:
            return super().enqueue()
        src, dst = self.buffers["src"].buffer, self.buffers["dst"].buffer
        return [cl.enqueue_copy(self.context.queue, dst, src)]
