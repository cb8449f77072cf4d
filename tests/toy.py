"""A toy layer with constant weights: all that a new layer must define, outside `suite/`."""

from dataclasses import dataclass

import numpy as np

from suite.datasets import family, words
from suite.datasets.case import Case
from suite.datasets.families import FAMILIES
from suite.reference import LAYERS, layer
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32


def weigh(x, weights, offset=0):
    """Each column times its weight, plus the offset."""
    return x * weights + np.float32(offset)


def one_more(outcome, index):
    return [layer.Band("one more", *[outcome.expected["y"].ravel()[index] + 1] * 2)]


LAYERS["weigh"] = layer.Layer(
    weigh,
    {"x": layer.Role.ACTIVATION, "weights": layer.Role.CONSTANT},
    ("y",),
    {"y": one_more},
    [("weights in reverse", lambda x, weights, offset=0: weigh(x, weights[::-1], offset))],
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
            "x": TensorInfo(self.shape, self.dtype),
            "weights": TensorInfo(self.shape[-1:], "int8"),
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
        return {n: rng.integers(-99, 99, i.shape).astype(i.dtype) for n, i in self.inputs.items()}


def case(*shape, offset=0):
    return WeighCase("weigh", shape, FLOAT32, "whole", offset)


FAMILIES["weigh"] = family.Family(
    {"weigh": WeighCase},
    validation={"smoke": lambda: [case(3, 37), case(5, 64, offset=-7)]},
    sweep=lambda count: [case(count // 64, 64)],
)

if __name__ == "__main__":
    from suite.cli import main

    main()
