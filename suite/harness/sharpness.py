"""Adds draws until a pass on a product means something.

A bound that is wide, a clamp or a sparse x can hide a fault. So the draws of a case must together
be such that the judge would have refused an output of zeros, and the loss of any one block of K.
The *effort* counts the new draws that would have shown no further fault.
"""

import itertools
from collections.abc import Callable, Iterator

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
_MOST_EFFORT, _MOST_DRAWS = 48, 512  # at either limit the search gives up
_ZEROS, _LOST_BLOCKS = 0, slice(1, None)  # the places of these faults in a mask of faults


class Sharpness:
    """Tracks the faults that no draw of a case could have shown so far: zeros, or a lost block."""

    def __init__(self, case: Case, seed: int, rules: Rules) -> None:
        self._case, self._seed, self._rules = case, seed, rules
        self._rng = np.random.default_rng(seed)  # so that each draw is examined in other places
        # True for each fault that would still pass. It is empty until a draw has been examined.
        self._unnoticed = np.zeros(0, bool)
        self._last_call: Call | None = None  # kept only while more draws are needed

    def note(self, sample: Sample) -> bool:
        """Takes in a draw that was run. Returns whether it would have shown a further fault."""
        is_first = not self._unnoticed.size
        count_before = np.count_nonzero(self._unnoticed)
        is_empty = self._case.is_empty or 0 in self._case.shape  # no outputs, or no terms
        if sample.layer.blocks is None or is_empty or not (is_first or count_before):
            return False  # there is no fault to look for
        for index in _indices_to_examine(sample, self._rng):
            refused = _refused(sample, self._rules, index)
            self._unnoticed = self._unnoticed & ~refused if self._unnoticed.size else ~refused
            if not self._unnoticed.any():
                break
        # Holding on to a large draw would double the memory that the next one needs.
        self._last_call = sample.call if self._unnoticed.any() else None
        return is_first or bool(np.count_nonzero(self._unnoticed) < count_before)

    def further_samples(self) -> Iterator[Sample]:
        """Yields draws to run until every fault would show, or raises UnsupportedError."""
        effort, number = 0, self._case.draws
        for attempt in itertools.count(number):
            if (last := self._last_call) is None:  # no fault would pass any more
                return
            if effort == _MOST_EFFORT or number == _MOST_DRAWS:
                reason = f"the rules would accept {self._passing_fault()} on any data tried"
                raise UnsupportedError(f"no evidence: {reason}")
            # The case makes inputs that aim at the blocks whose loss would still pass.
            blind_spot = BlindSpot(self._unnoticed[_LOST_BLOCKS], effort, self._rules.arithmetics)
            inputs = self._case.sharper(last, blind_spot, Draw(self._case.id, self._seed, attempt))
            sample = sample_on(self._case, Call(inputs, last.parameters), number)
            if self.note(sample):
                number += 1
                yield sample
                continue
            if not effort:
                self._excuse_zero_blocks(sample)
            effort += 1

    def _excuse_zero_blocks(self, sample: Sample) -> None:
        """No draw can show the loss of a block that adds nothing, as with weights of zero."""
        assert sample.layer.blocks is not None
        self._unnoticed[_LOST_BLOCKS] &= ~sample.layer.blocks.idle(sample.call).astype(bool)
        if not self._unnoticed.any():
            self._last_call = None  # no more draws are needed

    def _passing_fault(self) -> str:
        if self._unnoticed[_ZEROS]:
            return "an output of zeros"
        return f"the loss of block {self._unnoticed[_LOST_BLOCKS].argmax()} of K"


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
    # One output sums as many terms as one channel has weights.
    terms = max((sample.call.inputs[name][0].size for name in sample.layer.constants), default=1)
    previous_row_count = 0
    for most_rows, most_channels in _EXAMINED_ROWS_AND_CHANNELS:
        chosen_channels = rng.choice(channels, min(channels, most_channels), replace=False)
        row_count = min(rows, most_rows, max(_MOST_TERMS // terms // chosen_channels.size, 1))
        if row_count > previous_row_count:  # a second look is only for more rows than the first had
            chosen_rows = rng.choice(rows, row_count, replace=False)
            yield np.sort((chosen_rows[:, None] * channels + chosen_channels).ravel())
        previous_row_count = row_count


@np.errstate(all="ignore")
def _refused(sample: Sample, rules: Rules, index: Array) -> Array:
    """For zeros, and for the loss of each block: whether the judge refuses one of these outputs."""
    layer, outcome = sample.layer, sample.outcome(sample.expected, rules)
    assert layer.blocks is not None
    (name,) = layer.outputs
    faulty = np.vstack([np.zeros(index.size), layer.blocks.lost(outcome, index)])
    is_refused = differs(faulty, sample.expected[name].ravel()[index])
    for band in bands_for(layer, outcome, name, index):
        is_refused &= ~band.holds(faulty)
    return np.asarray(is_refused.any(axis=1))
