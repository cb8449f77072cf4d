"""Writes cases.txt, the commands that reproduce.c follows, and the files that they name."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from suite.adapters.layout import GUARD_BYTE, Layout, scratch_layouts
from suite.adapters.opencl import Plan
from suite.backend.images import with_image_copies
from suite.backend.launch import (
    Constant,
    Image,
    Launch,
    Local,
    Offset,
    Scratch,
    Tensor,
    Value,
    scratch_sizes,
)
from suite.harness.export.accepted import allowed_intervals
from suite.harness.sample import Sample
from suite.reference.layer import Rules
from suite.tensor.types import FLOAT_CODES, NARROW_INTEGERS, DType, bit_width


class Script:
    """Files are named by their contents, so that cases share them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for name in ("kernels", "data"):
            (folder / name).mkdir()

    def scratch(self, launches: Sequence[Launch]) -> Iterator[str]:
        for name, layout in scratch_layouts(scratch_sizes(launches)).items():
            yield self._buffer(name, bytes([layout.guard_byte]) * layout.nbytes, layout.guard_byte)

    def run(self, sample: Sample, plan: Plan, rules: Rules) -> Iterator[str]:
        launches, layouts = plan.all_launches, plan.layouts_for(sample.draw)
        for name, tensor in {**sample.call.inputs, **sample.poison()}.items():
            yield self._buffer(name, layouts[name].image(tensor).tobytes())
        found = dict.fromkeys(image for launch in launches for image in launch.images)
        images = {image: f"image.{number}" for number, image in enumerate(found)}
        for image, name in images.items():
            sizes = image.nbytes, image.width, image.height or 0
            yield " ".join(map(str, ["image", name, *image.format, *sizes]))
        for step in itertools.chain(*with_image_copies(plan.preparation, plan.launches)):
            if isinstance(step, Launch):
                yield from self._launch(step, layouts, images)
            else:
                command = "to_image" if step.to_image else "from_image"
                yield f"{command} {images[step.image]} {_word(step.image.over.name)}"
        for name, expected in sample.expected.items():
            layout, allowed = layouts[name], allowed_intervals(sample, rules, name)
            if layout.padded_shape:
                yield f"writable {name} {self._data(layout.writable().tobytes())}"
            files = self._data(expected.tobytes()), self._data(allowed.tobytes())
            axes = (
                f"{n} {stride}" for n, stride in zip(expected.shape, layout.strides, strict=True)
            )
            place = layout.offset, expected.ndim, *axes
            yield " ".join(map(str, ["output", name, self._type(expected.dtype), *files, *place]))
        yield from (f"unchanged {name}" for name in sample.call.inputs)
        yield from (f"guards {_word(name)}" for name in scratch_sizes(launches))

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
        yield f"kernel {source} {options} {launch.entry}"
        yield from (f"  {argument}" for argument in arguments)
        local_size = launch.local_size or (0,) * len(launch.global_size)
        yield " ".join(map(str, ["launch", len(local_size), *launch.global_size, *local_size]))

    def _buffer(self, name: str, contents: bytes, guard_byte: int = GUARD_BYTE) -> str:
        return f"buffer {_word(name)} {self._data(contents)} {guard_byte}"

    def _type(self, dtype: DType) -> str:
        """A type that C lacks comes as its bits, and a table of its codes' values."""
        if dtype not in NARROW_INTEGERS + FLOAT_CODES:
            return dtype.name
        table = np.arange(256, dtype=np.uint8).view(dtype).astype("<f4")
        return f"table {bit_width(dtype)} {self._data(table.tobytes())}"

    def _data(self, contents: bytes) -> str:
        return self._file("data", ".bin", contents)

    def _file(self, folder: str, suffix: str, contents: bytes) -> str:
        name = f"{folder}/{hashlib.sha256(contents).hexdigest()[:12]}{suffix}"
        if not (path := self._folder / name).exists():
            path.write_bytes(contents)
        return name


def _word(name: str) -> str:
    """A name that is safe in cases.txt. A scratch buffer's is the user's text, and is hashed."""
    return (
        name if name.isidentifier() else f"scratch{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )
