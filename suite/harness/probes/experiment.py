"""A probe as data: one launch, its operands, and what the specification demands of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from suite.adapters.layout import Layout, layout_of
from suite.backend.interface import Backend
from suite.backend.launch import Argument, Launch, Tensor, Value
from suite.harness.sample import Sample
from suite.reference.layer import Band, Call, Layer, Outcome, Role
from suite.runs.record import PROBE_LAYER
from suite.sources import read_source
from suite.tensor.info import info_of
from suite.tensor.types import C_TYPES, Array

WIDTHS = (1, 2, 3, 4, 8, 16)
_C_TYPES = {**C_TYPES, "float16": "ushort"}


@dataclass(frozen=True)
class Experiment:
    launch: Launch
    operands: Array
    expected: Array  # [function, width, element], or [function, element]
    functions: Sequence[str]  # the built-ins that it tries
    permitted: Sequence[Band] = ()  # what the specification also allows; broadcast over `expected`
    describe: Callable[[Array], str] | None = None  # words what the driver did, from its output
    offset: int = 0  # elements before each tensor

    def sample(self) -> Sample:
        """Presents the probe as a layer's sample, so that the usual judge can compare it."""

        def allowance(outcome: Outcome, index: Array) -> list[Band]:
            def at_index(part: object) -> Array:
                return np.broadcast_to(np.asarray(part), self.expected.shape).flat[index]

            return [
                Band(band.rule, at_index(band.low), at_index(band.high), at_index(band.where))
                for band in self.permitted
            ]

        # np.copy is a placeholder that is never called, since `expected` is known already.
        layer = Layer(np.copy, {"operands": Role.ACTIVATION}, ("out",), {"out": allowance})
        return Sample(layer, Call({"operands": self.operands}), {"out": self.expected})

    def layouts(self) -> dict[str, Layout]:
        tensors = {"operands": self.operands, "out": self.expected}
        return {key: layout_of(info_of(t), self.offset * t.itemsize) for key, t in tensors.items()}


@dataclass(frozen=True)
class Probe:
    topic: str  # one line of the driver's profile
    name: str
    rule: str  # where the specification says it
    design: Callable[[Backend], Experiment] | None  # None for the timer, which has no output

    @property
    def id(self) -> str:
        return f"{PROBE_LAYER}-{self.topic}-{self.name}"


def probe_launch(
    file: str, section: str, work_items: int, *more: Argument, options: Sequence[str] = ()
) -> Launch:
    """A launch of the part of a kernel file that the macro `section` selects."""
    source = read_source(Path(__file__).parent / "kernels" / file)
    arguments = Tensor("operands"), Tensor("out"), *more
    return Launch(source, ("-w", f"-D{section}", *options), "probe", arguments, (work_items,), None)


def at_every_width(
    file: str,
    section: str,
    operands: Array | list[Array],
    results: dict[str, Array],
    *options: str,
    permitted: Sequence[Band] = (),
    describe: Callable[[Array], str] | None = None,
) -> Experiment:
    """Runs built-ins at every vector width. `results` has each one's right answers, by name."""
    expected = np.stack(list(results.values()))[:, None].repeat(len(WIDTHS), axis=1)
    if file == "arithmetic.cl":  # it reads three operands, so the first stands in for missing ones
        operands = [*operands, operands[0], operands[0]][:3]
    given, count = np.asarray(operands), expected.shape[-1]
    types = f"-DIN={_C_TYPES[given.dtype.name]}", f"-DOUT={_C_TYPES[expected.dtype.name]}"
    size = Value(np.array(count, np.uint32))
    launch = probe_launch(file, section, count, size, options=(*types, *options))
    offset = 1 if file == "memory.cl" else 0  # its loads and stores are tried on unaligned tensors
    return Experiment(launch, given, expected, list(results), permitted, describe, offset)


def shuffled_and_repeated(pool: Array) -> Array:
    """Shuffles the pool, and repeats it up to a multiple of 48, which every width divides."""
    size = max(48 * 32, -(-pool.size // 48) * 48)
    return np.resize(np.random.default_rng(0).permutation(pool), size)
