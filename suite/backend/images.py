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


class Steps(NamedTuple):  # what to enqueue for a preparation and a run, and what to allocate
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
    """Argument positions at which, by the kernel's source, no image is written."""
    code, count = code_of(launch.source), len(launch.arguments)
    code_and_options = " ".join([code, *launch.options])
    if not re.search(r"write_image|write_only|read_write", code_and_options):
        return range(count)  # nothing in the source could write to any image
    # Branches of an #if may declare the kernel several times, and then all must agree.
    parameter_lists = re.findall(rf"\bvoid\s+{re.escape(launch.entry)}\s*\(([^)]*)\)", code)
    read_only = set(range(count)) if parameter_lists else set()
    for text in parameter_lists:
        parameters = text.split(",")
        if "#" in text or "(" in text or len(parameters) != count:
            return ()  # macros hide the parameters, so any image may be written
        read_only &= {n for n in range(count) if _READ_ONLY.fullmatch(parameters[n])}
    return read_only
