"""The cases that a run's options select."""

import fnmatch
import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from suite.datasets.case import Case, grouped
from suite.datasets.families import FAMILIES, case_of, cases_like, generated_cases
from suite.datasets.family import FULL, QUICK, SMOKE, Family, Refusal, tiers_up_to
from suite.datasets.files import TensorFiles
from suite.datasets.files.paths import distinct_names, each_once
from suite.datasets.products import ProductCase
from suite.errors import InputError
from suite.runs.device import DeviceInfo
from suite.runs.folder import Node
from suite.runs.record import DEVICE_LAYERS, REGULAR_GROUP
from suite.tensor.types import Shape

if TYPE_CHECKING:
    from suite.datasets.nodes.model import Model

AnyCase = TypeVar("AnyCase", bound=Case)
# log2 of the sweep's first element count, and of its usual last one on a CPU and on a GPU.
_SMALLEST_LOG2, _CPU_LOG2, _GPU_LOG2 = 10, 26, 28
_SMOKE_LOG2 = (14, 20)
# In bytes: 8 for a float32 input and output, and 16 for the host's copies if memory is shared.
_MEMORY_PER_ELEMENT = 24
# Cases grow to exceed the device's cache, but not past this: judging takes ten times their bytes.
_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Selection:
    tier: str = QUICK
    layers: tuple[str, ...] = ()
    globs: tuple[str, ...] = ()  # of ids; without wildcards, it may name a case that is in no tier
    shapes: tuple[Shape, ...] = ()
    tensor_files: tuple[Path, ...] = ()
    model_files: tuple[Path, ...] = ()
    model_shapes: tuple[str, ...] = ()  # as they were typed, for the models' dynamic dimensions

    @property
    def is_users_own(self) -> bool:
        return bool(self.shapes or self.tensor_files or self.model_files)

    def check(self) -> list[str]:
        """Refuses bad files and malformed ids. Returns notes on what was skipped or assumed."""
        notes = self._tensor_files.check()
        notes += [note for model in self.models for note in model.notes]
        _ = self.named_cases  # raises InputError for a malformed id
        return notes

    @property
    def files(self) -> dict[str, Path]:
        of_models = [
            path for model in self.models for path in (model.path, *model.graph.other_files)
        ]
        paths = each_once([*self._tensor_files.paths, *of_models])
        return {name: path for path, name in distinct_names(paths).items()}

    @cached_property
    def models(self) -> list["Model"]:
        if not self.model_files:
            return []
        from suite.datasets.nodes.model import read_models  # most runs need none of the readers

        return read_models(self.model_files, self.model_shapes)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for model in self.models for node in model.nodes(self._admits_case))

    def admits(self, layer: str, case_id: str) -> bool:
        return (not self.layers or layer in self.layers) and (
            not self.globs or any(fnmatch.fnmatchcase(case_id, glob) for glob in self.globs)
        )

    def validation_cases(self) -> list[Case]:
        """Cases that are named by id come first, in the given order, which a replay may need."""
        return unique([*self.named_cases, *self.listed_for_validation()])

    def benchmark_cases(self, device: DeviceInfo) -> list[Case]:
        # A named case takes its benchmark group from the full tier's list, if it is there.
        fuller = replace(self, tier=FULL).listed_for_benchmark(device) if self.named_cases else []
        listed = {case.id: case for case in fuller}
        named = [listed.get(case.id, case) for case in self.named_cases]
        return unique([*named, *self.listed_for_benchmark(device)])

    def refusals(self) -> list[Refusal]:
        if self.is_users_own:
            return []
        found = (refusal for family in self._families() for refusal in family.refusals)
        return [refusal for refusal in found if self.admits(refusal.layer, refusal.id)]

    @cached_property
    def named_cases(self) -> list[Case]:
        ids = [glob for glob in self.globs if not set(glob) & set("*?[")]
        refusal_ids = {refusal.id for family in FAMILIES.values() for refusal in family.refusals}
        users_cases = itertools.chain(self._of_tensors(), self._by_row_count(), self._of_nodes())
        users_by_id = {case.id: case for case in users_cases} if ids else {}
        cases = []
        for text in ids:
            # Refusals and probes of the device have ids too, but are no cases.
            if text not in refusal_ids and text.partition("-")[0] not in DEVICE_LAYERS:
                try:
                    cases.append(users_by_id.get(text) or case_of(text))
                except InputError as error:
                    raise InputError(f"--case {text}: {error}") from None
        return [case for case in cases if not self.layers or case.layer in self.layers]

    def listed_for_validation(self) -> list[Case]:
        if self.is_users_own:
            of_shapes = [case for shape in self.shapes for case in covering(self.of_shape(shape))]
            of_files = *self._of_tensors(), *self._by_row_count(), *self._of_nodes()
            return self._admitted([*of_shapes, *of_files, *self._generated_like_users_cases()])
        return self._admitted(
            case
            for family in self._families()
            for tier in tiers_up_to(self.tier)
            for case in (*family.validation.get(tier, lambda: ())(), *self._generated(family, tier))
        )

    def listed_for_benchmark(self, device: DeviceInfo) -> list[Case]:
        if self.is_users_own:
            firsts = (first_of_each_kind(covering(self.of_shape(shape))) for shape in self.shapes)
            nodes = (model.timed_cases(self._admits_case).values() for model in self.models)
            return self._admitted(itertools.chain(*firsts, self._of_tensors(), *nodes))
        sizes = self.sweep_counts(device)  # the sweep times the same layers at growing sizes
        sweep_cases = [case for size in sizes for case in self._sweep_cases(size)]
        if self.tier != SMOKE:
            # With 1 byte in and 1 out for each element, it takes more elements to exceed the cache.
            size_for_byte_layers = 1 << _log2_of_largest_count(device, bytes_per_element=2)
            sweep_cases += filter(_has_only_bytes, self._sweep_cases(size_for_byte_layers))
        # A GPU counts as large if its memory lets the sweep reach 2^_GPU_LOG2 elements.
        is_large_gpu = device.kind == "gpu" and sizes[-1] >= 1 << _GPU_LOG2
        other_cases = (
            case
            for tier in tiers_up_to(self.tier)
            for family in self._families()
            for case in family.benchmark_cases(tier, sizes[-1], is_large_gpu=is_large_gpu)
        )
        return self._admitted([*grouped(REGULAR_GROUP, sweep_cases), *other_cases])

    def sweep_counts(self, device: DeviceInfo) -> list[int]:
        """The sweep's element counts: from launch-bound up to several times the cache."""
        largest = _log2_of_largest_count(device, bytes_per_element=3)  # such as int16 to int8
        if self.tier == SMOKE:
            return [1 << min(log2, largest) for log2 in _SMOKE_LOG2]
        # Sizes are whole steps away from 2^_CPU_LOG2 on every device, so that devices compare.
        step = 3 if self.tier == QUICK else 1
        shared = [log2 for log2 in range(_SMALLEST_LOG2, largest) if (log2 - _CPU_LOG2) % step == 0]
        return [1 << log2 for log2 in (*shared, largest) if log2 >= _SMALLEST_LOG2]

    def of_shape(self, shape: Shape) -> list[Case]:
        return [case for family in self._families() for case in family.of_shape(shape)]

    def _families(self) -> list[Family]:
        chosen = (
            family for name, family in FAMILIES.items() if not self.layers or name in self.layers
        )
        return list({id(family): family for family in chosen}.values())  # layers share families

    def _generated(self, family: Family, tier: str) -> Iterator[Case]:
        """Generating takes time, so it is skipped for layers that the selection rules out."""
        # A glob can match only ids that start with its text up to the first wildcard.
        prefixes = [re.split(r"[*?[]", glob)[0] for glob in self.globs or ("",)]
        for layer in family.spaces:
            id_start = f"{layer}-"
            may_match = any(id_start.startswith(p) or p.startswith(id_start) for p in prefixes)
            if may_match and (not self.layers or layer in self.layers):
                yield from generated_cases(layer, tier)

    def _sweep_cases(self, count: int) -> list[Case]:
        return [case for family in self._families() for case in family.sweep(count)]

    @cached_property
    def _tensor_files(self) -> TensorFiles:
        return TensorFiles(self.tensor_files)

    def _of_tensors(self) -> Iterator[Case]:
        for tensor in self._tensor_files.tensors:
            for family in self._families():
                yield from family.of_tensor(tensor)

    def _by_row_count(self) -> Iterator[Case]:
        """Products with few to many rows of x, on one user's tensor of each shape and type."""
        products = (case for case in self._of_tensors() if isinstance(case, ProductCase))
        for case in _first_by(lambda case: replace(case, tensor=None), products):
            yield from case.with_each_row_count()

    def _generated_like_users_cases(self) -> Iterator[Case]:
        """Cases of the same sizes as the user's, on generated data, which can show more faults."""
        base_cases = [replace(case, tensor=None) for case in self._by_row_count()]
        base_cases += [case.work for model in self.models for case in model.cases.values()]
        smallest_first = sorted(base_cases, key=lambda case: case.size)
        for case in _first_by(lambda case: (case.kind, case.traits), smallest_first):
            yield from cases_like(case)

    def _of_nodes(self) -> Iterator[Case]:
        return (case for model in self.models for case in model.cases.values())

    def _admits_case(self, case: Case) -> bool:
        return self.admits(case.layer, case.id)

    def _admitted(self, cases: Iterable[Case]) -> list[Case]:
        return unique(filter(self._admits_case, cases))


def covering(cases: Iterable[Case], already: Iterable[Case] = ()) -> list[Case]:
    """Keeps a kind's cases only if the kind has a type, format or option that is new so far."""
    covered_parts = {part for case in already for part in _kind_parts(case)}
    kept_kinds, chosen = set(), []
    for case in cases:
        if new_parts := _kind_parts(case) - covered_parts:
            covered_parts |= new_parts
            kept_kinds.add(case.kind)
        if case.kind in kept_kinds:
            chosen.append(case)
    return chosen


def first_of_each_kind(cases: Iterable[Case]) -> list[Case]:
    return _first_by(lambda case: case.kind, cases)


def unique(cases: Iterable[Case]) -> list[Case]:
    return _first_by(lambda case: case.id, cases)


def _first_by(key: Callable[[Case], Hashable], cases: Iterable[AnyCase]) -> list[AnyCase]:
    firsts: dict[Hashable, AnyCase] = {}
    for case in cases:
        firsts.setdefault(key(case), case)
    return list(firsts.values())


def _kind_parts(case: Case) -> set[object]:
    return {(case.layer, place, value) for place, value in enumerate(case.kind)}


def _has_only_bytes(case: Case) -> bool:
    return all(info.dtype.itemsize == 1 for info in (*case.inputs.values(), *case.outputs.values()))


def _log2_of_largest_count(device: DeviceInfo, bytes_per_element: int) -> int:
    """log2 of an element count whose data far exceed the cache, or else of the most that fit."""
    usual_log2 = _GPU_LOG2 if device.kind == "gpu" else _CPU_LOG2
    beyond_cache_log2 = math.ceil(math.log2(device.memory_bound_bytes / bytes_per_element))
    # A float32 tensor must fit into one buffer: 4 bytes an element, and 1 to spare for guards.
    room = min(device.memory_bytes // _MEMORY_PER_ELEMENT, device.max_buffer_bytes // 5)
    most_elements = min(room, _MOST_BYTES // bytes_per_element)
    return min(max(usual_log2, beyond_cache_log2), most_elements.bit_length() - 1)
