"""An implementation under test, with what this process has learnt about it."""

import functools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from suite.adapters.interface import Implementation
from suite.datasets.case import Case
from suite.datasets.selection import Selection
from suite.errors import ImplementationError, UnsupportedError
from suite.harness.diagnosis.evidence import DifferenceKind, Evidence, Suspect
from suite.harness.judgement import Judgement, Runs
from suite.harness.result import Result
from suite.harness.sample import Sample, sample_of, shared_sample
from suite.runs.device import DeviceInfo

_LARGEST_SIMILAR_CASE = 1 << 17
_MOST_KEPT_KINDS = 8


@dataclass
class Candidate:
    implementation: Implementation
    device: DeviceInfo
    seed: int = 0
    for_timing: bool = False
    may_rerun: bool = True  # False once the reruns of a diagnosis have killed a worker
    on_follow_up: Callable[[Result | None], None] = lambda result: None  # see `run_diagnosis`
    added_cases: Sequence[Case] = ()  # those that the run adds to the quick tier
    history: list[Case] = field(default_factory=list)  # the cases it has run in this process
    failures_by_layer: Counter[str] = field(default_factory=Counter)  # counted by state.py
    # How often similar cases have confirmed each suspect, by layer and kind of difference.
    confirmed: defaultdict[tuple[str, DifferenceKind], Counter[Suspect]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    # By layer: how often losses.py searched for inputs that a reduction ignores, finding none.
    failed_loss_searches: Counter[str] = field(default_factory=Counter)
    stateful_layers: set[str] = field(default_factory=set)
    _similar_cases: OrderedDict[Hashable, list[Evidence]] = field(default_factory=OrderedDict)
    _is_process_unfit: bool = False  # a rerun had a driver error, or overwrote a guard

    @functools.cached_property
    def diagnosis_copy(self) -> Implementation:
        """A second copy, whose runs leave nothing behind for the cases that get a verdict."""
        return self.implementation.afresh()

    def run_diagnosis(self, undiagnosed: Result, diagnose: Callable[[], Result]) -> Result:
        self.on_follow_up(undiagnosed)  # saves the verdict, in case a rerun crashes the process
        try:
            result = diagnose()
        finally:
            self.on_follow_up(None)  # reports that the reruns are over
        return replace(result, spoils_process=self._is_process_unfit)

    def rerun(
        self, implementation: Implementation, case: Case, sample: Sample | None = None
    ) -> Iterator[Judgement | None]:
        """Runs `sample`, or else every draw of the case. Yields None for an error or a crash."""
        runs = Runs(implementation, self.for_timing)
        try:
            if self.for_timing:  # the benchmark judges only the first draw
                sample = sample or shared_sample(case, self.seed)
            for judgement in [runs.judge(sample)] if sample else runs.every_draw(case, self.seed):
                self._is_process_unfit |= judgement.spoils_process
                yield judgement
        except UnsupportedError:
            return
        except ImplementationError as error:
            self._is_process_unfit |= error.spoils_process
            yield None

    def on_similar_cases(self, case: Case) -> list[Evidence]:
        """Runs small cases with the same types and options, to check a diagnosis against them."""
        siblings = tuple(case.siblings())
        key = siblings if siblings else case.kind  # cases with the same key share their evidence
        cache = self._similar_cases
        if key not in cache:
            evidence = list[Evidence]()
            for other in siblings or self._alike(case):
                runs = self.rerun(self.diagnosis_copy, other, sample_of(other, self.seed))
                evidence += [Evidence(run) for run in runs if run and not run.faults]
            cache[key] = evidence
        cache.move_to_end(key)
        if len(cache) > _MOST_KEPT_KINDS:
            cache.popitem(last=False)
        return cache[key]

    def _alike(self, case: Case) -> list[Case]:
        listed = *_quick_cases(case.layer), *self.added_cases
        small = (other for other in listed if 0 < other.size <= _LARGEST_SIMILAR_CASE)
        return [other for other in small if other.kind == case.kind]


@functools.cache
def _quick_cases(layer: str) -> list[Case]:
    return Selection(layers=(layer,)).validation_cases()
