"""Later rounds are cheap, and still time nothing that is wrong."""

import numpy as np
import pyopencl as cl
import pytest
from helpers import TIES, described_as

from suite.adapters.guarded import GuardedBuffer
from suite.adapters.host import HostCase
from suite.adapters.interface import WROTE_PAST, Fault, Implementation, Observed
from suite.adapters.layout import layout_of
from suite.adapters.opencl import OpenCLCase
from suite.adapters.tuned import Tuned
from suite.backend.interface import Times
from suite.backend.timer import eviction, head_start
from suite.datasets.families import case_of
from suite.datasets.selection import Selection
from suite.harness.diagnosis import Candidate
from suite.harness.peak import ARITHMETICS, measure_arithmetic
from suite.harness.rounds import Rounds
from suite.harness.sample import sample_of
from suite.harness.timing import Reading, measure
from suite.plugin.options import Options
from suite.plugin.settings import Settings
from suite.reference import LAYERS
from suite.reference.layer import Layer
from suite.runs.record import Key
from suite.tensor.info import TensorInfo


def records(context, implementation):
    """Between a case's rounds come other cases, as in a run."""
    cases = [case_of(f"quantize-float32-int8-{n}-s0.012345678-z3-random") for n in ("64x257", 3)]
    rounds = Rounds(context.info, 3)
    found = [
        rounds.of_case(
            Key("benchmark", case.id, "tested", number),
            case,
            Candidate(implementation, context.info),
        ).record
        for number in range(3)
        for case in cases
    ]
    return found[:: len(cases)]


LARGE_BYTES = 1 << 22


class Changing(Implementation):
    """Right at first. In the last round, `spoil` has its way with the output."""

    def __init__(self, spoil, **attributes):
        self._spoil, self._attributes, self._prepared = spoil, attributes, 0

    def prepare(self, problem):
        self._prepared += 1
        layer = LAYERS[problem.layer.name]

        def bind(inputs, outputs):
            work = self._spoil if self._prepared == 5 else np.copyto
            return lambda: work(outputs["q"], layer.function(**inputs, **problem.call.parameters))

        case = HostCase(problem, bind)
        vars(case).update(self._attributes)
        return case


def test_the_reference_runs_once_for_all_rounds(context, monkeypatch):
    calls, compute = [], Layer.compute
    monkeypatch.setattr(Layer, "compute", lambda *a: calls.append(a[0]) or compute(*a))
    found = records(context, Tuned(context))
    assert calls == [LAYERS["quantize"]] * 2
    assert [(each.round, each.verdict) for each in found] == [(n, "exact") for n in range(3)]
    assert len({(each.input_digest, each.timing.bytes) for each in found}) == 1


def test_a_first_run_that_compiled_sets_no_pace(context, monkeypatch):
    def run_and_compile(prepared):
        readings.append(0.001 if readings else 2.0)
        prepared.run()
        return Reading(readings[-1], readings[-1])

    readings = []
    monkeypatch.setattr(OpenCLCase, "timed_run", run_and_compile)
    case = case_of("dynamic_quantize-float32-1x8388608-repeated")
    key = Key("benchmark", case.id, "tuned")
    timing = (
        Rounds(context.info, 1)
        .of_case(key, case, Candidate(Tuned(context), context.info))
        .record.timing
    )
    assert len(timing.kernels) > 1
    assert len(timing.samples_s) == 50


def test_a_runs_time_includes_the_gaps_between_its_kernels():
    assert Times(10.0, [(0, 10**9), (7 * 10**9, 9 * 10**9)]).device_s == 9


@pytest.mark.parametrize(("pace_s", "is_reused"), [(0.5, True), (0.001, False)])
def test_only_a_long_earlier_run_counts_as_a_sample(context, pace_s, is_reused):
    case = case_of("quantize-float32-int8-3-s0.5-random")
    sample = sample_of(case, 0)
    prepared = HostCase(sample.problem(), lambda inputs, outputs: lambda: None)
    prepared.load(sample.call.inputs, sample.poison())
    earlier = Reading(123.0, None)
    timing = measure(prepared, 1, 1, pace_s, earlier)
    assert timing.samples_s.count(123.0) == is_reused


def one_off(q, right):
    q[...] = right
    q[40, 7] ^= 1


@pytest.mark.parametrize(
    "spoil",
    [one_off, lambda q, right: None, lambda q, right: np.copyto(q, right[:, ::-1])],
    ids=["one element", "unwritten", "reordered"],
)
def test_a_result_that_goes_wrong_in_a_later_round_gets_no_time(context, spoil):
    found = records(context, Changing(spoil))
    assert [each.verdict for each in found] == ["exact", "exact", "fail"]
    assert [bool(each.timing) for each in found] == [True, True, False]


def test_a_kernel_that_writes_nothing_in_a_later_round_gets_no_time(context):
    """Its buffer is large enough to be reused, with the round before's right answer in it."""

    class Idle(Tuned):
        def prepare(self, problem):
            case = super().prepare(problem)
            case._work = context.work([], {})
            return case

    case = case_of(f"quantize-float32-int8-{LARGE_BYTES}-s0.5-random")
    rounds = Rounds(context.info, 50)
    verdicts = [
        rounds.of_case(
            Key("benchmark", case.id, "tested", number),
            case,
            Candidate(each, context.info),
        ).record.verdict
        for number, each in enumerate([Tuned(context), Tuned(context), Idle(context)])
    ]
    assert verdicts == ["exact", "exact", "fail"]


def test_a_stand_in_is_timed_and_not_judged_unless_it_finds_a_fault(context):
    found = records(context, Changing(one_off, stand_in="It rounds otherwise.", form="fused"))
    assert {(each.verdict, each.detail, each.timing.form) for each in found} == {
        ("unsupported", "It rounds otherwise.", "fused")
    }
    faulty = {"stand_in": "Other.", "read": lambda: Observed({}, [Fault("off", "it is off")])}
    first = records(context, Changing(one_off, **faulty))[0]
    assert (first.verdict, first.causes, first.timing) == ("fail", ("off",), None)


def test_a_large_buffer_is_guarded_too(context):
    layout = layout_of(TensorInfo((LARGE_BYTES,), "uint8"))
    guarded = GuardedBuffer(context, "q", layout)
    guarded.write(np.zeros(layout.nbytes, np.uint8))
    program = cl.Program(
        context.queue.context, "kernel void f(global char *q, int i) { q[i] = 1; }"
    )
    program.build(cache_dir=False).f(
        context.queue, (1,), None, guarded.memory.buffer, np.int32(layout.nbytes)
    )
    tensor, faults = guarded.read()()
    assert (tensor.any(), [each.cause for each in faults]) == (False, [WROTE_PAST])


def test_a_short_pass_gets_more_rounds_unless_the_user_counts(context):
    def rounds(selection, asked=None):
        settings = Settings(Options(rounds=asked), [], selection, [])
        return settings.rounds_on(context.info)

    narrow = Selection(layers=("min_max",), shapes=((4096, 4096),))
    assert (rounds(Selection()), rounds(narrow), rounds(narrow, asked=2)) == (3, 12, 2)


@pytest.mark.parametrize("evicted_bytes", [0, 4096])
def test_a_cold_run_follows_an_eviction_and_then_its_head_start(evicted_bytes):
    calls = []
    gpu = HostCase(sample_of(case_of(TIES), 0).problem(), lambda inputs, outputs: list)
    gpu.evict_cache = calls.append
    gpu.keep_busy = lambda: calls.append("busy") or True
    gpu.timed_run = lambda: calls.append("run") or Reading(1e-3, 1e-3)
    measure(gpu, 1, rounds=50, pace_s=1e-3, evicted_bytes=evicted_bytes)
    cold = [4096, "run", 4096, "busy", "run"]
    assert calls == (cold if evicted_bytes else ["run", "busy", "run"])


def test_eviction_and_head_start_run_on_any_driver(context):
    for work in (eviction(context, 1 << 20), head_start(context)):
        assert len(work.timed_run().spans) == 1


@pytest.mark.parametrize("arithmetic", ARITHMETICS, ids=lambda each: each.dtype)
def test_a_peak_fits_a_kernel_that_gets_smaller_work_groups_than_the_device(context, arithmetic):
    gpu = described_as(context, kind="gpu", float_width=1, compute_units=1)
    gpu.misfit = lambda launch: "too large" if launch.local_size[0] > 32 else ""
    key = Key("benchmark", arithmetic.id, "driver")
    record = measure_arithmetic(key, gpu, arithmetic, Rounds(gpu.info, 1)).record
    assert record.verdict == "exact", record.detail
    assert [list(kernel.local_size) for kernel in record.timing.kernels] == [[32]]
