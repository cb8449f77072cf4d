"""The integer layers' operators. Each tensor's info holds its scale and zero point."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from suite.impl.integer.designs import product_design, rescale_design
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, Operator, OperatorWithWeights, status_of
from suite.reference.integer.operands import DOUBLE_ROUNDING, window_of
from suite.tensor.info import Status, TensorInfo


class _IntegerProduct(OperatorWithWeights):
    _design: Callable[..., Design]

    @classmethod
    def validate(
        cls, x: TensorInfo, weights: TensorInfo, y: TensorInfo | None = None, **options: Any
    ) -> Status:
        return status_of(lambda: cls._design(x, weights, y, **options))

    def configure(
        self,
        context: Context,
        x: TensorInfo,
        weights: TensorInfo,
        y: TensorInfo | None = None,
        **options: Any,
    ) -> None:
        self._configure(context, self._design(x, weights, y, **options))


class QuantizedFullyConnected(_IntegerProduct):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The options are `bias`, `clamp` and `output_stage`. Without a stage, `y` may be left out.
    """

    @staticmethod
    def _design(
        x: TensorInfo,
        weights: TensorInfo,
        y: TensorInfo | None,
        *,
        bias: ArrayLike | None = None,
        clamp: Sequence[int] | None = None,
        output_stage: str | None = DOUBLE_ROUNDING,
    ) -> Design:
        return product_design(x, weights, y, bias, clamp, output_stage)


class QuantizedConv2d(_IntegerProduct):
    """As QuantizedFullyConnected, with `stride`, `padding`, `dilation` and `groups` too."""

    @staticmethod
    def _design(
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
