"""Runs as a report sets them side by side: each implementation on each device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from suite.report.figures import Benchmark, Measurement, benchmark_of, grouped, ours_first
from suite.report.findings import profile_of
from suite.report.peers import SideBySide, side_by_side
from suite.report.text import shortened
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, PROBE_LAYER, VALIDATION, Key, Record, Verdict

_NO_LAYERS = (COPY_LAYER, PROBE_LAYER)


@dataclass(frozen=True)
class Study:
    """A run, with what follows from it."""

    run: Run
    number: int  # from 1. It tells two runs of one device apart

    @property
    def device(self) -> str:
        return shortened(self.run.setup.device.name, 40)

    @property
    def driver(self) -> str:
        device = self.run.setup.device
        platform = device.platform.replace("Portable Computing Language", "PoCL")
        version = device.driver_version.removeprefix(f"{platform} ")
        return f"{shortened(platform, 24)} {shortened(version, 24)}"

    @property
    def name(self) -> str:
        return f"[{self.number}] {self.device}, {self.driver}"

    @cached_property
    def benchmark(self) -> Benchmark:
        return benchmark_of(self.run)

    @cached_property
    def peers(self) -> SideBySide | None:
        return side_by_side(self.benchmark)

    @cached_property
    def records(self) -> list[Record]:
        """Of both stages, one for all rounds."""
        timed = (*self.benchmark.copies, *self.benchmark.measurements)
        return [*self.run.stage(VALIDATION), *(each.record for each in timed)]

    @cached_property
    def profile(self) -> dict[str, Record]:
        return profile_of(self.records)

    @cached_property
    def missing(self) -> list[Key]:
        return self.run.missing

    @cached_property
    def unjudged(self) -> list[Key]:
        """What was planned and has no result in any round."""
        judged = {record.key.in_any_round for record in self.records}
        lacking = dict.fromkeys(key.in_any_round for key in self.missing)
        return [key for key in lacking if key not in judged]

    @cached_property
    def entrants(self) -> list["Entrant"]:
        labels = ours_first(key.impl for key in self.run.planned if key.layer not in _NO_LAYERS)
        return [Entrant(self, label) for label in labels]

    @property
    def speaker(self) -> "Entrant | None":
        """The implementation whose times stand for the device."""
        tried = {
            each.record.impl
            for each in self.benchmark.measurements
            if each.record.verdict is not Verdict.UNSUPPORTED
        }
        return next((each for each in self.entrants if each.impl in tried), None)


@dataclass(frozen=True)
class Entrant:
    study: Study
    impl: str

    @property
    def name(self) -> str:
        return f"{self.study.name}: {shortened(self.impl, 40)}"

    @cached_property
    def verdicts(self) -> dict[str, Counter[Verdict]]:
        """By layer, over both stages."""
        own = (record for record in self.study.records if record.impl == self.impl)
        layers = grouped(own, lambda record: record.layer)
        return {layer: Counter(each.verdict for each in found) for layer, found in layers.items()}

    @cached_property
    def missing(self) -> Counter[str]:
        """By layer."""
        return Counter(key.layer for key in self.study.unjudged if key.impl == self.impl)

    @cached_property
    def timed(self) -> list[Measurement]:
        return [each for each in self.study.benchmark.timed if each.record.impl == self.impl]

    def failures(self, layer: str) -> int:
        counts = self.verdicts.get(layer, Counter())
        return sum(count for verdict, count in counts.items() if verdict.fails())


def studies_of(runs: Sequence[Run]) -> list[Study]:
    return [Study(run, number) for number, run in enumerate(runs, 1)]


def entrants_of(studies: Sequence[Study]) -> list[Entrant]:
    return [entrant for study in studies for entrant in study.entrants]


def speakers_of(studies: Sequence[Study]) -> list[Entrant]:
    return [speaker for study in studies if (speaker := study.speaker)]


def layers_of(studies: Sequence[Study]) -> list[str]:
    planned = dict.fromkeys(key.layer for study in studies for key in study.run.planned)
    return [layer for layer in planned if layer not in _NO_LAYERS]
