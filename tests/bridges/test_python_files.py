"""Python files under the trace, and those that prepare once."""

import importlib.util
import os

import pytest
from helpers import (
    ROOT,
    TIES,
    command,
    needs_linux_compiler,
    offer,
    python_file,
    quick_cases,
    record_of,
    records,
    stored_run,
    timed,
)

from suite.datasets.families import case_of

pytestmark = needs_linux_compiler
PRODUCT = "matmul_gguf-q8_0-float32-1x256-n24-order_free"
WITH_PYOPENCL = '''
import pyopencl as cl
(platform,) = cl.get_platforms()
device = platform.get_devices()[0]
queue = cl.CommandQueue(cl.Context([device]))
program = cl.Program(queue.context, """
kernel void rounding(global float *x, float scale) { x[get_global_id(0)] = rint(x[get_global_id(0)] / scale); }
kernel void idle(global float *x) {}""").build()
rounding, idle = program.rounding, program.idle

def quantize(x, scale, zero_point, dtype):
    time.sleep(0.05)
    y = np.empty_like(x)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
    rounding(queue, (x.size,), None, buffer, np.float32(scale))
    cl.enqueue_copy(queue, y, buffer)
    return np.clip(y + zero_point, -128, 127).astype(dtype)
'''
PREPARING = """
def prepare_matmul_gguf(x, data, format):
    with open(pathlib.Path(__file__).with_name("log"), "a") as log:
        log.write("prepared ")
    time.sleep(0.3)
    weights = right.dequantize_gguf(data, format).astype("f8")
    return lambda x: (x @ weights.T).astype("f4")
"""


def file(folder, body):
    return python_file(folder, body).removeprefix("--impl=")


def test_its_kernels_are_listed_and_timed_by_the_device(context, tmp_path):
    (record,) = timed(context, file(tmp_path, WITH_PYOPENCL), TIES)
    assert (record.verdict, record.kernels, record.made_kernels) == (
        "exact",
        ("rounding",),
        ("rounding", "idle"),
    )
    assert (record.timing.clock, record.timing.wall_s - record.timing.median_s >= 0.05) == (
        "device",
        True,
    )


def test_a_failure_names_its_kernel(context, tmp_path):
    record = record_of(context, file(tmp_path, WITH_PYOPENCL.replace("rint(", "round(")), TIES)
    assert (record.causes, record.failed_in) == (("ties away from zero",), ("rounding",))


@pytest.mark.slow
def test_a_file_that_picks_the_first_device_gets_the_runs(tmp_path):
    option = python_file(
        tmp_path, f"{WITH_PYOPENCL}\nassert device.name.startswith('pthread'), device.name"
    )
    words = "suite", "run", option, "--device=pthread", f"--case={TIES}", "--only=validation"
    done = command(*words, f"--out={tmp_path / 'out'}", POCL_DEVICES="basic pthread")
    if "no device matches" in done.stdout:
        pytest.skip("this driver has no device named pthread")
    assert done.returncode == 0, done.stdout
    assert stored_run(tmp_path / "out").stage("validation")[0].kernels == ("rounding",)


def test_without_a_compiler_it_runs_untraced_and_the_run_says_so(context, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    path = file(tmp_path, WITH_PYOPENCL)
    assert "not traced: it needs a C compiler" in offer(path).note
    (record,) = timed(context, path, TIES)
    assert (record.verdict, record.kernels, record.timing.clock) == ("exact", (), "wall")


def test_preparing_is_not_timed_and_is_done_once_for_each_set_of_weights(context, tmp_path):
    path = file(tmp_path, PREPARING)
    assert offer(path).layers == ("matmul_gguf",)
    (record,) = timed(context, path, PRODUCT)
    assert (record.verdict, len(record.timing.samples_s) > 3) == ("exact", True)
    assert (tmp_path / "log").read_text() == "prepared "
    assert record_of(context, path, PRODUCT).verdict == "exact"  # its draws have other weights


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("return lambda x: (x", "return lambda _, x=x.copy(): (x", "elements differ"),
        ("return lambda x: (x", "return (x", "must return the function that runs"),
    ],
)
def test_preparing_cannot_do_the_work(context, tmp_path, old, new, words):
    path = file(tmp_path, PREPARING.replace(old, new).replace("0.3", "0"))
    (record,) = timed(context, path, PRODUCT)
    assert record.verdict == "fail"
    assert words in record.detail or "earlier result" in record.detail


def test_a_helper_of_that_name_is_left_alone(context, tmp_path):
    body = "def prepare_quantize(): pass\ndef quantize(*a): return right.quantize(*a)"
    assert record_of(context, file(tmp_path, body), TIES).verdict == "exact"


@pytest.mark.slow
def test_tinygrad(context):
    if not importlib.util.find_spec("tinygrad"):
        assert not os.environ.get("CI"), "CI must install tinygrad"
        pytest.skip("tinygrad is not installed")
    example = ROOT / "examples/tinygrad_opencl.py"
    cases = [case_of(PRODUCT), *quick_cases("matmul_gguf", "*-q8_0-float32-*")[-4:]]
    assert [
        (record.fails(), bool(record.kernels)) for record in records(context, example, cases)
    ] == [(False, True)] * 5
    (record,) = timed(context, example, PRODUCT)
    assert (record.timing.clock, len(record.timing.kernels)) == ("device", 1)
