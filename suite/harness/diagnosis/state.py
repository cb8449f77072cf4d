"""Runs a failed case alone and afresh, to see whether earlier runs are to blame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from suite.datasets.case import Case
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.result import Replay, Result

STALE_STATE = "wrong only in the second run"
EARLIER_CASES = "wrong only after other cases"
INTERMITTENT = "wrong in some runs only"

# For each layer. Every look costs a Python file a few new processes.
_MOST_EXAMINED = 20
_MOST_EARLIER_CASES = 32
_REPEATS = 32
_LARGEST_REPEATED = 1 << 20


def examined(
    result: Result, case: Case, candidate: Candidate, draw: int | None
) -> tuple[Result, bool]:
    """The result with what the runs showed, and whether more than the data is to blame.

    `draw` is the one that failed, or None if that is not known.
    """
    candidate.examined[case.layer] += 1
    if candidate.examined[case.layer] > _MOST_EXAMINED:
        if case.layer not in candidate.stateful_layers:
            return result, False
        line = "Other failures of this layer passed alone. This one was not run alone."
        return replace(result.with_line(line), replay=Replay(whole_run=True)), True

    all_draws = range(1 if candidate.for_timing else case.draws)
    own_draws = all_draws if draw is None else [draw]

    def fails(draws: Sequence[int], earlier: Sequence[Case] = ()) -> bool:
        fresh = candidate.implementation.afresh()
        for each in earlier:
            list(candidate.rerun(fresh, each, range(min(each.draws, len(all_draws)))))
        return any(not one or one.verdict.fails() for one in candidate.rerun(fresh, case, draws))

    def needs(draws: Sequence[int], earlier: Sequence[Case] = ()) -> bool:
        """Twice, since a race may fail or pass any one run."""
        return fails(draws, earlier) and not fails(own_draws) and fails(draws, earlier)

    if fails(own_draws):
        line = "Run alone and afresh, it fails on this data too."
        return (result.with_line(line) if draw else result), False
    candidate.stateful_layers.add(case.layer)
    if draw and needs(range(draw + 1)):
        line = "Run alone and afresh, it passes on this data. It fails after the run before."
        return result.with_line(line).amended(causes=(STALE_STATE,)), True
    for earlier in _histories(case, candidate):
        if needs(all_draws, earlier):
            ids = tuple(each.id for each in earlier)
            after = ids[0] if len(ids) == 1 else f"{len(ids)} earlier cases"
            result = result.with_line(f"Run alone and afresh, it passes. It fails after {after}.")
            return replace(result.amended(causes=(EARLIER_CASES,)), replay=Replay(ids)), True
    return _repeated(result, case, candidate, all_draws), True


def _histories(case: Case, candidate: Candidate) -> Iterator[list[Case]]:
    """Short lists of earlier cases, the likeliest first. Caches are mostly keyed by shape."""
    if not candidate.implementation.keeps_state:
        return
    history = [each for each in dict.fromkeys(candidate.history) if each != case]
    same_layer = [each for each in history if each.layer == case.layer]
    same_shape = [each for each in same_layer if each.shape == case.shape]
    same_kind = [each for each in same_shape if each.kind == case.kind]
    tried: list[list[Case]] = [[]]
    for earlier in (
        same_kind[:1],
        same_shape[:1],
        same_layer[:1],
        history[-1:],
        same_shape,
        history,
    ):
        if earlier not in tried and len(earlier) <= _MOST_EARLIER_CASES:
            tried.append(earlier)
            yield earlier


def _repeated(result: Result, case: Case, candidate: Candidate, draws: range) -> Result:
    runs = _REPEATS if case.size <= _LARGEST_REPEATED and not candidate.for_timing else 1
    found = candidate.rerun(candidate.implementation.afresh(), case, list(draws) * runs)
    wrong = {n // len(draws) for n, one in enumerate(found) if not one or one.verdict.fails()}
    if not wrong:
        line = (
            "Run alone and afresh, it passes. It needs a rare race, or more of the run before it."
        )
        return replace(result.with_line(line), replay=Replay(whole_run=True))
    result = result.with_line(f"Run alone and afresh, it is wrong in {len(wrong)} of {runs} runs.")
    result = result.amended(causes=(INTERMITTENT, *result.record.causes))
    # A race that is this rare needs many runs to show for certain.
    return replace(result, replay=Replay(repeat=8 * runs))
