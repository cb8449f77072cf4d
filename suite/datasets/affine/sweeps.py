"""Every float32 bit pattern, in cases that workers can share."""

import numpy as np

from suite.reference.layer import Call, Layer
from suite.tensor.types import Array, Shape, bits_of

SHAPE: Shape = (1 << 21,)
PARTS = 128
# A case holds the patterns that start with one hexadecimal digit.
PATTERNS = [f"bits{digit:x}xxxxxxx" for digit in range(16)]
_STRETCH = 1024  # divides 2^23, so a stretch has one sign, and never mixes NaNs with finite floats
_RAMP = np.arange(SHAPE[0], dtype=np.uint32)


def floats(pattern: str, part: int) -> Array:
    first = (PATTERNS.index(pattern) * PARTS + part) * SHAPE[0]
    return (_RAMP + np.uint32(first)).view(np.float32)


def expectation(layer: Layer, call: Call) -> dict[str, Array]:
    """The reference's answer, computed only where it changes.

    Every step of the formula is monotonic, so a stretch of consecutive floats whose ends share a
    code has that code throughout.
    """
    source, target = layer.source, layer.result

    def reference(x: Array) -> Array:
        return layer.compute(Call({source: x}, call.parameters))[target]

    stretches = call.inputs[source].reshape(-1, _STRETCH)
    ends = stretches[:, [0, -1]]
    codes = reference(ends)
    result = codes[:, :1].repeat(_STRETCH, axis=1)
    changing = bits_of(codes[:, 0]) != bits_of(codes[:, 1])
    result[changing] = reference(stretches[changing])
    return {target: result.ravel()}
