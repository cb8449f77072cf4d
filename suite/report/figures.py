"""What follows from a run's timings: one measurement from the rounds, the peak, the headlines."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from suite.runs.changes import gravity
from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, COPY_LAYER, REGULAR_GROUP, Record, Timing, Verdict

OURS, BASELINE = "tuned", "stock"
_SHAPE = re.compile(r"(?<=-)(\d+(x\d+)*|scalar)(?=-|$)")
# In a product's id, the two sides of its weights. They grow, while the rows before them stay.
_WEIGHTS = re.compile(r"(?<=[x-])\d+-n\d+(?=-|$)")
# On shared cores the copy's best round is up to 1.1 times its median; 1.4 on a busy host.
_UNSTEADY_PEAK = 1.2

Item = TypeVar("Item")
Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Measurement:
    """One case on one implementation, over all rounds."""

    record: Record  # where several rounds were timed, its timing's samples are their medians
    rounds: int
    samples_s: tuple[float, ...] = ()  # of all rounds
    in_cache: bool = True  # a cache may have served it, so its rate says nothing of the memory
    share: float | None = None  # of the peak, whether in the cache or not
    wrong_timing: Timing | None = None  # from --time-failures. It counts in no rank and no ratio

    @property
    def timing(self) -> Timing:
        assert self.record.timing, "only for measurements that are timed"
        return self.record.timing

    @property
    def is_stand_in(self) -> bool:
        """A runtime's nearest operator, which computes something else."""
        return self.record.timing is not None and self.record.verdict is Verdict.UNSUPPORTED

    @property
    def standing(self) -> str:
        return "stand-in" if self.is_stand_in else self.record.verdict.value

    @property
    def fraction_of_peak(self) -> float | None:
        return None if self.in_cache else self.share


@dataclass(frozen=True)
class Benchmark:
    measurements: tuple[Measurement, ...]  # of layers, with a time or without
    copies: tuple[Measurement, ...]
    peak_gb_per_s: float | None

    @cached_property
    def timed(self) -> list[Measurement]:
        return [each for each in self.measurements if each.record.timing]

    @cached_property
    def peak_doubt(self) -> str:
        """A sentence, where a round shows that the device copies faster than its peak says."""
        copies = [each.timing for each in self.copies if each.record.timing and each.rounds > 1]
        best = max((each.bytes / min(each.samples_s) / 1e9 for each in copies), default=0)
        if not self.peak_gb_per_s or best <= _UNSTEADY_PEAK * self.peak_gb_per_s:
            return ""
        return (
            f"One round copied at {best:,.1f} GB/s, well above the peak, so shares may be "
            "too high. Repeat the run on an idle machine."
        )

    @cached_property
    def labels(self) -> list[str]:
        return ours_first(each.record.impl for each in self.timed)

    @cached_property
    def of_case(self) -> dict[str, dict[str, Measurement]]:
        """By case, then by implementation."""
        cases = grouped(self.measurements, lambda each: each.record.case)
        return {case: {each.record.impl: each for each in found} for case, found in cases.items()}

    @cached_property
    def headlines(self) -> dict[str, Record]:
        """For each layer, the largest case of its sweep, or of all where there is no sweep."""
        layers = grouped(self.timed, lambda each: each.record.layer)
        return {layer: _headline(timed) for layer, timed in layers.items()}


def benchmark_of(run: Run) -> Benchmark:
    rounds = grouped(run.stage(BENCHMARK), lambda record: (record.case, record.impl))
    merged = [_merged(records, run.setup.device.memory_bound_bytes) for records in rounds.values()]
    copied = (each.record for each in merged if each.record.layer == COPY_LAYER)
    peak = max((each.timing.gb_per_s for each in copied if each.timing), default=None)
    if peak:
        merged = [
            replace(each, share=each.timing.gb_per_s / peak) if each.record.timing else each
            for each in merged
        ]
    return Benchmark(
        tuple(each for each in merged if each.record.layer != COPY_LAYER),
        tuple(each for each in merged if each.record.layer == COPY_LAYER),
        peak,
    )


def one_for_all_rounds(records: Sequence[Record]) -> list[Record]:
    rounds = grouped(records, lambda record: (record.stage, record.case, record.impl))
    return [_deciding(found) for found in rounds.values()]


def on_like_clocks(timings: Sequence[Timing]) -> tuple[str, list[float]]:
    """The device's times if all have one, and else the host's."""
    if all(timing.clock == "device" for timing in timings):
        return "device", [timing.median_s for timing in timings]
    return "wall", [timing.wall_s for timing in timings]


def kind_of(record: Record) -> str:
    """A case without its size: the same for one series over sizes."""
    kind, is_product = _WEIGHTS.subn("weights", record.case, count=1)
    if not is_product:
        kind = _SHAPE.sub(lambda shape: f"rank{shape[0].count('x') + 1}", kind, count=1)
    return f"{record.group} {kind}"


def ours_first(labels: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(labels), key=lambda label: label != OURS)


def grouped(items: Iterable[Item], name_of: Callable[[Item], Name]) -> dict[Name, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[name_of(item)].append(item)
    return dict(groups)


def _deciding(rounds: list[Record]) -> Record:
    """The first round, unless another went worse."""
    if len(rounds) == 1:
        return rounds[0]
    rounds = sorted(rounds, key=lambda record: record.round)
    worst = max(rounds, key=gravity)
    return msgspec.structs.replace(
        worst, input_digest=rounds[0].input_digest or worst.input_digest, group=rounds[0].group
    )


def _merged(rounds: list[Record], memory_bound_bytes: int) -> Measurement:
    record = _deciding(rounds)
    timings = [each.timing for each in sorted(rounds, key=lambda each: each.round) if each.timing]
    if (record.verdict.fails() and not record.timing) or not timings:
        return Measurement(msgspec.structs.replace(record, timing=None), len(rounds))
    timing = timings[0]
    samples = tuple(sample for each in timings for sample in each.samples_s)
    if len(timings) > 1:
        clock, medians = on_like_clocks(timings)
        if any(each.clock != clock for each in timings):
            samples = tuple(medians)  # the device's samples cannot stand among the host's
        timing = msgspec.structs.replace(
            timing,
            clock=clock,
            clock_note=max(each.clock_note for each in timings),
            samples_s=tuple(medians),
            wall_s=statistics.median(each.wall_s for each in timings),
        )
    if record.verdict.fails():
        untimed = msgspec.structs.replace(record, timing=None)
        return Measurement(untimed, len(timings), samples, wrong_timing=timing)
    in_cache = timing.footprint_bytes < memory_bound_bytes
    record = msgspec.structs.replace(record, timing=timing)
    return Measurement(record, len(timings), samples, in_cache)


def _headline(timed: list[Measurement]) -> Record:
    regular = [each for each in timed if each.record.group == REGULAR_GROUP] or timed
    cases = {each.record.case: each for each in regular}.values()
    sizes = Counter(kind_of(each.record) for each in cases)
    largest = max(cases, key=lambda one: (sizes[kind_of(one.record)], one.timing.footprint_bytes))
    return largest.record
