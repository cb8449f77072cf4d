"""Which images a device can make, and the copies between an image and its buffer.

An image has memory of its own: guarded buffers are sub-buffers, which drivers' images mishandle.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from suite.backend.launch import Image, Launch, Scratch, Tensor
from suite.runs.device import DeviceInfo
from suite.sources import code_of

# An image without a qualifier is read-only too.
_READ_ONLY = re.compile(r"\s*((const|(__)?read_only)\s+)*image\w+_t\s+\w+\s*")


@dataclass(frozen=True)
class ImageCopy:
    image: Image
    to_image: bool  # or back to its buffer


LaunchOrCopy: TypeAlias = Launch | ImageCopy


def image_misfit(image: Image, device: DeviceInfo, formats: Collection[tuple[int, int]]) -> str:
    """Why the device cannot make the image, or nothing. `formats` are those that it offers."""
    if not device.has_images:
        return "the device has no images"
    if not image.nbytes:
        return "an image cannot be empty"
    widest, highest = device.max_image2d_size
    if image.height is None and image.width > device.max_image_buffer_pixels:
        return (
            f"an image1d_buffer_t of {image.width:,} pixels, "
            f"and the device allows {device.max_image_buffer_pixels:,}"
        )
    if image.height is not None and (image.width > widest or image.height > highest):
        return (
            f"an image2d_t of {image.width:,} x {image.height:,} pixels, "
            f"and the device allows {widest:,} x {highest:,}"
        )
    if image.format not in formats:
        return f"the device has no images of CL_{image.order} and CL_{image.channel_type}"
    return ""


def with_image_copies(
    preparation: Sequence[Launch], launches: Sequence[Launch]
) -> tuple[list[LaunchOrCopy], list[LaunchOrCopy]]:
    """The steps of the preparation and of a run: the launches, with copies around them.

    An image that no launch can change is filled only once, at the end of the preparation.
    """
    changing = {name for launch in launches for name in _writable(launch)}
    images = dict.fromkeys(image for launch in launches for image in launch.images)
    constant = [image for image in images if image.over.name not in changing]
    before = [step for launch in preparation for step in _around(launch, ())]
    before += [ImageCopy(image, to_image=True) for image in constant]
    return before, [step for launch in launches for step in _around(launch, constant)]


def _around(launch: Launch, filled: Collection[Image]) -> Iterator[LaunchOrCopy]:
    images = [image for image in dict.fromkeys(launch.images) if image not in filled]
    yield from (ImageCopy(image, to_image=True) for image in images)
    yield launch
    yield from (ImageCopy(image, to_image=False) for image in _written_images(launch))


def _writable(launch: Launch) -> list[str]:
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
