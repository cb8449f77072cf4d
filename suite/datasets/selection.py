"""The cases that a run's options select."""

import fnmatch
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from suite.datasets.case import FAMILIES, TIERS, Case, Family, grouped
from suite.datasets.tensor_files import StoredTensor, list_tensors, require_intact
from suite.errors import InputError
from suite.runs.device import DeviceInfo
from suite.runs.record import REGULAR_GROUP
from suite.tensor.types import Shape

_SMALLEST_SWEEP = 1 << 10
_CPU_POWER, _GPU_POWER = 26, 28
# Two float32 tensors, and as much again for the host's copies where memory is shared.
_BYTES_PER_ELEMENT = 24


@dataclass(frozen=True)
class Selection:
    tier: str = "quick"
    layers: tuple[str, ...] = ()
    globs: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    tensor_files: tuple[Path, ...] = ()

    @property
    def is_users_own(self) -> bool:
        return bool(self.shapes or self.tensor_files)

    def check_files(self) -> list[str]:
        """Refuses bad tensor files, and returns the notes on skipped tensors."""
        notes = [note for path in self.tensor_files for note in list_tensors(path)[1]]
        labels: dict[str, Path] = {}
        for tensor in self._tensors():
            if (first := labels.setdefault(tensor.label, tensor.path)) != tensor.path:
                raise InputError(f"{first} and {tensor.path} both give {tensor.label}: rename one")
        if self.tensor_files and not labels:
            raise InputError("; ".join(["--tensors holds no tensor of a usable type", *notes[:5]]))
        for path in self.tensor_files:
            require_intact(path)
        return notes

    def admits(self, layer: str, case_id: str) -> bool:
        return (not self.layers or layer in self.layers) and (
            not self.globs or any(fnmatch.fnmatchcase(case_id, glob) for glob in self.globs)
        )

    def validation_cases(self) -> list[Case]:
        if self.is_users_own:
            shaped = [case for shape in self.shapes for case in _of_shape(shape)]
            return self._admitted([*shaped, *self._of_tensors()])
        tiers = TIERS[: TIERS.index(self.tier) + 1]
        return self._admitted(
            case
            for family in _families()
            for tier in tiers
            for case in family.tiers.get(tier, list)()
        )

    def benchmark_cases(self, device: DeviceInfo) -> list[Case]:
        if self.is_users_own:
            firsts = {
                (case.layer, shape): case
                for shape in self.shapes[::-1]
                for case in _of_shape(shape)[::-1]
            }
            return self._admitted([*list(firsts.values())[::-1], *self._of_tensors()])
        counts = self.sweep_counts(device)
        swept = [case for count in counts for case in _swept(count)]
        # From bytes to bytes it may take more to leave the cache. The others are spared that size.
        furthest = 1 << _power_beyond_cache(device, bytes_per_element=2)
        swept += [case for case in _swept(furthest) if _keeps_to_bytes(case)]
        cases = grouped(REGULAR_GROUP, swept)
        cases += [case for family in _families() for case in family.large(counts[-1])]
        if self.tier != "quick":
            cases += [case for family in _families() for case in family.wider(counts[-1])]
        return self._admitted(cases)

    def sweep_counts(self, device: DeviceInfo) -> list[int]:
        """Element counts, from launch-bound to several times the cache for float16 and bytes."""
        largest = _power_beyond_cache(device, bytes_per_element=3)
        # Every device takes the same sizes below its largest, so that devices can be ranked.
        step = 3 if self.tier == "quick" else 1
        powers = [
            each
            for each in range(largest, 0, -1)
            if each == largest or (each - _CPU_POWER) % step == 0
        ]
        return [1 << power for power in reversed(powers) if 1 << power >= _SMALLEST_SWEEP]

    def _tensors(self) -> Iterator[StoredTensor]:
        for path in self.tensor_files:
            yield from list_tensors(path)[0]

    def _of_tensors(self) -> Iterator[Case]:
        for tensor in self._tensors():
            for family in _families():
                yield from family.of_tensor(tensor)

    def _admitted(self, cases: Iterable[Case]) -> list[Case]:
        return list({case.id: case for case in cases if self.admits(case.layer, case.id)}.values())


def _families() -> list[Family]:
    return list({family.layers: family for family in FAMILIES.values()}.values())


def _swept(count: int) -> list[Case]:
    return [case for family in _families() for case in family.sweep(count)]


def _keeps_to_bytes(case: Case) -> bool:
    return case.out_dtype is not None and case.dtype.itemsize == case.out_dtype.itemsize == 1


def _power_beyond_cache(device: DeviceInfo, bytes_per_element: int) -> int:
    """Of two, for a count of elements; less where the device's memory ends first."""
    usual = _GPU_POWER if device.kind == "gpu" else _CPU_POWER
    wanted = max(usual, math.ceil(math.log2(device.memory_bound_bytes / bytes_per_element)))
    room = min(device.memory_bytes // _BYTES_PER_ELEMENT, device.max_buffer_bytes // 5)
    return min(wanted, room.bit_length() - 1)


def _of_shape(shape: Shape) -> list[Case]:
    return [case for family in _families() for case in family.of_shape(shape)]
