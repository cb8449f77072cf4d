"""Faults planted in add and multiply must fail the quick tier, under their true name or none."""

import pytest
from helpers import first_failure, quick_cases, records

from suite.adapters.python_file import PythonFile

ADD, MUL = "quantized_add", "quantized_mul"
# Right as it stands, in an order of its own. Each fault replaces a piece of it.
RIGHT = """
import numpy as np
f4 = np.float32
def layer(join):
    def function(a, b, sa, za, sb, zb, s, z=0, *, clamp=None, output_stage=None):
        limits = np.iinfo(a.dtype)
        low, high = clamp or (limits.min, limits.max)
        first, second = (a.astype(f4) - za) * f4(sa), (b.astype(f4) - zb) * f4(sb)
        steps = join(first, second) * (1 / f4(s))
        return np.clip(np.rint(steps) + z, low, high).astype(a.dtype)
    return function
quantized_add, quantized_mul = layer(np.add), layer(np.multiply)
"""
IN_HALF = "f4 = np.float32", "f4 = np.float16"


def planted(folder, old="", new="", declaration=""):
    assert old in RIGHT
    (folder / "own.py").write_text(RIGHT.replace(old, new) + declaration)
    return PythonFile(folder / "own.py")


@pytest.mark.slow
@pytest.mark.parametrize("layer", [ADD, MUL])
def test_another_order_of_float_operations_passes(context, tmp_path, layer):
    found = records(context, planted(tmp_path), quick_cases(layer))
    assert {record.verdict for record in found} == {"exact", "permitted"}


@pytest.mark.parametrize(
    ("layer", "old", "new", "cause"),
    [
        (ADD, "np.rint(steps)", "np.trunc(steps)", "truncation"),
        (MUL, "np.rint(steps)", "np.ceil(steps - 0.5)", "ties down"),
        (ADD, "clamp or (", "(", "clamp ignored"),
        (MUL, " - zb)", ")", "the zero point of b ignored"),
        (ADD, "b.astype(f4) - zb", "(b - b.dtype.type(zb)).view(f'i{b.itemsize}').astype(f4)", ""),
        (ADD, "first, second =", "a, b = [np.resize(v, np.broadcast(a, b).shape) for v in (a, b)]; first, second =", "an operand is repeated flat"),
        (ADD, "f4(sb)", "f4(np.float16(sb))", ""),
        (MUL, "(1 / f4(s))", "f4(1.0001 / s)", ""),
        (ADD, "limits.min, limits.max)", "limits.min + 1, limits.max)", ""),
        (MUL, *IN_HALF, ""),
    ],
)  # fmt: skip
def test_a_planted_fault_fails(context, tmp_path, layer, old, new, cause):
    record = first_failure(context, planted(tmp_path, old, new), layer)
    assert record.causes[0].startswith(cause)
    assert record.mismatches


def test_float16_passes_once_it_is_declared(context, tmp_path):
    cases = quick_cases(ADD, "*-int8-256x256-*")
    undeclared = records(context, planted(tmp_path, *IN_HALF), cases)
    assert {record.verdict for record in undeclared} == {"fail"}
    declared = records(context, planted(tmp_path, *IN_HALF, "COMPUTES_IN = 'float16'"), cases)
    assert {record.verdict for record in declared} == {"permitted"}
