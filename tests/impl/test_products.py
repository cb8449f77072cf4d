"""The products' functions and operators, and what their plans promise."""

import random

import numpy as np
import pyopencl.array as cla
import pytest
from helpers import described_as, records
from programs import launches_of

from suite import impl, reference
from suite.adapters.tuned import Tuned
from suite.backend.launch import scratch_sizes
from suite.datasets.families import case_of
from suite.impl.catalog import DESIGNS
from suite.impl.settings import legal_settings
from suite.impl.tuning import target_for
from suite.impl.tuning.entries import Entry
from suite.reference.gguf.operands import FORMATS
from suite.tensor import TensorInfo

MATMUL = "matmul_gguf-q4_0-int8-2x96-n19-order_free"
FULLY_CONNECTED = "quantized_fully_connected-int8-int8-33x67-n37-axis0-zx-11-z3-bias-random"
CONVOLUTION = "quantized_conv2d-int8-int8-2x7x9x5-n37-k3x3-pad1x1x1x1-zx-11-zw-7-z3-bias-random"
DEPTHWISE = "quantized_conv2d-int8-int8-2x7x9x36-n36-k3x3-pad1x1x1x1-groups36-zx-11-z3-bias-random"
RESCALE = "rescale-int32-int8-9x37-m0.25-dyadic-axis0-z3-bias-ties"
CASES = [MATMUL, FULLY_CONNECTED, CONVOLUTION, DEPTHWISE, RESCALE]
TENSOR_CORES = {"kind": "gpu", "compute_capability": (9, 0), "max_work_group": 1024}


@pytest.mark.parametrize("case", [case_of(name) for name in CASES], ids=lambda case: case.layer)
def test_a_function_takes_arrays_on_the_host_or_the_device(context, case):
    call = case.call()
    wanted = getattr(reference, case.layer)(**call.inputs, **call.parameters)
    function = getattr(impl, case.layer)
    on_host = function(**call.inputs, **call.parameters, device=context)
    np.testing.assert_array_equal(on_host, wanted, strict=True)
    resident = {name: cla.to_device(context.queue, array) for name, array in call.inputs.items()}
    np.testing.assert_array_equal(function(**resident, **call.parameters).get(), wanted)


def test_an_operator_prepares_its_weights_once_and_can_replace_them(context):
    x, operator = np.int8([[[[5], [7]]]]), impl.QuantizedConv2d()
    infos = TensorInfo(x.shape, "int8", zero_point=3), TensorInfo((1, 1, 3, 1), "int8")
    operator.configure(context, *infos, padding=(0, 0, 1, 1), output_stage=None)
    source, y = cla.to_device(context.queue, x), cla.empty(context.queue, (1, 1, 2, 1), "int32")
    with pytest.raises(ValueError, match="call prepare first"):
        operator.run(source, y)
    for taps, wanted in (([1, 2, 3], [16, 10]), ([0, -128, 0], [-256, -512])):
        weights = cla.to_device(context.queue, np.int8(taps).reshape(1, 1, 3, 1))
        operator.prepare(weights).wait()
        weights.set(np.zeros(weights.shape, "int8"))
        operator.run(source, y).wait()
        assert y.get().ravel().tolist() == wanted


@pytest.mark.parametrize("shape", ["cpu-shape", "gpu-shape"])
def test_every_run_gives_the_same_bits(context, shape):
    other = described_as(context)
    other.target = target_for(context.info, [shape])
    generator = np.random.default_rng(0)
    x = generator.standard_normal((1, 2048), np.float32)
    data = reference.quantize_gguf(generator.standard_normal((70, 2048), np.float32), "q4_0")
    results = {impl.matmul_gguf(x, data, "q4_0", device=other).tobytes() for _ in range(10)}
    assert len(results) == 1


@pytest.mark.parametrize("facts", [{}, {"kind": "gpu"}, TENSOR_CORES], ids=["own", "GPU", "NVIDIA"])
@pytest.mark.parametrize("rows", [1, 32, 512])
def test_prepared_weights_stay_quantized(context, facts, rows):
    target = described_as(context, **facts).target
    for name, block in FORMATS.items():
        data = TensorInfo((14336, 4096 // block.elements * block.nbytes), "uint8")
        design = DESIGNS["matmul_gguf"](
            TensorInfo((rows, 4096), "float32"), data, format=name, arithmetic="int8"
        )
        assert sum(scratch_sizes(design.plan_preparation(target)).values()) <= 1.15 * data.nbytes


@pytest.mark.parametrize("facts", [{}, {"kind": "gpu"}, TENSOR_CORES], ids=["own", "GPU", "NVIDIA"])
def test_a_convolution_makes_no_copy_of_its_input(context, facts):
    target = described_as(context, **facts).target
    x, weights = TensorInfo((32, 56, 56, 64), "int8"), TensorInfo((64, 3, 3, 64), "int8")
    design = DESIGNS["quantized_conv2d"](
        x, weights, src_scale=1, src_zero_point=0, weight_scale=1, scale=1, padding=1
    )
    assert len(design.plan(target)) == 1
    scratch = sum(scratch_sizes(launches_of(design, target)).values())
    assert scratch < 2.1 * weights.nbytes  # an x86 CPU without VNNI packs them as shorts


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["cpu", "gpu", "lanes"])
def test_any_legal_launch_parameters_are_exact(context, shape):
    generator = random.Random(shape)
    legal = legal_settings(shape)
    for case in map(case_of, CASES):
        settings = {name: generator.choice(values) for name, values in legal.items()}
        tuned = Tuned(context, (), [Entry(settings={"shape": shape, **settings})])
        assert [record.verdict for record in records(context, tuned, [case])] == ["exact"], settings
