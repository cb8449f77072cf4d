"""Of several forms in which a runtime can compute a case, the benchmark times the fastest."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from suite.adapters.interface import Observed, Problem
from suite.adapters.peers.case import PeerCase
from suite.errors import UnsupportedError

Form: TypeAlias = Callable[[], PeerCase]
# Says what is wrong with a form's outputs, if anything.
Check: TypeAlias = Callable[[Problem, Observed], str]

_SECONDS_PER_FORM = 0.1
_FEWEST_RUNS, _MOST_RUNS = 3, 20


class Chooser:
    """Times the forms once for each case, although every round prepares the case anew."""

    def __init__(self) -> None:
        self._timings: dict[Hashable, list[float | str]] = {}

    def prepared(
        self, problem: Problem, forms: Sequence[Form], check: Check | None = None
    ) -> PeerCase:
        """The fastest form that works. Validation takes the first, the runtime's most native."""
        if not problem.for_timing or len(forms) == 1:
            return forms[0]()
        key = _fingerprint(problem)
        if key not in self._timings:
            self._timings[key] = [_timing(form, problem, check) for form in forms]
        seconds = [math.inf if isinstance(timing, str) else timing for timing in self._timings[key]]
        winner = forms[seconds.index(min(seconds))]()
        winner.form += "".join(
            f"; {timing}" for timing in self._timings[key] if isinstance(timing, str)
        )
        return winner


def _timing(form: Form, problem: Problem, check: Check | None) -> float | str:
    """The seconds of the form's best run, or the reason why it cannot be used."""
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
    samples, deadline = list[float](), time.perf_counter() + _SECONDS_PER_FORM
    while len(samples) < (_MOST_RUNS if time.perf_counter() < deadline else _FEWEST_RUNS):
        prepared.keep_busy()
        reading = prepared.timed_run()
        samples.append(reading.device_s or reading.wall_s)
    return min(samples)


def _fingerprint(problem: Problem) -> Hashable:
    """Identifies a case by the types, shapes and first values of its arguments."""
    arguments = {**problem.call.inputs, **problem.call.parameters}
    arrays = {name: np.asarray(value) for name, value in arguments.items()}
    return problem.layer.name, *(
        (name, array.dtype, array.shape, str(array.flat[:16].tolist()))
        for name, array in arrays.items()
    )
