"""The cases of quantize, dequantize and requantize, and their arguments. WORDS spell an id."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite import reference
from suite.datasets import values, words
from suite.datasets.affine import patterns, sweeps
from suite.datasets.case import USUAL_DRAWS, Case, Draw
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.affine.operands import codes_of, per_tensor_codes_of
from suite.reference.layer import Call, Tensors
from suite.tensor import types
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import ROUNDINGS, blocks_shape, require_rounding
from suite.tensor.types import DType

_TYPE_WORDS = words.DTYPE, words.OUT_DTYPE, words.SHAPE
_SOURCE_WORDS = (
    words.real("src_scale", "ss", "the input's scale"),
    words.integer("src_zero_point", "sz", "its zero point"),
)
_SCALE_WORDS = words.real("scale", "s", "a scale"), words.integer("zero_point", "z", "a zero point")
_AXIS_WORD = words.integer("axis", "axis", "an axis")
_BLOCK_WORD = words.integer("block_size", "block", "blocks")
_ROUNDING_WORD = words.choice("rounding", "a rounding", ROUNDINGS)


@dataclass(frozen=True)
class AffineCase(Case):
    out_dtype: DType
    # With an axis, each channel's scale and zero point are spread around these.
    scale: float | None = None
    zero_point: int = 0
    axis: int | None = None
    block_size: int | None = None
    rounding: str = "half_even"

    @property
    def codes(self) -> DType:
        """The type that `scale` and `zero_point` belong to."""
        return self.out_dtype

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {LAYERS[self.layer].result: TensorInfo(self.shape, self.out_dtype)}

    @property
    def kind(self) -> tuple[object, ...]:
        layout = self.axis is None, self.block_size is None
        return *super().kind, self.out_dtype, self.rounding, *layout

    @property
    def traits(self) -> tuple[str, ...]:
        layout = "one scale" if self.axis is None else "a scale for each channel"
        return (
            f"{self.dtype.name} input",
            f"{self.out_dtype.name} output",
            "a scale for each block" if self.block_size else layout,
            f"{self.rounding} rounding",
            *self._zero_point_traits(),
        )

    @property
    def codes_in_words(self) -> str:
        if self.block_size:
            return f"{self.out_dtype.name}, blocks of {self.block_size}"
        return self.out_dtype.name if self.axis is None else f"{self.out_dtype.name}, per axis"

    def patterns(self) -> Collection[str]:
        """Both give random codes. The name "every_value" says that all codes fit in the tensor."""
        return "random", "every_value"

    def parameters(self) -> dict[str, Any]:
        parameters = self._parameters_for_tensor() if self.tensor else self._drawn_parameters()
        if self.rounding != "half_even":
            parameters["rounding"] = self.rounding
        return parameters | {"dtype": self.out_dtype.name}

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if not self.tensor:
            return {"q": values.codes(draw.data_generator(), self.dtype, self.shape)}
        data = self.stored_values(draw)
        if data.dtype in types.FLOATS:
            data = reference.quantize(data, **self._input_parameters(), dtype=self.dtype)
        return {"q": data}

    def check(self) -> None:
        super().check()
        require_rounding(self.rounding, self.codes)
        q = TensorInfo((), self.codes, self.scale, self.zero_point)
        codes_of("q", q, types=types.READABLE_CODES)  # raises for a bad type, scale or zero point
        if self.block_size is not None and (self.axis is None or self.block_size < 1):
            raise InputError("blocks need an axis, and a size of 1 or more")
        if self.axis is not None and not -len(self.shape) <= self.axis < len(self.shape):
            raise InputError(f"axis{self.axis} is no axis of shape {self.shape}")
        # Channels get 2^-3 to 2^4 times this scale. Those must fit float32, with 2x to spare.
        if self.axis is not None and not 2.0**-145 <= _float32(self.scale) < 2.0**123:
            raise InputError("the channels' scales lie around this one, and would leave float32")

    def _zero_point_traits(self) -> Iterator[str]:
        if self.scale is None:  # the zero points come from a user's tensor
            return
        drawn = self._drawn_parameters()
        zero_points = drawn["zero_point"], drawn.get("src_zero_point", 0)
        if any(np.any(each != 0) for each in zero_points):
            yield "a zero point other than 0"
        if any(np.any(each < 0) for each in zero_points):
            yield "a negative zero point"

    def _drawn_parameters(self) -> dict[str, Any]:
        """Scales and zero points that vary around the case's own, by channel or block.

        A scale that is a power of two stays one, to keep ties exact. A zero point of 0 stays 0.
        """
        scale, codes = _float32(self.scale), self.codes
        if self.axis is None:
            return {"scale": scale, "zero_point": self.zero_point}
        shape: types.Shape
        shape, layout = (self.shape[self.axis],), {"axis": self.axis}
        if self.block_size:
            shape = blocks_shape(self.shape, self.axis, self.block_size)
            layout["block_size"] = self.block_size
        rng = self.parameter_generator()
        # Each channel gets its own scale. Blocks may be so many that they reuse a pool of scales.
        count = values.pool_size(shape) if self.block_size else shape[0]
        moves = rng.integers(1, 7, count)  # never 0 modulo 7, so neighbouring exponents differ
        exponents = np.cumsum(moves) % 7 - 3.0  # from -3 to 3
        if self.pattern == values.REPEATED:  # its x ignores the channels, so scales must be alike
            exponents[:] = 0
        is_power_of_two = math.frexp(scale)[0] == 0.5
        if not is_power_of_two:
            exponents += rng.random(count)
        low, high = types.code_range(codes)
        if codes in types.NARROW_INTEGERS:  # 2 and 4 bits leave no room for ±20
            zero_points = rng.integers(low, high + 1, count)
        else:
            zero_points = self.zero_point + rng.integers(-20, 21, count)
        if not self.zero_point:
            zero_points *= 0
        return {
            "scale": values.filled((scale * 2**exponents).astype(np.float32), shape),
            "zero_point": values.filled(zero_points.astype(codes), shape),
            **layout,
        }

    def _parameters_for_tensor(self) -> dict[str, Any]:
        return self._input_parameters()  # layers that write codes override this

    def _input_parameters(self) -> dict[str, Any]:
        """Parameters that quantize a user's floats to `self.dtype`. Integers get arbitrary ones."""
        assert self.tensor is not None
        if self.tensor.dtype in types.FLOATS:
            return values.calibrated(self.tensor.load(), self.dtype)
        middle = (sum(types.code_range(self.dtype)) + 1) // 2
        return {"scale": _float32(values.ORDINARY_SCALE), "zero_point": middle}


@dataclass(frozen=True)
class QuantizeCase(AffineCase):
    WORDS = (*_TYPE_WORDS, *_SCALE_WORDS, _AXIS_WORD, _BLOCK_WORD, _ROUNDING_WORD)

    @property
    def draws(self) -> int:
        return sweeps.PARTS if self.pattern in sweeps.PATTERNS else USUAL_DRAWS

    def patterns(self) -> Collection[str]:
        is_sweep = (self.shape, self.dtype, self.axis) == (sweeps.SHAPE, types.FLOAT32, None)
        return [*patterns.names_for(self.dtype), *(sweeps.PATTERNS if is_sweep else ())]

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        if self.tensor:
            return {"x": self.stored_values(draw)}
        if self.pattern in sweeps.PATTERNS:
            return {"x": sweeps.floats(self.pattern, draw.number)}
        if self.pattern == values.REPEATED:  # values are drawn as if all channels had one scale
            parameters = {"dtype": self.codes, "scale": self.scale, "zero_point": self.zero_point}
        rng = draw.data_generator()
        return {"x": patterns.floats_for(self.pattern, rng, self.inputs["x"], parameters)}

    def expected(self, call: Call) -> Tensors:
        if self.pattern in sweeps.PATTERNS:
            return sweeps.expectation(LAYERS[self.layer], call)
        return super().expected(call)

    def check(self) -> None:
        types.require_type("x", self.dtype, types.FLOATS)
        types.require_type("q", self.out_dtype, types.CODES)
        super().check()

    def _parameters_for_tensor(self) -> dict[str, Any]:
        assert self.tensor is not None
        if self.block_size:
            return values.calibrated_by_block(self.tensor.load(), self.codes, self.block_size)
        return values.calibrated(self.tensor.load(), self.codes, self.axis)


@dataclass(frozen=True)
class DequantizeCase(AffineCase):
    WORDS = (*_TYPE_WORDS, *_SCALE_WORDS, _AXIS_WORD, _BLOCK_WORD)

    @property
    def codes(self) -> DType:
        return self.dtype

    def check(self) -> None:
        types.require_type("x", self.out_dtype, types.FLOATS)
        super().check()


@dataclass(frozen=True)
class RequantizeCase(AffineCase):
    WORDS = (*_TYPE_WORDS, *_SOURCE_WORDS, *_SCALE_WORDS, _ROUNDING_WORD)

    src_scale: float | None = None
    src_zero_point: int = 0

    def check(self) -> None:
        source = TensorInfo((), self.dtype, self.src_scale, self.src_zero_point)
        per_tensor_codes_of("q", source, prefix="src_")  # these two raise for invalid codes
        per_tensor_codes_of("out", TensorInfo((), self.out_dtype, self.scale, self.zero_point))
        super().check()

    def _drawn_parameters(self) -> dict[str, Any]:
        source = {"src_scale": _float32(self.src_scale), "src_zero_point": self.src_zero_point}
        return super()._drawn_parameters() | source

    def _parameters_for_tensor(self) -> dict[str, Any]:
        assert self.tensor is not None
        source, floats = self._input_parameters(), self.tensor.load()
        if floats.dtype not in types.FLOATS:
            floats = reference.dequantize(floats, **source)
        prefixed = {f"src_{name}": value for name, value in source.items()}
        return prefixed | values.calibrated(floats, self.codes)


def _float32(value: float | None) -> float:
    return float(np.float32(value))
