"""Writes cases.txt and the files that it names. The top of reproduce.c lists its commands.

That program knows no rules, so the intervals that they accept are worked out here ahead.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from suite.adapters.layout import GUARD_BYTE, Layout, scratch_layouts
from suite.adapters.opencl import Plan
from suite.backend.images import with_image_copies
from suite.backend.launch import Constant, Image, Launch, Local, Offset, Scratch, Tensor, Value
from suite.harness.judge import bands_for, differs
from suite.harness.sample import Sample
from suite.reference.layer import Band, Layer, Outcome, Rules
from suite.reference.tolerance import LARGEST
from suite.tensor.types import FLOATS, Array, DType, bit_width

# An interval that an element may lie in, if any. Both ends are NaN where NaN is accepted.
ALLOWED = np.dtype([("index", "<u8"), ("low", "<f4"), ("high", "<f4")])
_CHUNK = 1 << 18


class Script:
    """Files are named by their contents, so that cases share them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._programs: dict[tuple[str, str], int] = {}  # their numbers, by source and options
        for name in ("kernels", "data"):
            (folder / name).mkdir()

    def scratch_buffers(self, launches: Sequence[Launch]) -> Iterator[str]:
        for name, layout in scratch_layouts(with_image_copies((), launches).scratch_bytes).items():
            yield self._buffer(name, bytes([layout.guard_byte]) * layout.nbytes, layout.guard_byte)

    def run(self, sample: Sample, plan: Plan, rules: Rules) -> Iterator[str]:
        """The commands that load one draw, run it and check what it wrote."""
        steps = with_image_copies(plan.preparation, plan.launches)
        layouts = plan.layouts_for(sample.draw)
        for name, tensor in {**sample.call.inputs, **sample.poison()}.items():
            yield self._buffer(name, layouts[name].image(tensor).tobytes())  # `image`: the bytes
        cl_images = {image: f"image.{n}" for n, image in enumerate(steps.images)}
        for image, name in cl_images.items():
            yield _line("image", name, *image.format, image.nbytes, image.width, image.height or 0)
        for step in (*steps.preparation, *steps.run):
            if isinstance(step, Launch):
                yield from self._launch(step, layouts, cl_images)
            else:
                command = "to_image" if step.to_image else "from_image"
                yield _line(command, cl_images[step.image], _word(step.image.over.name))
        for name, expected in sample.expected.items():
            layout, allowed = layouts[name], allowed_intervals(sample, rules, name)
            # With an empty mask, a kernel may write only the elements, and no padding.
            writable_mask = layout.writable().tobytes() if layout.padded_shape else b""
            files = map(self._data, (expected.tobytes(), allowed.tobytes(), writable_mask))
            sizes_and_strides = map(_line, expected.shape, layout.strides)  # "SIZE STRIDE" per axis
            geometry = layout.offset, expected.ndim, *sizes_and_strides
            yield _line("output", name, self._type(expected.dtype), *files, *geometry)
        yield from (f"unchanged {name}" for name in sample.call.inputs)
        yield from (f"guards {_word(name)}" for name in steps.scratch_bytes)

    def _launch(
        self, launch: Launch, layouts: Mapping[str, Layout], images: Mapping[Image, str]
    ) -> Iterator[str]:
        arguments = []
        for number, argument in enumerate(launch.arguments):
            match argument:
                case Tensor(name) | Scratch(name):
                    arguments.append(f"memory {_word(name)}")
                case Image():
                    arguments.append(f"memory {images[argument]}")
                case Offset(name):
                    offset = layouts[name].offset // layouts[name].info.dtype.itemsize
                    arguments.append(f"value {np.uint64(offset).tobytes().hex()}")
                case Value(data):
                    arguments.append(f"value {data.tobytes().hex()}")
                case Local(nbytes):
                    arguments.append(f"local {nbytes}")
                case Constant(data):
                    yield self._buffer(f"constant{number}", data.tobytes())
                    arguments.append(f"memory constant{number}")
        source = self._file("kernels", ".cl", launch.source.encode())
        options = self._file("kernels", ".options", " ".join(launch.options).encode())
        program = self._programs.setdefault((source, options), len(self._programs))
        yield _line("kernel", program, source, options, launch.entry)
        yield from (f"  {argument}" for argument in arguments)
        local_size = launch.local_size or (0,) * len(launch.global_size)
        yield _line("launch", len(local_size), *launch.global_size, *local_size)

    def _buffer(self, name: str, contents: bytes, guard_byte: int = GUARD_BYTE) -> str:
        return f"buffer {_word(name)} {self._data(contents)} {guard_byte}"

    def _type(self, dtype: DType) -> str:
        """The type's name, its bits, and a table of its codes' values if it has up to 16 bits."""
        count = 2 ** (8 * dtype.itemsize) if dtype.itemsize <= 2 else 0
        bit_patterns = np.arange(count).astype(f"u{dtype.itemsize}")
        with np.errstate(invalid="ignore"):  # some codes are signalling NaNs
            table = bit_patterns.view(dtype).astype("<f4")  # the float32 value of each pattern
        return _line(dtype.name, bit_width(dtype), self._data(table.tobytes()))

    def _data(self, contents: bytes) -> str:
        return self._file("data", ".bin", contents)

    def _file(self, folder: str, suffix: str, contents: bytes) -> str:
        name = f"{folder}/{hashlib.sha256(contents).hexdigest()[:12]}{suffix}"
        if not (path := self._folder / name).exists():
            path.write_bytes(contents)
        return name


def allowed_intervals(sample: Sample, rules: Rules, name: str) -> Array:
    """The accepted intervals by index, for a hypothetical run that returns the expected outputs."""
    layer, expected = sample.layer, sample.expected[name].ravel()
    parts = [np.empty(0, ALLOWED)]
    with np.errstate(all="ignore"):
        exact_outcome = replace(sample.outcome(sample.expected, rules), is_hypothetical=True)
        outcomes = _with_other_outputs_moved(layer, exact_outcome, name)
        for start in range(0, expected.size, _CHUNK):
            index = np.arange(start, min(start + _CHUNK, expected.size))
            bands = chain.from_iterable(bands_for(layer, o, name, index) for o in outcomes)
            parts.append(_merged(index, expected[index].astype(np.float64), bands))
    return np.concatenate(parts)


def _with_other_outputs_moved(layer: Layer, outcome: Outcome, judged: str) -> list[Outcome]:
    """Outcomes in which side outputs, such as a scale, lie at each end of their bands.

    Codes are judged by the scale that was returned, which the reproducer cannot know ahead.
    """
    outcomes = [outcome]
    for other_name in layer.outputs:
        if other_name not in (layer.result, judged):  # no band depends on the main output
            moved = [new for old in outcomes for new in _at_band_ends(layer, old, other_name)]
            outcomes += moved  # so every combination of the outputs' ends occurs
    return outcomes


def _at_band_ends(layer: Layer, outcome: Outcome, name: str) -> Iterator[Outcome]:
    """Yields the outcome with output `name` moved to each distinct, finite end of its bands."""
    expected = outcome.expected[name]
    distinct_values = [expected.ravel()]
    for band in layer.allowances[name](outcome, np.arange(expected.size)):
        for end in (band.low, band.high):
            # A band that accepts any value ends at the largest float, or for integers at infinity.
            is_unbounded = np.abs(end) == (LARGEST if expected.dtype in FLOATS else np.inf)
            is_moved = band.where & ~is_unbounded  # other elements keep the reference's value
            values = np.where(is_moved, end, expected.ravel()).astype(expected.dtype)
            if all(differs(values, earlier).any() for earlier in distinct_values):
                distinct_values.append(values)
                returned = {**outcome.returned, name: values.reshape(expected.shape)}
                yield replace(outcome, returned=returned)


def _merged(index: Array, expected: Array, bands: Iterator[Band]) -> Array:
    """Grows an interval from each expected value by the bands that touch it. Others stay apart."""
    low, high, separate_intervals = expected, expected, []
    for band in bands:
        band_low, band_high, _ = np.broadcast_arrays(band.low, band.high, expected)
        touches = band.where & (band_low <= high) & (band_high >= low)
        low = np.where(touches, np.minimum(low, band_low), low)
        high = np.where(touches, np.maximum(high, band_high), high)
        # A band that does not touch gets its own interval, unless it only repeats an expected NaN.
        adds_values = differs(band_low, expected) | differs(band_high, expected)
        is_apart = band.where & ~touches & adds_values
        separate_intervals.append(_intervals(index, band_low, band_high, where=is_apart))
    merged = _intervals(index, low, high, where=low < high)  # the expected value needs no entry
    intervals = np.concatenate([merged, *separate_intervals]).astype(ALLOWED)
    return intervals[np.argsort(intervals["index"], kind="stable")]


def _intervals(index: Array, low: Array, high: Array, where: Array) -> Array:
    return np.rec.fromarrays([index[where], low[where], high[where]], ALLOWED)


def _line(*words: object) -> str:
    return " ".join(map(str, words))


def _word(name: str) -> str:
    """A name that is safe in cases.txt. A scratch buffer's is the user's text, and is hashed."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    return name if name.isidentifier() else f"scratch{digest[:8]}"
