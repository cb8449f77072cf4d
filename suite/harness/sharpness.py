"""Adds draws until a pass on a product means something.

A bound that is wide, a clamp or a sparse x can hide a fault. So the draws of a case must together
be such that the judge would have refused an output of zeros, and the loss of any one block of K.
These faults are hypothetical. One is *unnoticed* while it would have passed every draw so far.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from suite.datasets.case import BlindSpot, Case, Draw
from suite.errors import UnsupportedError
from suite.harness.judge import bands_for, differs
from suite.harness.sample import Sample, sample_on, shared_sample
from suite.reference.layer import Call, Rules
from suite.tensor.types import Array

# The (rows, channels) of an output that are examined: first a few, and more if need be.
_EXAMINED_ROWS_AND_CHANNELS = ((4, 16), (256, 16))
_MOST_TERMS = 1 << 22  # for each of those examinations
_MOST_USELESS_DRAWS, _MOST_DRAWS = 48, 512  # at either limit the search gives up
_ZEROS_INDEX, _BLOCK_INDICES = 0, slice(1, None)  # in a mask with one entry for each fault


class Sharpness:
    """Tracks the unnoticed faults: an output of zeros, and the loss of each block of K."""

    def __init__(self, case: Case, seed: int, rules: Rules) -> None:
        self._case, self._seed, self._rules = case, seed, rules
        self._rng = np.random.default_rng(seed)  # so that each draw is examined in other places
        # True for each fault that would still pass. It is empty until a draw has been examined.
        self._unnoticed = np.zeros(0, bool)
        self._last_call: Call | None = None  # kept only while more draws are needed

    def note(self, sample: Sample) -> bool:
        """Takes in a draw. Returns whether it is the first, or would catch an unnoticed fault."""
        is_empty = self._case.is_empty or 0 in self._case.shape  # no outputs, or no terms
        if sample.layer.blocks is None or is_empty:
            return False  # only a product has `blocks`, and only its terms can be lost
        is_first, count_before = self._unnoticed.size == 0, np.count_nonzero(self._unnoticed)
        if count_before == 0 and not is_first:
            return False  # the earlier draws would catch every fault
        for index in _indices_to_examine(sample, self._rng):
            would_pass = ~_would_be_caught(sample, self._rules, index)
            if self._unnoticed.size == 0:
                self._unnoticed = np.ones_like(would_pass)
            self._unnoticed = self._unnoticed & would_pass
            if not self._unnoticed.any():
                break
        # Holding on to a large draw would double the memory that the next one needs.
        self._last_call = sample.call if self._unnoticed.any() else None
        return is_first or bool(np.count_nonzero(self._unnoticed) < count_before)

    def further_samples(self) -> Iterator[Sample]:
        """Yields draws to run until every fault would show, or raises UnsupportedError."""
        kept_draws, useless_draws = self._case.draws, 0
        while self._unnoticed.any():
            if useless_draws == _MOST_USELESS_DRAWS or kept_draws == _MOST_DRAWS:
                reason = f"the rules would accept {self._unnoticed_fault()} on any data tried"
                raise UnsupportedError(f"no evidence: {reason}")
            # The case aims new inputs at the unnoticed blocks, more extreme after useless draws.
            blocks, last = self._unnoticed[_BLOCK_INDICES], self._last_call
            assert last is not None
            blind_spot = BlindSpot(blocks, useless_draws, self._rules.arithmetics)
            draw = Draw(self._case.id, self._seed, kept_draws + useless_draws)
            inputs = self._case.sharper(last, blind_spot, draw)
            sample = sample_on(self._case, replace(last, inputs=inputs), kept_draws)
            catches_more = self.note(sample)
            if catches_more:
                kept_draws += 1
                yield sample
                continue
            useless_draws += 1
            if useless_draws == 1:  # once, drop blocks of zero weights, whose loss cannot show
                assert sample.layer.blocks is not None
                adds_nothing = sample.layer.blocks.idle(sample.call).astype(bool)
                self._unnoticed[_BLOCK_INDICES] &= ~adds_nothing

    def _unnoticed_fault(self) -> str:
        if self._unnoticed[_ZEROS_INDEX]:
            return "an output of zeros"
        return f"the loss of block {self._unnoticed[_BLOCK_INDICES].argmax()} of K"


def every_sample(case: Case, seed: int, get_rules: Callable[[], Rules] = Rules) -> Iterator[Sample]:
    """The case's own draws, and as many more as a pass needs.

    The rules are fetched after the first draw, since an implementation declares them when it runs.
    """
    sharpness: Sharpness | None = None
    for draw in range(case.draws):
        sample = shared_sample(case, seed, draw)
        yield sample
        sharpness = sharpness or Sharpness(case, seed, get_rules())
        sharpness.note(sample)
        del sample  # a large draw must be gone before the next is made
    assert sharpness is not None
    yield from sharpness.further_samples()


def _indices_to_examine(sample: Sample, rng: np.random.Generator) -> Iterator[Array]:
    """Yields flat indices of the output to examine: random rows crossed with random channels."""
    (output,) = sample.expected.values()
    rows, channels = output.size // output.shape[-1], output.shape[-1]
    terms = max(sample.layer.operations(sample.call) // (2 * output.size), 1)  # of one output
    previous_row_count = 0
    for most_rows, most_channels in _EXAMINED_ROWS_AND_CHANNELS:
        chosen_channels = rng.choice(channels, min(channels, most_channels), replace=False)
        affordable_rows = max(_MOST_TERMS // (terms * chosen_channels.size), 1)
        row_count = min(rows, most_rows, affordable_rows)
        if row_count > previous_row_count:  # a second look is useful only with more rows
            chosen_rows = rng.choice(rows, row_count, replace=False)
            yield np.sort((chosen_rows[:, None] * channels + chosen_channels).ravel())
        previous_row_count = row_count


@np.errstate(all="ignore")
def _would_be_caught(sample: Sample, rules: Rules, index: Array) -> Array:
    """Whether the judge would refuse any element in `index`: one bool for each fault."""
    layer, outcome = sample.layer, sample.outcome(sample.expected, rules)
    assert layer.blocks is not None
    (name,) = layer.outputs
    outputs_without_each_block = layer.blocks.lost(outcome, index)  # [block of K, element]
    faulty = np.vstack([np.zeros(index.size), outputs_without_each_block])  # [fault, element]
    is_refused = differs(faulty, sample.expected[name].ravel()[index])
    for band in bands_for(layer, outcome, name, index):
        is_refused &= ~band.holds(faulty)
    return np.asarray(is_refused.any(axis=1))
