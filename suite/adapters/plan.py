"""The launches and tensor layouts for one case, and the checks that come before running them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from suite.adapters.layout import Layout
from suite.adapters.rules import rules_for
from suite.backend.interface import Backend
from suite.backend.launch import Launch
from suite.errors import InputError, UnsupportedError
from suite.impl.runtime.design import ROUNDS_TOWARD_ZERO
from suite.reference.layer import Rules
from suite.runs.device import DeviceInfo
from suite.sources import code_of


@dataclass(frozen=True)
class Plan:
    """What runs for one case, and where its tensors lie."""

    launches: Sequence[Launch]
    layouts: Mapping[str, Layout]
    preparation: Sequence[Launch] = ()  # runs once after the inputs are loaded, and is not timed
    second_layouts: Mapping[str, Layout] | None = None  # for the second draw, if they differ
    arithmetics: tuple[str, ...] = ()  # those that the kernels declare

    @property
    def all_launches(self) -> list[Launch]:
        return [*self.preparation, *self.launches]

    def rules_on(self, device: DeviceInfo) -> Rules:
        return replace(rules_for(device, self.all_launches), arithmetics=self.arithmetics)

    def layouts_for(self, draw: int) -> Mapping[str, Layout]:
        return self.second_layouts if draw == 1 and self.second_layouts else self.layouts


def require_images_inside(plan: Plan, layouts: Mapping[str, Layout]) -> None:
    for launch in plan.all_launches:
        for image in launch.images:
            if image.nbytes > (size := layouts[image.over.name].nbytes):
                raise InputError(
                    f"{launch.entry}: an image of {image.nbytes:,} bytes "
                    f"lies over {image.over.name}, which has {size:,}"
                )


def require_runnable(context: Backend, launch: Launch) -> None:
    """Refuses a user's launch that the device cannot make. Its work sizes are never changed."""
    if not context.info.rounds_to_nearest:
        raise UnsupportedError(ROUNDS_TOWARD_ZERO)
    if not context.info.has_int64 and re.search(r"\bu?long\d*\b", code_of(launch.source)):
        raise UnsupportedError(f"{launch.entry} uses 64-bit integers, which this device lacks")
    if misfit := context.misfit(launch):
        raise UnsupportedError(misfit)
