"""The integer layers' operators. Each tensor's info holds its scale and zero point."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from numpy.typing import ArrayLike
from pyopencl.array import Array as DeviceArray

from suite.impl.integer.designs import product_design, rescale_design
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, Operator, status_of
from suite.reference.integer.operands import DOUBLE_ROUNDING, window_of
from suite.tensor.info import Status, TensorInfo


class _WithWeights(Operator):
    def prepare(self, weights: DeviceArray, queue: cl.CommandQueue | None = None) -> cl.Event:
        """Copies the weights into the operator's own layout. Another call replaces them."""
        return self._prepare([weights], queue)


class QuantizedFullyConnected(_WithWeights):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The options are `bias`, `clamp` and `output_stage`. Without a stage, `y` may be left out.
    """

    @staticmethod
    def validate(
        x: TensorInfo, weights: TensorInfo, y: TensorInfo | None = None, **options: Any
    ) -> Status:
        return status_of(lambda: _fully_connected(x, weights, y, **options))

    def configure(
        self,
        context: Context,
        x: TensorInfo,
        weights: TensorInfo,
        y: TensorInfo | None = None,
        **options: Any,
    ) -> None:
        self._configure(context, _fully_connected(x, weights, y, **options))


class QuantizedConv2d(_WithWeights):
    """As QuantizedFullyConnected, with `stride`, `padding`, `dilation` and `groups` too."""

    @staticmethod
    def validate(
        x: TensorInfo, weights: TensorInfo, y: TensorInfo | None = None, **options: Any
    ) -> Status:
        return status_of(lambda: _convolution(x, weights, y, **options))

    def configure(
        self,
        context: Context,
        x: TensorInfo,
        weights: TensorInfo,
        y: TensorInfo | None = None,
        **options: Any,
    ) -> None:
        self._configure(context, _convolution(x, weights, y, **options))


class Rescale(Operator):
    """Runs on (sums, y). The sums' info holds the scale of the product's x."""

    @staticmethod
    def validate(
        sums: TensorInfo,
        y: TensorInfo,
        *,
        weight_scale: ArrayLike,
        bias: ArrayLike | None = None,
        clamp: Sequence[int] | None = None,
        output_stage: str = DOUBLE_ROUNDING,
    ) -> Status:
        return status_of(rescale_design, sums, y, weight_scale, bias, clamp, output_stage)

    def configure(
        self,
        context: Context,
        sums: TensorInfo,
        y: TensorInfo,
        *,
        weight_scale: ArrayLike,
        bias: ArrayLike | None = None,
        clamp: Sequence[int] | None = None,
        output_stage: str = DOUBLE_ROUNDING,
    ) -> None:
        self._configure(context, rescale_design(sums, y, weight_scale, bias, clamp, output_stage))


def _fully_connected(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo | None,
    *,
    bias: ArrayLike | None = None,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
) -> Design:
    return product_design(x, weights, y, bias, clamp, output_stage)


def _convolution(
    x: TensorInfo,
    weights: TensorInfo,
    y: TensorInfo | None,
    *,
    bias: ArrayLike | None = None,
    clamp: Sequence[int] | None = None,
    output_stage: str | None = DOUBLE_ROUNDING,
    **window: Any,
) -> Design:
    return product_design(x, weights, y, bias, clamp, output_stage, window_of(**window))
