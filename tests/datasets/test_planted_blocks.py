"""matmul_blocks as runtimes compute it must pass, and faults planted in that code must fail."""

import pytest
from helpers import first_failure, quick_cases, records

from suite.adapters.python_file import PythonFile

LAYER = "matmul_blocks"
# Right as it stands: it takes each arithmetic at its word. Each fault replaces a piece of it.
RIGHT = """
import ml_dtypes, numpy as np
f4, f2 = np.float32, np.float16
def in_groups(x, length):
    peaks = np.maximum.reduceat(abs(x), np.arange(0, x.shape[-1], length), -1)
    step = (np.maximum(peaks, 0.001) / 127).astype(f2).astype(f4).repeat(length, -1)[..., : x.shape[-1]]
    return np.rint(x / step).clip(-127, 127) * step
def in_rows(x):
    low, high = x.min(-1, keepdims=True).clip(max=0), x.max(-1, keepdims=True).clip(min=0)
    step = np.where(high > low, (high - low) / 255, 1)
    zero = np.rint(-low / step)
    return ((np.rint(x / step) + zero).clip(0, 255) - zero) * step
def matmul_blocks(x, codes, scale, zero_point=None, bias=None, *, block_size, offset=None, arithmetic="float32"):
    limits, k = ml_dtypes.iinfo(codes.dtype), x.shape[-1]
    if zero_point is None: zero_point = (limits.min + limits.max + 1) // 2
    block = np.arange(k) // block_size
    spread = lambda table: np.broadcast_to(np.asarray(table).astype(f4), scale.shape)[:, block]
    w = (codes.astype(f4) - spread(zero_point)) * spread(scale)
    if offset is not None: w = w + spread(offset)
    rows = x.astype(f4)
    if arithmetic == "int8" and k: rows = in_groups(rows, block_size)
    if arithmetic == "int8_rows": rows = in_rows(rows)
    if arithmetic == "bfloat16": rows, w = (v.astype(ml_dtypes.bfloat16).astype(f4) for v in (rows, w))
    if arithmetic == "float16":
        y = np.zeros((*x.shape[:-1], len(w)), f2)
        for at in range(0, k, 8): y += (rows[..., at : at + 8] @ w[:, at : at + 8].astype(f2).T).astype(f2)
    else: y = rows @ w.T
    return (y if bias is None else y + bias).astype(x.dtype)
"""


def planted(folder, old="", new=""):
    assert old in RIGHT
    (folder / "own.py").write_text(RIGHT.replace(old, new))
    return PythonFile(folder / "own.py")


@pytest.mark.slow
def test_the_least_precision_of_each_arithmetic_passes(context, tmp_path):
    found = records(context, planted(tmp_path), quick_cases(LAYER))
    assert [(r.case, r.detail) for r in found if r.verdict not in ("exact", "permitted")] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("spread(scale)", "abs(spread(scale))", "a scale's sign is lost"),
        ("(limits.min + limits.max + 1) // 2", "0", "a zero point of 0 for all"),
        ("w + spread(offset)", "w - spread(offset)", "the offsets are subtracted"),
        ("y + bias", "y", "bias ignored"),
        ("spread(zero_point)", "np.trunc(spread(zero_point))", "float zero points are cut"),
        ("spread(scale)", "spread(scale.astype(f2))", "undeclared precision"),
        ('arithmetic == "int8" and k', "k", "undeclared precision"),
        ("np.arange(k) // block_size", "np.arange(k) // block_size % max(k // block_size, 1)", ""),
        ("in_groups(rows, block_size)", "in_groups(rows, k)", ""),
        ("np.rint(x / step).clip(-127", "np.trunc(x / step).clip(-127", ""),
        (".clip(0, 255)", ".clip(0, 250)", ""),
        ("codes.astype(f4)", "codes.astype(f4).clip(max=254)", ""),
    ],
)
def test_a_planted_fault_fails(context, tmp_path, old, new, cause):
    record = first_failure(context, planted(tmp_path, old, new), LAYER)
    assert record.causes[0].startswith(cause)
    assert record.mismatches
