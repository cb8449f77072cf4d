"""The device's arithmetic peak, which is the yardstick for products with many rows."""

from dataclasses import dataclass

import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.layout import layout_of
from suite.adapters.opencl import OpenCLCase, Plan, require_runnable
from suite.backend.interface import Backend
from suite.harness.result import Result, contained
from suite.harness.rounds import Rounds
from suite.harness.subject import Subject
from suite.impl.skeletons.product.peak import ONES_BYTES, plan_peak
from suite.impl.tuning import target_for
from suite.reference.layer import Call, Layer, Role
from suite.runs.record import ARITHMETIC_LAYER, Key
from suite.tensor.info import info_of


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
    launch, multiply_adds = plan_peak(target_for(context.info), arithmetic.dtype)
    ones = np.ones(ONES_BYTES // np.dtype(arithmetic.dtype).itemsize, arithmetic.dtype)
    totals = np.full(launch.global_size, multiply_adds, np.int32)
    layer = Layer(
        lambda ones: totals,
        {"ones": Role.ACTIVATION},
        ("totals",),
        operations=lambda call: 2 * multiply_adds * totals.size,
        arithmetic=lambda call: arithmetic.dtype,
    )

    def prepare(problem: Problem) -> OpenCLCase:
        require_runnable(context, launch)
        layouts = {"ones": layout_of(info_of(ones)), "totals": layout_of(info_of(totals))}
        return OpenCLCase(context, Plan([launch], layouts))

    subject = Subject(layer, lambda: Call({"ones": ones}))
    return contained(key, lambda: rounds.time(key, subject, prepare, clock=context.clock))
