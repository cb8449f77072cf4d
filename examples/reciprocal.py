"""A quantizer that multiplies by 1 / scale: legally different."""

import numpy as np


def quantize(x: np.ndarray, scale: float, zero_point: int = 0, dtype: str = "int8") -> np.ndarray:
    codes = np.rint(x.astype(np.float32) * (1 / np.float32(scale))) + zero_point
    return np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
