"""What the tests that plant faults in Python share."""

import fnmatch
import functools
import math

from suite.datasets.selection import Selection
from suite.tensor.types import FLOATS, INTEGERS

PLAIN_LAYERS = [
    "quantize",
    "dequantize",
    "requantize",
    "min_max",
    "range_quantize",
    "range_dequantize",
    "scale_factor_symm8",
    "quantize_symm8",
]

# Each wraps any layer's right function, whose first output is `out`.
WRAPPERS = {
    "changed input": "args[0].reshape(-1).view('u1')[-1:] ^= 1",
    "skipped tail": "out.reshape(-1)[out.size // 8 * 8 :] = 0",
    "stale state": "out[...] = seen.setdefault((out.shape, out.dtype), out.copy())",
    "large size": "out.reshape(-1)[-1:] *= args[0].size <= 1 << 24",
    "equal dimensions": "out.reshape(-1)[:9] *= len(set(args[0].shape[-2:])) > 1 or out.size < 2",
    "many rows": "out.reshape(-1)[-9:] *= np.prod(args[0].shape[:-1]) < 1 << 16",
}
WRAPPER = """
seen, right = {{}}, {layer}
def {layer}(*args, **keywords):
    result = right(*args, **keywords)
    first, *rest = result if isinstance(result, tuple) else [result]
    out = np.array(first)
    {fault}
    return (out, *rest) if rest else out
"""


def likely_first(cases, fault):
    """The same cases, in an order that reaches this fault soon."""
    if fault == "large size":
        return sorted(cases, key=lambda case: case.size <= 1 << 24)
    if fault == "many rows":
        return sorted(cases, key=lambda case: math.prod(case.shape[:-1]) < 1 << 16)
    return cases


@functools.cache
def _quick_tier():
    """What a Python file is offered. Small ones first, so that most faults are found early."""
    cases = [case for case in Selection().validation_cases() if not case.arrangement]
    return sorted(cases, key=lambda case: max(case.size, 1 << 16))


def _is_plain(case):
    types = {case.dtype, getattr(case, "out_dtype", case.dtype)}
    has_blocks = getattr(case, "block_size", None)
    return case.layer in PLAIN_LAYERS and types <= {*FLOATS, *INTEGERS} and not has_blocks


def plain_cases(layer):
    """With 8- and 16-bit integer codes, and no blocks."""
    return [case for case in _quick_tier() if case.layer == layer and _is_plain(case)]


def cases_of_formats(glob):
    """All the others."""
    return [c for c in _quick_tier() if fnmatch.fnmatchcase(c.id, glob) and not _is_plain(c)]


PRODUCT_HEAD = """
import numpy as np
from suite import reference as right
def half(values): return values.astype("f2").astype("f4")
def weights_of(data, format): return right.dequantize_gguf(data, format).astype("f8")
def codes_of(x):
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // 32, 32)
    steps = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    return np.nan_to_num(np.rint(blocks / steps)), half(steps)
np.seterr(all="ignore")
"""


def planted_file(folder, body):
    path = folder / "own.py"
    path.write_text(PRODUCT_HEAD + body)
    return path
