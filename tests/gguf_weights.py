"""GGUF blocks as floats, without the reference."""

import gguf
import numpy as np


def by_the_package(data, format):
    """The gguf package has no codec for q1_0, so that one is written out here."""
    if format != "q1_0":
        return gguf.quants.dequantize(data, gguf.GGMLQuantizationType[format.upper()])
    blocks, at = data.reshape(-1, 18), np.arange(128)
    scales = blocks[:, :2].copy().view("<f2").astype("f4")
    is_set = blocks[:, 2 + at // 8] >> at % 8 & 1
    return np.where(is_set, scales, -scales).reshape(*data.shape[:-1], -1)
