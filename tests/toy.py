"""A toy layer with two activations, an index and weights: all that a new layer must define.

It lies outside `suite/`, and enters itself in the lists that export the built-in layers.
"""

from dataclasses import dataclass

import numpy as np

from suite.datasets import words
from suite.datasets.case import Case
from suite.datasets.families import FAMILIES
from suite.datasets.family import Family
from suite.reference import LAYERS
from suite.reference.layer import Band, Layer, Role
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32

TABLE_ROWS = 1000


def weigh(picks, weights, x, skip, offset=0):
    """Each row of x times the row of weights that it picks, plus `skip` and the offset."""
    return x * weights[picks] + skip + np.float32(offset)


def in_reverse(picks, weights, x, skip, offset=0):
    return weigh(picks, weights[:, ::-1], x, skip, offset)


def one_more(outcome, index):
    return [Band("one more", *[outcome.expected["y"].ravel()[index] + 1] * 2)]


def picked_bytes(call):
    return {"weights": call.inputs["weights"][np.unique(call.inputs["picks"])].nbytes}


LAYERS["weigh"] = Layer(
    weigh,
    # The activations come last, so that code which takes an operand by its position fails.
    {"picks": Role.INDEX, "weights": Role.CONSTANT, "x": Role.ACTIVATION, "skip": Role.ACTIVATION},
    ("y",),
    allowances={"y": one_more},
    output_axes=("row", "column"),
    variants=[("weights in reverse", in_reverse)],
    bytes_read=picked_bytes,
    operations=lambda call: 2 * call.inputs["x"].size,
    arithmetic=lambda call: "float32",
)


@dataclass(frozen=True)
class WeighCase(Case):
    WORDS = (words.DTYPE, words.SHAPE, words.integer("offset", "o", "an offset"))

    offset: int = 0

    @property
    def inputs(self):
        return {
            "picks": TensorInfo(self.shape[:-1], "int32"),
            "weights": TensorInfo((TABLE_ROWS, self.shape[-1]), "int8"),
            "x": TensorInfo(self.shape, self.dtype),
            "skip": TensorInfo(self.shape, self.dtype),
        }

    @property
    def outputs(self):
        return {"y": TensorInfo(self.shape, FLOAT32)}

    def patterns(self):
        return ["whole"]

    def parameters(self):
        return {"offset": self.offset}

    def data(self, draw, parameters):
        rng = draw.data_generator()
        tensors = {
            name: rng.integers(-99, 99, info.shape).astype(info.dtype)
            for name, info in self.inputs.items()
        }
        return {**tensors, "picks": tensors["picks"] % 7 * 100}


def case(*shape, offset=0):
    return WeighCase("weigh", shape, FLOAT32, "whole", offset)


FAMILIES["weigh"] = Family(
    {"weigh": WeighCase},
    validation={"smoke": lambda: [case(3, 37), case(5, 64, offset=-7)]},
    sweep=lambda count: [case(count // 64, 64)],
)

if __name__ == "__main__":
    from suite.cli import main

    main()
