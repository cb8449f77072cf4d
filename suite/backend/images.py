"""Which images a device can make, and the copies between an image and its buffer.

An image has memory of its own: guarded buffers are sub-buffers, which drivers' images mishandle.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from suite.backend.launch import Image, Launch, Scratch, Tensor, scratch_sizes
from suite.runs.device import DeviceInfo
from suite.sources import code_of

# An image without a qualifier is read-only too.
_READ_ONLY = re.compile(r"\s*((const|(__)?read_only)\s+)*image\w+_t\s+\w+\s*")


class ImageCopy(NamedTuple):
    image: Image
    to_image: bool  # or back to its buffer


class Steps(NamedTuple):
    """What to enqueue for a preparation and for a run, and what to allocate for both."""

    preparation: list[Launch | ImageCopy]
    run: list[Launch | ImageCopy]
    images: list[Image]
    scratch_bytes: dict[str, int]


def image_misfit(image: Image, device: DeviceInfo, formats: Collection[tuple[int, int]]) -> str:
    """Why the device cannot make the image, or nothing. `formats` are those that it offers."""
    if not device.has_images:
        return "the device has no images"
    if not image.nbytes:
        return "an image cannot be empty"
    size, limits = [image.width], [device.max_image_buffer_pixels]
    if image.height is not None:
        size, limits = [image.width, image.height], list(device.max_image2d_size)
    if any(pixels > limit for pixels, limit in zip(size, limits, strict=True)):
        given, allowed = (" x ".join(f"{n:,}" for n in sides) for sides in (size, limits))
        return f"an {image.c_type} of {given} pixels, and the device allows {allowed}"
    if image.format not in formats:
        return f"the device has no images of CL_{image.order} and CL_{image.channel_type}"
    return ""


def with_image_copies(preparation: Sequence[Launch], launches: Sequence[Launch]) -> Steps:
    """Surrounds each launch with the copies to and from its images.

    An image that no launch can change is filled only once, at the end of the preparation.
    """
    changing = {name for launch in launches for name in _writable_buffers(launch)}
    constant = [image for image in _images_of(launches) if image.over.name not in changing]
    before = [step for launch in preparation for step in _around(launch, filled=())]
    before += [ImageCopy(image, to_image=True) for image in constant]
    run = [step for launch in launches for step in _around(launch, filled=constant)]
    both = [*preparation, *launches]
    return Steps(before, run, _images_of(both), scratch_sizes(both))


def _images_of(launches: Sequence[Launch]) -> list[Image]:
    return list(dict.fromkeys(image for launch in launches for image in launch.images))


def _around(launch: Launch, filled: Collection[Image]) -> Iterator[Launch | ImageCopy]:
    unfilled = [image for image in _images_of([launch]) if image not in filled]
    yield from (ImageCopy(image, to_image=True) for image in unfilled)
    yield launch
    yield from (ImageCopy(image, to_image=False) for image in _written_images(launch))


def _writable_buffers(launch: Launch) -> list[str]:
    names = [buffer.name for buffer in launch.arguments if isinstance(buffer, Tensor | Scratch)]
    return names + [image.over.name for image in _written_images(launch)]


def _written_images(launch: Launch) -> list[Image]:
    if not launch.images:
        return []
    read_only = _declared_read_only(launch) if launch.read_only is None else launch.read_only
    others = (argument for n, argument in enumerate(launch.arguments) if n not in read_only)
    return list(dict.fromkeys(argument for argument in others if isinstance(argument, Image)))


def _declared_read_only(launch: Launch) -> Collection[int]:
    """The positions of images that the source shows to be only read. Macros can hide that."""
    code, count = code_of(launch.source), len(launch.arguments)
    if not re.search(r"write_image|write_only|read_write", " ".join([code, *launch.options])):
        return range(count)
    parameter_lists = re.findall(rf"\bvoid\s+{re.escape(launch.entry)}\s*\(([^)]*)\)", code)
    if not parameter_lists or any(
        re.search("[#(]", text) or text.count(",") != count - 1 for text in parameter_lists
    ):
        return ()  # the declaration cannot be read, so any image may be written
    declarations = zip(*(text.split(",") for text in parameter_lists), strict=True)
    return [n for n, texts in enumerate(declarations) if all(map(_READ_ONLY.fullmatch, texts))]
