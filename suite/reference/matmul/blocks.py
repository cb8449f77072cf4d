"""What matmul_gguf would give if a block of K were lost."""

import numpy as np

from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.layer import BLOCK_TERMS, Call, Outcome
from suite.reference.matmul.functions import chunks, rows_of
from suite.tensor.types import Array


def lost(outcome: Outcome, index: Array) -> Array:
    """The outputs less half of each block's sum: legal rounding may hide the other half."""
    x, data = outcome.call.inputs["x"], outcome.call.inputs["data"]
    rows, row_of = np.unique(index // len(data), return_inverse=True)
    columns, column_of = np.unique(index % len(data), return_inverse=True)
    weights = dequantize_gguf(data[columns], outcome.call.parameters["format"])
    x_blocks = rows_of(x.reshape(-1, x.shape[-1])[rows]).reshape(rows.size, -1, BLOCK_TERMS)
    weight_blocks = weights.reshape(columns.size, -1, BLOCK_TERMS)
    parts = x_blocks.transpose(1, 0, 2) @ weight_blocks.transpose(1, 2, 0)
    return np.asarray(outcome.expected["y"].ravel()[index] - parts[:, row_of, column_of] / 2)


def idle(call: Call) -> Array:
    """For each block of K, whether all its weights are zero."""
    data, k = call.inputs["data"], call.inputs["x"].shape[-1]
    is_idle = np.ones(k // BLOCK_TERMS, bool)
    for chunk in chunks(len(data), k):
        weights = dequantize_gguf(data[chunk], call.parameters["format"])
        is_idle &= ~weights.reshape(len(weights), -1, BLOCK_TERMS).any(axis=(0, 2))
        if not is_idle.any():
            break
    return is_idle
