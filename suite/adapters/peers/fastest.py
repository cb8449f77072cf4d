"""Of several forms in which a runtime can compute a case, the benchmark times the fastest."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from suite.adapters.interface import Observed, Prepared, Problem
from suite.errors import UnsupportedError

Form: TypeAlias = Callable[[], Prepared]
# Says what is wrong with a form's outputs, if anything.
Check: TypeAlias = Callable[[Problem, Observed], str]

_TRIAL_SECONDS = 0.1
_FEWEST_RUNS, _MOST_RUNS = 3, 20


class Chooser:
    """Holds a trial once for each case, which is prepared anew in every round of timing."""

    def __init__(self) -> None:
        self._trials: dict[Hashable, list[float | str]] = {}

    def prepared(
        self, problem: Problem, forms: Sequence[Form], check: Check | None = None
    ) -> Prepared:
        """Validation judges the first form, which is the most the runtime's own."""
        if not problem.for_timing or len(forms) == 1:
            return forms[0]()
        key = _fingerprint(problem)
        if key not in self._trials:
            self._trials[key] = [_trial(form, problem, check) for form in forms]
        seconds = [math.inf if isinstance(each, str) else each for each in self._trials[key]]
        winner = forms[seconds.index(min(seconds))]()
        winner.form += "".join(f"; {each}" for each in self._trials[key] if isinstance(each, str))
        return winner


def _trial(form: Form, problem: Problem, check: Check | None) -> float | str:
    """The seconds of its best run, or why the form is out."""
    try:
        prepared = form()
        prepared.load_blank(problem.call.inputs, problem.outputs)
        prepared.run()
    except UnsupportedError as error:
        return str(error)
    if prepared.stand_in and (faults := prepared.read().faults):
        return f"{prepared.form} is {faults[0].cause}"
    if check and (flaw := check(problem, prepared.read())):
        return f"{prepared.form} is {flaw}"
    samples, deadline = list[float](), time.perf_counter() + _TRIAL_SECONDS
    while len(samples) < (_MOST_RUNS if time.perf_counter() < deadline else _FEWEST_RUNS):
        prepared.keep_busy()
        reading = prepared.timed_run()
        samples.append(reading.device_s or reading.wall_s)
    return min(samples)


def _fingerprint(problem: Problem) -> Hashable:
    """Types, shapes and first values tell cases apart."""
    arguments = {**problem.call.inputs, **problem.call.parameters}
    arrays = {name: np.asarray(value) for name, value in arguments.items()}
    return problem.layer.name, *(
        (name, each.dtype, each.shape, str(each.flat[:16].tolist()))
        for name, each in arrays.items()
    )
