"""matmul_gguf_experts's function and operator."""

import numpy as np
import pyopencl.array as cla
import pytest
from helpers import described_as

from suite import impl, reference
from suite.datasets.families import case_of
from suite.impl.tuning import target_for


def inputs_of(tokens):
    return (
        case_of(f"matmul_gguf_experts-q4_0-int8-{tokens}x2x96-n19-e3-u2-order_free").call().inputs
    )


def test_the_function_takes_arrays_anywhere_and_refuses_an_unknown_id(context):
    inputs, options = inputs_of(tokens=3), {"format": "q4_0", "arithmetic": "int8"}
    wanted = reference.matmul_gguf_experts(**inputs, **options)
    on_host = impl.matmul_gguf_experts(**inputs, **options, device=context)
    np.testing.assert_array_equal(on_host, wanted, strict=True)
    resident = {name: cla.to_device(context.queue, array) for name, array in inputs.items()}
    np.testing.assert_array_equal(impl.matmul_gguf_experts(**resident, **options).get(), wanted)
    resident["ids"].set(np.int32([[0, 1], [2, 3], [0, 0]]))
    with pytest.raises(ValueError, match=r"ids\[1, 1\] is 3"):
        impl.matmul_gguf_experts(**resident, **options)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["cpu-shape", "gpu-shape"])
@pytest.mark.parametrize("tokens", [1, 40])
def test_the_operator_follows_new_ids_and_gives_nan_for_unknown_ones(context, shape, tokens):
    other = described_as(context)
    other.target = target_for(context.info, [shape])
    inputs, operator = inputs_of(tokens), impl.MatmulGgufExperts()
    x, data, ids = (cla.to_device(context.queue, array) for array in inputs.values())
    operator.configure(other, x, data, ids, format="q4_0", arithmetic="int8")
    operator.prepare(data).wait()
    y = cla.empty(context.queue, operator.outputs[0].shape, "float32")
    for unknown in (-1, 3, 2**31 - 1):
        picks = np.random.default_rng(unknown + 1).integers(0, 3, ids.shape, "int32")
        wanted = reference.matmul_gguf_experts(inputs["x"], inputs["data"], picks, "q4_0")
        picks[::3, 1], wanted[::3, 1] = unknown, np.nan
        ids.set(picks)
        operator.run(x, ids, y).wait()
        np.testing.assert_array_equal(y.get(), wanted)
