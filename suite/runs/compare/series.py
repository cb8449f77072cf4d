"""The timings that two runs share, as log times by round, sorted by what sets their pace."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from suite.runs.compare.evidence import Level, level_of
from suite.runs.compare.findings import Finding, Outcome
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, Key, Timing

MEMORY_BOUND, COMPUTE_BOUND, LAUNCH_BOUND = "memory-bound", "compute-bound", "launch-bound"
_MEMORY_BOUND_SHARE = 1 / 3  # of the best copy's rate
# By this much a launch varies from one process to the next, on the host's cores and off them.
_HOST_JITTER_S, _DEVICE_JITTER_S = 200e-6, 2e-6
_LAUNCH_BOUND_JITTERS = 5


class Kind(NamedTuple):
    """Cases of one kind suffer alike from a busy machine."""

    bound: str
    clock: str
    on_host: bool

    @property
    def jitter_s(self) -> float:
        return _HOST_JITTER_S if self.on_host else _DEVICE_JITTER_S


@dataclass(frozen=True)
class Series:
    key: Key
    kind: Kind
    logs: tuple[dict[int, float], ...]  # old and new, by round
    cases: int = 1
    note: str = ""

    @cached_property
    def levels(self) -> list[Level]:
        return [level_of(side.values()) for side in self.logs]

    @property
    def kernel(self) -> tuple[str, str]:
        return self.key.impl, self.key.layer


def series_of(old: Run, new: Run, keys: Iterable[Key]) -> tuple[list[Series], list[Finding]]:
    """And the findings on those that cannot be compared."""
    before, after, device = _rounds(old), _rounds(new), old.setup.device
    copies = (rounds.values() for key, rounds in before.items() if key.layer == COPY_LAYER)
    peak = max((each.gb_per_s for timings in copies for each in timings), default=0)
    series, refused = [], []
    for key in keys:
        sides = before[key], after[key]
        first, second = (min(side.values(), key=lambda each: each.median_s) for side in sides)
        if first.clock != second.clock:
            refused.append(Finding(Outcome.OTHER_CLOCKS, key, first.clock, second.clock))
            continue
        kind = Kind(COMPUTE_BOUND, first.clock, first.clock == "wall" or device.kind != "gpu")
        is_large = first.footprint_bytes >= device.memory_bound_bytes
        if first.median_s < _LAUNCH_BOUND_JITTERS * kind.jitter_s:
            kind = kind._replace(bound=LAUNCH_BOUND)
        elif is_large and first.gb_per_s >= _MEMORY_BOUND_SHARE * peak:
            kind = kind._replace(bound=MEMORY_BOUND)
        logs = tuple({n: math.log(each.median_s) for n, each in side.items()} for side in sides)
        note = f"{first.form}, now {second.form}" * (first.form != second.form)
        series.append(Series(key, kind, logs, note=note))
    return series, refused


def taken_together(members: list[Series]) -> Series:
    """Like cases as one: in each round, the median of their times against the old ones."""
    logs = []
    for side in (0, 1):
        rounds = defaultdict(list)
        for member in members:
            for number, log in member.logs[side].items():
                rounds[number].append(log - member.levels[0].mean)
        logs.append({number: statistics.median(found) for number, found in rounds.items()})
    scale = statistics.median(member.levels[0].mean for member in members)
    key, kind = members[0].key, members[0].kind
    return Series(
        key._replace(case=f"{key.layer}-*"),
        kind,
        tuple({number: log + scale for number, log in side.items()} for side in logs),
        len(members),
        f"{len(members)} {kind.bound} cases together",
    )


def steadied(series: Series, pace: Series) -> Series:
    """Without the ups and downs that `pace` had from round to round within each run."""
    logs = (
        {number: log - others.get(number, level.mean) + level.mean for number, log in own.items()}
        for own, others, level in zip(series.logs, pace.logs, pace.levels, strict=True)
    )
    return replace(series, logs=tuple(logs))


def _rounds(run: Run) -> dict[Key, dict[int, Timing]]:
    """Where a case's rounds differ in their clock, those on the commoner one."""
    found: dict[Key, dict[int, Timing]] = defaultdict(dict)
    for key, record in run.records.items():
        if record.timing:
            found[key.in_any_round][key.round] = record.timing
    for key, rounds in found.items():
        clock = statistics.mode(each.clock for each in rounds.values())
        found[key] = {number: each for number, each in rounds.items() if each.clock == clock}
    return found
