"""Runs a failed case alone and afresh, to see whether earlier runs are to blame."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from suite.datasets.case import USUAL_DRAWS, Case
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.judgement import Judgement
from suite.harness.result import Replay, Result
from suite.harness.sample import Sample

STALE_STATE = "wrong only in the second run"
EARLIER_CASES = "wrong only after other cases"
INTERMITTENT = "wrong in some runs only"
_PASSES_ALONE = "Run alone and afresh, it passes"

_MOST_EXAMINED = 20  # failures of a layer: rerunning one may need several new processes
_MOST_EARLIER_CASES = 32
_REPEATS = 32
_LARGEST_REPEATED = 1 << 20


def examined(
    result: Result, case: Case, candidate: Candidate, failed_sample: Sample | None = None
) -> tuple[Result, bool]:
    """Returns the amended result, and True if the failure depends on earlier runs or a race."""
    candidate.failures_by_layer[case.layer] += 1
    if candidate.failures_by_layer[case.layer] > _MOST_EXAMINED:
        if case.layer not in candidate.stateful_layers:
            return result, False
        line = "Other failures of this layer passed alone. This one was not run alone."
        return replace(result.with_line(line), replay=Replay(whole_run=True)), True

    def draw_fails_alone() -> bool:
        return _any_fails(candidate.rerun(candidate.implementation.afresh(), case, failed_sample))

    def fails_after(earlier: Sequence[Case]) -> bool:
        """Runs the earlier cases for the state that they leave, and then all draws of this one."""
        fresh = candidate.implementation.afresh()
        for other in earlier:
            list(itertools.islice(candidate.rerun(fresh, other), USUAL_DRAWS))  # runs the draws
        return _any_fails(candidate.rerun(fresh, case))

    def fails_only_after(earlier: Sequence[Case]) -> bool:
        """The failure must show twice, since a race may fail or pass any one run."""
        return fails_after(earlier) and not draw_fails_alone() and fails_after(earlier)

    is_later_draw = failed_sample is not None and failed_sample.draw > 0
    if draw_fails_alone():
        line = "Run alone and afresh, it fails on this data too."
        return (result.with_line(line) if is_later_draw else result), False
    candidate.stateful_layers.add(case.layer)
    if is_later_draw and fails_only_after(earlier=[]):  # the case's own earlier draws suffice
        line = f"{_PASSES_ALONE} on this data. It fails after the run before."
        return result.with_line(line).amended(causes=(STALE_STATE,)), True
    for earlier in _sequences_to_try(case, candidate):
        if fails_only_after(earlier):
            ids = tuple(other.id for other in earlier)
            after = ids[0] if len(ids) == 1 else f"{len(ids)} earlier cases"
            result = result.with_line(f"{_PASSES_ALONE}. It fails after {after}.")
            return replace(result.amended(causes=(EARLIER_CASES,)), replay=Replay(ids)), True
    return _examined_for_a_race(result, case, candidate), True


def _any_fails(judgements: Iterable[Judgement | None]) -> bool:
    return any(run is None or run.verdict.fails() for run in judgements)  # None: an error or crash


def _sequences_to_try(case: Case, candidate: Candidate) -> Iterator[Sequence[Case]]:
    """Yields lists of earlier cases that the failure may need, the likeliest first."""
    if not candidate.implementation.keeps_state:
        return
    past = [other for other in dict.fromkeys(candidate.history) if other != case]
    same_layer = [other for other in past if other.layer == case.layer]
    same_shape = [other for other in same_layer if other.shape == case.shape]
    same_kind = [other for other in same_shape if other.kind == case.kind]
    # A faulty cache is usually keyed by shape, and is filled by the first case with that key.
    cache_fillers = [same_kind[:1], same_shape[:1], same_layer[:1]]
    sequences = [*cache_fillers, past[-1:], same_shape, past]
    distinct = dict.fromkeys(tuple(cases) for cases in sequences)
    yield from (earlier for earlier in distinct if 0 < len(earlier) <= _MOST_EARLIER_CASES)


def _examined_for_a_race(result: Result, case: Case, candidate: Candidate) -> Result:
    """Repeats a case that passed once alone. A large or a benchmark case is run only once more."""
    runs = _REPEATS if case.size <= _LARGEST_REPEATED and not candidate.for_timing else 1
    fresh = candidate.implementation.afresh()
    failures = sum(_any_fails(candidate.rerun(fresh, case)) for _ in range(runs))
    if not failures:
        line = f"{_PASSES_ALONE}. It needs a rare race, or more of the run before it."
        return replace(result.with_line(line), replay=Replay(whole_run=True))
    result = result.with_line(f"Run alone and afresh, it is wrong in {failures} of {runs} runs.")
    result = result.amended(causes=(INTERMITTENT, *result.record.causes))
    # The race may have shown only once, so the replay gets a margin of 8 times as many runs.
    return replace(result, replay=Replay(repeat=8 * runs))
