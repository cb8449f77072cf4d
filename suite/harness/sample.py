"""One draw of a case, with the right answer."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from zlib_ng.zlib_ng import crc32

from suite.adapters.interface import Problem
from suite.datasets.case import Case
from suite.reference import LAYERS
from suite.reference.layer import Call, Layer, Outcome, Rules, Tensors
from suite.tensor.info import info_of
from suite.tensor.types import Array, bit_width, bytes_of

_MOST_SHARED_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Sample:
    layer: Layer
    call: Call
    expected: Tensors
    draw: int = 0
    is_litert_node: bool = False
    keeps_weights: bool = False  # the implementation may keep the previous sample's weights

    @functools.cached_property
    def digest(self) -> str:
        """A checksum of the inputs and parameters. Only a case's first draw has one."""
        if self.draw:
            return ""
        total = 0
        for name, value in sorted({**self.call.inputs, **self.call.parameters}.items()):
            data = bytes_of(np.asarray("None" if value is None else value)).data
            total = crc32(data, crc32(name.encode(), total))
        return f"{total:08x}"

    def poison(self) -> dict[str, Array]:
        """What the outputs hold before a run: wrong everywhere, so all must be written."""
        return {name: _flipped(output) for name, output in self.expected.items()}

    def problem(self, for_timing: bool = False) -> Problem:
        outputs = {name: info_of(output) for name, output in self.expected.items()}
        return Problem(self.layer.signature, self.call, outputs, for_timing, self.keeps_weights)

    def outcome(self, returned: Tensors, rules: Rules) -> Outcome:
        # A node of a .tflite model may also round as LiteRT's own kernels do.
        rules = replace(rules, litert_roundings=self.is_litert_node)
        return Outcome(self.call, self.expected, returned, rules)


def sample_of(case: Case, seed: int, draw: int = 0) -> Sample:
    return sample_on(case, case.call(seed, draw), draw)


_cached_sample = functools.lru_cache(maxsize=2)(sample_of)


def shared_sample(case: Case, seed: int, draw: int = 0) -> Sample:
    """Implementations take turns on a case, and share its draws unless those are huge."""
    return (_cached_sample if case.size < _MOST_SHARED_ELEMENTS else sample_of)(case, seed, draw)


def sample_on(case: Case, call: Call, draw: int = 0) -> Sample:
    return Sample(LAYERS[case.layer], call, case.expected(call), draw, case.is_litert_node)


def _flipped(array: Array) -> Array:
    """Makes poison: flips some bits of each element, but none that a narrow type leaves unused."""
    used_bits = (1 << bit_width(array.dtype)) - 1
    flipped = bytes_of(array) ^ (0x5A & used_bits)  # an arbitrary mask, with bits in both nibbles
    return np.asarray(flipped.view(array.dtype).reshape(array.shape))
