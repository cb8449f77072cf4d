"""The device's copy rate, which is the yardstick for every layer."""

from dataclasses import replace

import numpy as np
import pyopencl as cl

from suite.adapters.layout import layout_of
from suite.adapters.opencl import LaunchCase
from suite.datasets import values
from suite.harness.result import Result, contained
from suite.harness.rounds import Rounds, Subject
from suite.harness.timing import Sampler
from suite.impl.context import Context
from suite.impl.copy import plan_copy
from suite.impl.tuning import tuning_for
from suite.reference.layer import Call, Layer
from suite.runs.device import DeviceInfo
from suite.runs.record import Key
from suite.tensor.info import TensorInfo

# The driver's own copy; ours with ordinary loads and stores; ours as the layers move data.
DRIVER_COPY, PLAIN_COPY, STREAMING_COPY = "buffer_copy", "plain_kernel", "streaming_kernel"

_COPY = Layer(lambda src: src, ("src",), ("dst",))


def copy_methods(device: DeviceInfo) -> list[str]:
    streams = tuning_for(device).stream_bytes is not None
    return [DRIVER_COPY, PLAIN_COPY, *[STREAMING_COPY] * streams]


def measure_copy(
    key: Key, context: Context, method: str, count: int, rounds: Rounds, sampler: Sampler
) -> Result:
    def call() -> Call:
        return Call({"src": values.normal(np.random.default_rng(0), (count,))})

    subject = rounds.shared(key.layer, Subject(_COPY, call))
    return contained(
        key, lambda: rounds.time(key, subject, lambda _: _Copy(context, method, count), sampler)
    )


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
