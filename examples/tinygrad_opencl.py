"""tinygrad on OpenCL: `pip install tinygrad`, then `clquant run --impl tinygrad_opencl.py`.

A `prepare_` function gets its layer's arguments, and is not timed. The function that it returns
gets the activations alone, and is timed.
"""

import numpy as np
from tinygrad import Tensor, TinyJit

DEVICE = "CL"  # clquant shows it only the run's device
BLOCK = 32


def prepare_matmul_gguf(x, data, format, arithmetic="float32"):
    if format != "q8_0" or not (x.size and data.size):
        raise NotImplementedError("the example takes only q8_0, and no empty tensor")
    blocks = data.reshape(len(data), -1, 2 + BLOCK)  # a float16 scale, and then the codes
    scales = on_device(blocks[..., :2].copy().view(np.float16).astype(np.float32))
    codes = on_device(blocks[..., 2:].view(np.int8))

    @TinyJit
    def product(x):
        weights = (codes.float() * scales).reshape(len(data), -1)
        return (x @ weights.T).realize()

    def run(x):
        return product(on_device(x)).numpy()

    for _ in range(2):  # the first run compiles, and TinyJit records the second
        run(x)
    return run


def on_device(array):
    return Tensor(np.ascontiguousarray(array), device=DEVICE).realize()
