"""Finds the inputs that a reduction or a product ignores. A *group* is a row that is reduced."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suite.datasets.values import edge_positions
from suite.errors import ImplementationError, UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.places import Cause
from suite.harness.judge import REFUSED, differs
from suite.harness.judgement import Judgement, judged
from suite.harness.sample import Sample
from suite.runs.record import LOST_INPUTS
from suite.tensor.types import INTEGERS, Array, code_range

LOST_BESIDE_NAN = "a NaN makes the reduction lose other elements"

_MOST_RUNS, _ELEMENTS_FOR_ALL_RUNS = 600, 1 << 22
_SHOWN_RANGES = 8
_MOST_FAILED_SEARCHES = 20  # for each layer: one takes hundreds of runs


def causes(candidate: Candidate, judgement: Judgement) -> list[Cause]:
    layer, call = judgement.sample.layer, judgement.sample.call
    reduced_marks = judgement.comparison.marks.get(layer.reduction)  # `reduction` names an output
    is_small = sum(tensor.size for tensor in call.inputs.values()) <= _ELEMENTS_FOR_ALL_RUNS
    if judgement.faults or reduced_marks is None or REFUSED not in reduced_marks or not is_small:
        return []  # the search needs a wrong (REFUSED) reduced value, and no stray write or such
    is_wrong_group = (layer.by_group(call, reduced_marks) == REFUSED).any(axis=1)
    try:
        with np.errstate(all="ignore"):
            experiment = _Experiment(candidate, judgement, is_wrong_group)
            losses = experiment.lost_beside_nan()
            if not losses and candidate.failed_loss_searches[layer.name] < _MOST_FAILED_SEARCHES:
                losses = experiment.lost_positions()
                candidate.failed_loss_searches[layer.name] += 0 if losses else 1
            return losses
    except (UnsupportedError, ImplementationError):
        return []


class _Experiment:
    def __init__(self, candidate: Candidate, judgement: Judgement, is_wrong: Array) -> None:
        self._sample, self._is_wrong = judgement.sample, is_wrong
        self._layer, self._call = self._sample.layer, self._sample.call
        self._source = self._call.inputs[self._layer.source]
        self._rows = self._layer.by_group(self._call, self._source).astype(np.float32)
        # A test row is filled with `_zero`, which adds nothing, and has one `_high` or `_low`.
        self._zero, self._high, self._low = self._call.parameters.get("src_zero_point", 0), 1, -1
        if self._source.dtype in INTEGERS:
            self._low, self._high = code_range(self._source.dtype)
        with in_implementation():
            self._prepared = candidate.diagnosis_copy.prepare(self._sample.problem())

    def lost_beside_nan(self) -> list[Cause]:
        """Tests whether only groups with a NaN are wrong, and are right without the NaN."""
        is_nan = np.isnan(self._rows)
        with_nan = is_nan.any(axis=1)
        wrong_rows_are_all_nan = is_nan[self._is_wrong].all()  # so they have nothing else to lose
        if (self._is_wrong & ~with_nan).any() or wrong_rows_are_all_nan:
            return []
        first_non_nan = np.take_along_axis(self._rows, is_nan.argmin(axis=1)[:, None], axis=1)
        rerun = self._run(np.where(is_nan, np.nan_to_num(first_non_nan), self._rows))
        note = f"in {self._is_wrong.sum():,} of {with_nan.sum():,} rows with a NaN"
        return [] if rerun.verdict.fails() else [Cause(LOST_BESIDE_NAN, note)]

    def lost_positions(self) -> list[Cause]:
        """Runs rows that are zero except at one position. It is lost if the result ignores it."""
        row_count, length = self._rows.shape
        run_on_zeros = self._run(np.full_like(self._rows, self._zero))
        expected_on_zeros, returned_on_zeros = self._expected_and_returned(run_on_zeros)
        has_integer_results = expected_on_zeros.dtype in INTEGERS
        is_product = has_integer_results or self._layer.is_inexact  # an integer or a float product
        ever_lost, ever_read = np.zeros(length, bool), np.zeros(length, bool)  # by position
        for positions, value in self._positions_and_values():
            rows = np.full_like(self._rows, self._zero)
            rows[np.arange(row_count), positions] = value
            expected, returned = self._expected_and_returned(self._run(rows))  # [row, result]
            should_move = differs(expected, expected_on_zeros)
            if has_integer_results:  # legal rounding may hide a change of one code
                should_move = np.abs(expected.astype(np.int32) - expected_on_zeros) > 1
            stayed = ~differs(returned, returned_on_zeros)
            is_stuck = (should_move & stayed).any(axis=1)  # by row: some result failed to move
            ever_read[positions[should_move.any(axis=1) & ~is_stuck]] = True
            # In a product, a misread weight can also freeze one result. So there a position is
            # lost only if every result of its row stayed.
            if is_product:
                is_stuck &= stayed.all(axis=1)
            ever_lost[positions[is_stuck]] = True
        always_read = ever_read & ~ever_lost
        if not (ever_lost.any() and always_read.any()):
            return []  # positions are to blame only if some are lost and others are not
        if self._layer.constants and not self._all_outputs_ignore(ever_lost, returned_on_zeros):
            return []  # the layer has weights, which may be at fault, as some output does react
        tried = np.count_nonzero(ever_lost | ever_read)
        note = f"positions {_ranges(np.flatnonzero(ever_lost))} in rows of {length:,}"
        return [Cause(LOST_INPUTS, f"{note}: {ever_lost.sum():,} of the {tried:,} that were tried")]

    def _all_outputs_ignore(self, lost: Array, returned_on_zeros: Array) -> bool:
        for values in (np.nan_to_num(self._rows), np.full(self._rows.shape, self._high)):
            zero_except_where_lost = np.where(lost, values, self._zero)
            _, returned = self._expected_and_returned(self._run(zero_except_where_lost))
            if differs(returned, returned_on_zeros).any():
                return False
        return True

    def _positions_and_values(self) -> Iterator[tuple[Array, int]]:
        """Yields, for each run, one position in each row and the extreme value to put there."""
        row_count, length = self._rows.shape
        values = np.nan_to_num(self._rows)  # the places of each row's own extremes are tried first
        yield from ((values.argmax(axis=1), self._high), (values.argmin(axis=1), self._low))
        elements = sum(tensor.size for tensor in self._call.inputs.values())
        most_runs = min(_MOST_RUNS, _ELEMENTS_FOR_ALL_RUNS // elements)
        run_pairs = most_runs // 2  # one run has the high value, and one the low
        most_positions = run_pairs * row_count  # each row tests one position
        edges_first = [*edge_positions(length), *range(min(length, most_positions))]
        to_test = list(dict.fromkeys(edges_first))[:most_positions]  # without duplicates
        for start in range(0, len(to_test), row_count):
            # A short last batch is repeated, so that every row has a position.
            positions = np.resize(to_test[start : start + row_count], row_count)
            yield from ((positions, self._high), (positions, self._low))

    def _run(self, rows: Array) -> Judgement:
        source = rows.astype(self._source.dtype).reshape(self._source.shape)
        call = replace(self._call, inputs={**self._call.inputs, self._layer.source: source})
        sample = Sample(self._layer, call, self._layer.compute(call))
        with in_implementation():
            self._prepared.load_blank(call.inputs, sample.problem().outputs)  # without poison
            self._prepared.run()
            observed = self._prepared.read()
        judgement = judged(sample, observed, self._prepared.rules)
        if judgement.faults:
            raise UnsupportedError("these inputs show another fault")
        return judgement

    def _expected_and_returned(self, run: Judgement) -> tuple[Array, Array]:
        sides, name = (run.outcome.expected, run.outcome.returned), self._layer.reduction
        expected, returned = (self._layer.by_group(self._call, side[name]) for side in sides)
        return expected, returned  # of the reduced output, each as [group, result]


def _ranges(positions: Array) -> str:
    spans = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    words = [str(span[0]) if span.size == 1 else f"{span[0]} to {span[-1]}" for span in spans]
    return ", ".join(words[:_SHOWN_RANGES]) + (" and more" if len(words) > _SHOWN_RANGES else "")
