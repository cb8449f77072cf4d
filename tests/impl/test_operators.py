"""The life cycle of operators, the workload and the profiler."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest

from suite import impl, reference
from suite.errors import DriverError
from suite.tensor import TensorInfo

# One block that every shape of work has to cut into pieces, so that there is scratch.
BLOCK = TensorInfo((1, 3, 100_003), "float32")


@pytest.fixture
def operator(context):
    operator = impl.MinMax()
    operator.configure(context, BLOCK)
    return operator


def tensors(context, seed):
    x = np.random.default_rng(seed).standard_normal(BLOCK.shape, np.float32)
    return x, cla.to_device(context.queue, x), cla.empty(context.queue, (2,), np.float32)


def test_validate_gives_a_status():
    assert impl.MinMax.validate(BLOCK)
    status = impl.Quantize.validate(BLOCK, TensorInfo(BLOCK.shape, "int8", scale=-1))
    assert not status
    assert "scale is -1" in status.reason


def test_outputs_are_inferred(operator):
    assert [(info.shape, info.dtype) for info in operator.outputs] == [((2,), np.float32)]


def test_run_does_not_block(context, operator):
    x, source, pairs = tensors(context, 0)
    operator.run(source, pairs).wait()
    gate = cl.UserEvent(context.queue.context)
    source.add_event(gate)
    event = operator.run(source, pairs)
    assert event.command_execution_status != cl.command_execution_status.COMPLETE
    gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(pairs.get(), reference.min_max(x))


def test_one_operator_serves_many_threads_and_queues(context, operator):
    def work(seed):
        queue = cl.CommandQueue(context.queue.context)
        x, source, pairs = tensors(context, seed)
        for _ in range(25):
            operator.run(source, pairs, queue=queue).wait()
            np.testing.assert_array_equal(pairs.get(queue), reference.min_max(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.slow
def test_ten_thousand_runs_leak_nothing(context, operator):
    _, source, pairs = tensors(context, 0)

    def usage_after(runs):
        for _ in range(runs):
            operator.run(source, pairs).wait()
            impl.quantize(np.ones(4096, np.float32), 1, device=context)
        context.queue.finish()
        gc.collect()
        # Every live buffer, kernel and event holds a reference to the context.
        return psutil.Process().memory_info().rss, context.queue.context.reference_count

    before, after = usage_after(500), usage_after(10_000)
    assert after[0] - before[0] < 4 << 20
    assert after[1] <= before[1] + 4


def test_wrong_tensors_are_refused(context, operator):
    _, source, pairs = tensors(context, 0)
    with pytest.raises(ValueError, match="not configured"):
        impl.MinMax().run(source, pairs)
    with pytest.raises(ValueError, match="2 inputs and 0 outputs"):
        impl.Workload(operator, [source, pairs], [])
    with pytest.raises(ValueError, match=r"x is float32 of shape \(2,\)"):
        impl.Workload(operator, [pairs], [pairs])
    with pytest.raises(ValueError, match="pairs overlaps"):
        operator.run(source, source.ravel()[:2])


def test_a_driver_error_names_the_workload_and_the_call(context, operator):
    _, source, pairs = tensors(context, 0)
    foreign = cl.CommandQueue(cl.Context([context.device]))
    with pytest.raises(DriverError, match=r"workload stem: clEnqueueNDRangeKernel.*CONTEXT"):
        impl.Workload(operator, [source], [pairs], name="stem").execute(foreign)


def test_profiler(context, operator, tmp_path):
    _, source, pairs = tensors(context, 0)
    with impl.Profiler() as profiler:
        impl.Workload(operator, [source], [pairs], name="stem").execute()
        impl.quantize([1.0], 1, device=context)
    kernels = profiler.kernels()
    assert [(timed.workload, timed.kernel) for timed in kernels] == [
        ("stem", "min_max"),
        ("stem", "min_max"),
        ("quantize", "quantize"),
    ]
    assert all(timed.device_s > 0 for timed in kernels)
    assert kernels[0].global_size == operator.launches[0].global_size
    profiler.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event["name"] for event in events if event["ph"] == "X"]
    assert slices == ["stem", "min_max", "min_max", "quantize", "quantize"]


def test_runs_on_the_same_tensors_and_on_others_take_turns(context, operator):
    sets = [tensors(context, seed) for seed in range(2)]
    for number in (0, 0, 1, 1, 0):
        x, source, pairs = sets[number]
        pairs.set(np.zeros(2, np.float32))
        operator.run(source, pairs).wait()
        np.testing.assert_array_equal(pairs.get(), reference.min_max(x))
    with pytest.raises(ValueError, match="takes 2 tensors"):
        operator.run(source)
    released = weakref.ref(source)
    del sets, source
    assert released() is None


def test_an_accepted_run_lets_no_wrong_tensors_through(context):
    operator, info = impl.Quantize(), TensorInfo((4, 4), "int8", scale=1)
    operator.configure(context, info, info)
    source, target = (cla.to_device(context.queue, np.ones((4, 4), "i1")) for _ in range(2))
    for wrong, reason in [
        ((source, source), "out overlaps"),
        ((source.T, target), "q must be contiguous"),
        ((source.view("u1"), target), "q is uint8"),
        ((source, target.get()), "out is a ndarray"),
        ((source, target, target), "takes 2 tensors"),
    ]:
        operator.run(source, target).wait()
        with pytest.raises(ValueError, match=reason):
            operator.run(*wrong)


@pytest.mark.parametrize("kind", ["buffer", "pool", "svm"])
def test_runs_on_slices_of_one_buffer_follow_their_offsets(context, kind):
    queue = context.queue
    allocator = {
        "buffer": lambda: None,
        "pool": lambda: cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)),
        "svm": lambda: cl.tools.SVMAllocator(queue.context, queue=queue),
    }[kind]()
    operator = impl.Quantize()
    operator.configure(context, TensorInfo((2,), "int8", scale=2), TensorInfo((2,), "int8", 1))
    whole = cla.to_device(queue, np.int8([1, 2, 0, 0, 0, 0]), allocator=allocator)
    for start in (0, 2):
        operator.run(whole[start : start + 2], whole[start + 2 : start + 4]).wait()
    assert whole.get().tolist() == [1, 2, 2, 4, 4, 8]
