"""Which images a device can make, and the copies between an image and its buffer.

An image has memory of its own: guarded buffers are sub-buffers, which drivers' images mishandle.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from suite.impl.runtime.launch import Image, Launch, Scratch, Tensor
from suite.runs.device import DeviceInfo


@dataclass(frozen=True)
class ImageCopy:
    image: Image
    to_image: bool  # or back to its buffer


Step: TypeAlias = Launch | ImageCopy


def image_misfit(image: Image, device: DeviceInfo, formats: Collection[tuple[int, int]]) -> str:
    """`formats` are those that the driver lists for this kind of image."""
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
) -> tuple[list[Step], list[Step]]:
    """The steps of both. An image that no launch can change is filled with the preparation."""
    changing = {name for launch in launches for name in _writable(launch)}
    images = dict.fromkeys(image for launch in launches for image in launch.images)
    constant = [image for image in images if image.over.name not in changing]
    before = [step for launch in preparation for step in _around(launch, ())]
    before += [ImageCopy(image, to_image=True) for image in constant]
    return before, [step for launch in launches for step in _around(launch, constant)]


def _around(launch: Launch, filled: Collection[Image]) -> Iterator[Step]:
    images = [image for image in dict.fromkeys(launch.images) if image not in filled]
    yield from (ImageCopy(image, to_image=True) for image in images)
    yield launch
    if _writes_images(launch):
        yield from (ImageCopy(image, to_image=False) for image in images)


def _writable(launch: Launch) -> list[str]:
    names = [each.name for each in launch.arguments if isinstance(each, Tensor | Scratch)]
    return names + [image.over.name for image in launch.images if _writes_images(launch)]


def _writes_images(launch: Launch) -> bool:
    return any("write_image" in text for text in (launch.source, *launch.options))
