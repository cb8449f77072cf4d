"""The integer layers' operators. Each tensor's info holds its scale and zero point."""

from suite.impl.integer.designs import convolution_design, fully_connected_design, rescale_design
from suite.impl.runtime.operator import Operator, OperatorWithWeights, configurer, validator


class QuantizedFullyConnected(OperatorWithWeights):
    """`prepare` takes the weights, once; then it runs on (x, y).

    The options are `bias`, `clamp` and `output_stage`. If the last is None, `y` may be left out.
    """

    validate = validator(fully_connected_design)
    configure = configurer(fully_connected_design)


class QuantizedConv2d(OperatorWithWeights):
    """As QuantizedFullyConnected, with `stride`, `padding`, `dilation` and `groups` too."""

    validate = validator(convolution_design)
    configure = configurer(convolution_design)


class Rescale(Operator):
    """Runs on (sums, y). The sums' info holds the scale of the product's x."""

    validate = validator(rescale_design)
    configure = configurer(rescale_design)
