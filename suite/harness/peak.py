"""The device's yardsticks: its copy rate for every layer, and its arithmetic peak for products."""

import math
from dataclasses import dataclass, replace

import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.layout import layout_of
from suite.adapters.opencl import OpenCLCase, Plan, require_runnable
from suite.backend.interface import Backend, Work
from suite.backend.launch import Launch
from suite.datasets import values
from suite.errors import UnsupportedError
from suite.harness.result import Result, contained
from suite.harness.rounds import Rounds
from suite.harness.subject import Subject
from suite.impl.skeletons.map.copy import plan_copy
from suite.impl.skeletons.product.dot_check import checked_target
from suite.impl.skeletons.product.peak import ONES_BYTES, plan_peak
from suite.impl.tuning import Target, target_for
from suite.reference.layer import Call, Layer, Role
from suite.runs.device import DeviceInfo
from suite.runs.record import ARITHMETIC_LAYER, COPY_LAYER, Key
from suite.tensor.info import TensorInfo, info_of

# Three ways to copy: the driver's, a kernel with plain stores, and one with `tuned`'s stores.
DRIVER_COPY, PLAIN_COPY, STREAMING_COPY = "buffer_copy", "plain_kernel", "streaming_kernel"

_COPIES_IN_A_ROUND = 4  # a copy is timed several times in each round, to follow a phone's heating
_COPY = Layer(lambda src: src, {"src": Role.ACTIVATION}, ("dst",))


@dataclass(frozen=True)
class Copy:
    method: str
    count: int  # of float32 elements

    @property
    def id(self) -> str:
        return f"{COPY_LAYER}-float32-{self.count}-{self.method}"


def copies_on(device: DeviceInfo, count: int) -> list[Copy]:
    methods = [DRIVER_COPY, PLAIN_COPY]
    if target_for(device).cpu_shape:  # `tuned` has kernels shaped for a CPU here
        methods.append(STREAMING_COPY)
    return [Copy(method, count) for method in methods]


def further_rounds(rounds: int) -> range:
    """Made-up round numbers for a copy's repeats within a round, since each needs its own key.

    With 3 real rounds, the numbers 3, 4 and 5 are the first repeats in rounds 0, 1 and 2.
    """
    return range(rounds, _COPIES_IN_A_ROUND * rounds)


def moment_of(copy_round: int, rounds: int) -> tuple[int, float]:
    """The real round of a copy with this round number, and the share of that round before it."""
    repeat, real_round = divmod(copy_round, rounds)
    return real_round, repeat / _COPIES_IN_A_ROUND


def measure_copy(key: Key, context: Backend, copy: Copy, rounds: Rounds) -> Result:

    def call() -> Call:
        return Call({"src": values.normal(np.random.default_rng(0), (copy.count,))})

    def prepare(problem: Problem) -> OpenCLCase:
        return _CopyCase(context, copy.method, copy.count)

    subject = rounds.shared(key.layer, Subject(_COPY, call))  # one input for every method
    return contained(key, lambda: rounds.time(key, subject, prepare, clock=context.clock))


class _CopyCase(OpenCLCase):
    def __init__(self, context: Backend, method: str, count: int) -> None:
        target = target_for(context.info)
        if method != DRIVER_COPY and not context.info.has_int64:
            raise UnsupportedError("the kernel needs 64-bit integers, which this device lacks")
        if method == PLAIN_COPY:
            target = replace(target, settings={"build.prefetch": "none"})
        launches = [] if method == DRIVER_COPY else plan_copy(target, count)
        layout = layout_of(TensorInfo((count,), "float32"))
        super().__init__(context, Plan(launches, {"src": layout, "dst": layout}))

    def _new_work(self) -> Work:
        if self.launches:
            return super()._new_work()
        src, dst = self.buffers["src"], self.buffers["dst"]  # no kernel: the driver itself copies
        return self.context.copy_work(src.memory, dst.memory, src.layout.nbytes)


@dataclass(frozen=True)
class Arithmetic:
    dtype: str

    @property
    def id(self) -> str:
        return f"{ARITHMETIC_LAYER}-{self.dtype}"


ARITHMETICS = (Arithmetic("int8"), Arithmetic("float32"))


def measure_arithmetic(
    key: Key, context: Backend, arithmetic: Arithmetic, rounds: Rounds
) -> Result:
    """The kernel's sums count its multiply-adds, so a right result proves that it did them all."""
    target = checked_target(context)
    launch, multiply_adds_per_item = plan_peak(target, arithmetic.dtype)
    ones = np.ones(ONES_BYTES // np.dtype(arithmetic.dtype).itemsize, arithmetic.dtype)
    totals = np.full(launch.global_size, multiply_adds_per_item, np.int32)
    layer = Layer(  # a made-up layer, so that the usual timing and judging apply
        lambda ones: totals,  # the reference
        {"ones": Role.ACTIVATION},  # the inputs
        ("totals",),  # the outputs
        operations=lambda call: 2 * multiply_adds_per_item * totals.size,
        arithmetic=lambda call: arithmetic.dtype,
    )

    def prepare(problem: Problem) -> OpenCLCase:
        fitting = _fitting_launch(context, target, arithmetic.dtype)
        require_runnable(context, fitting)
        layouts = {"ones": layout_of(info_of(ones)), "totals": layout_of(info_of(totals))}
        return OpenCLCase(context, Plan([fitting], layouts))

    subject = Subject(layer, lambda: Call({"ones": ones}))
    return contained(key, lambda: rounds.time(key, subject, prepare, clock=context.clock))


def _fitting_launch(context: Backend, target: Target, dtype: str) -> Launch:
    """Only a built kernel tells its work-group limit, which may be below the device's."""
    while True:
        launch, _ = plan_peak(target, dtype)
        group = math.prod(launch.local_size or ())
        if group == 1 or not context.misfit(launch):
            return launch
        target = replace(target, group_limit=group // 2)
