"""Adds draws until a pass on a product means something.

A bound that is wide, a clamp or a sparse x can hide a fault. So the draws of a case must together
be such that the judge would have refused an output of zeros, and the loss of any one block of K.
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

# So many rows and channels of an output are examined: first a few, and more if need be.
_EXAMINED_ROWS_AND_CHANNELS = ((4, 16), (256, 16))
_MOST_TERMS = 1 << 22  # for each of those examinations
# The effort grows with each new draw that would show no further fault.
_MOST_EFFORT, _MOST_DRAWS = 48, 512


class Sharpness:
    """Tracks the faults that no draw of a case could have shown so far: zeros, or a lost block."""

    def __init__(self, case: Case, seed: int, rules: Rules) -> None:
        self._case, self._seed, self._rules = case, seed, rules
        self._rng = np.random.default_rng(seed)  # so that each draw is examined in other places
        # True for each fault that would still pass: [0] is zeros, [1:] the loss of each block.
        self._unnoticed = np.zeros(0, bool)
        self._last: Call | None = None  # the latest draw, kept only while more draws are needed

    def note(self, sample: Sample) -> bool:
        """Takes in a draw that was run. Returns whether it would have shown a further fault."""
        if self._last is None and (self._unnoticed.size or not self._has_sums(sample)):
            return False
        before = np.count_nonzero(self._unnoticed) if self._unnoticed.size else None
        for index in _indices_to_examine(sample, self._rng):
            refused = _refused(sample, self._rules, index)
            self._unnoticed = (self._unnoticed if self._unnoticed.size else True) & ~refused
            if not self._unnoticed.any():
                break
        # Holding on to a large draw would double the memory that the next one needs.
        self._last = sample.call if self._unnoticed.any() else None
        return before is None or bool(np.count_nonzero(self._unnoticed) < before)

    def further_samples(self) -> Iterator[Sample]:
        """Yields draws to run until every fault would show, or raises UnsupportedError."""
        effort, number = 0, self._case.draws
        for attempt in itertools.count(number):
            if (last := self._last) is None:
                return
            if effort == _MOST_EFFORT or number == _MOST_DRAWS:
                raise UnsupportedError(f"no evidence: {self._what_passes()} on any data tried")
            blind = BlindSpot(self._unnoticed[1:], effort, self._rules.arithmetics)
            inputs = self._case.sharper(last, blind, Draw(self._case.id, self._seed, attempt))
            sample = sample_on(self._case, Call(inputs, last.parameters), number)
            if self.note(sample):
                number += 1
                yield sample
                continue
            if not effort:
                self._excuse_idle_blocks(sample)
            effort += 1

    def _excuse_idle_blocks(self, sample: Sample) -> None:
        """No draw can show the loss of a block that adds nothing, as with weights of zero."""
        assert sample.layer.blocks is not None
        self._unnoticed[1:] &= ~sample.layer.blocks.idle(sample.call).astype(bool)
        if not self._unnoticed.any():
            self._last = None

    def _has_sums(self, sample: Sample) -> bool:
        is_empty = self._case.is_empty or 0 in self._case.shape
        return sample.layer.blocks is not None and not is_empty

    def _what_passes(self) -> str:
        if self._unnoticed[0]:
            return "the rules would accept an output of zeros"
        return f"the rules would accept the loss of block {self._unnoticed[1:].argmax()} of K"


def every_sample(case: Case, seed: int, rules: Callable[[], Rules] = Rules) -> Iterator[Sample]:
    """The case's own draws, and as many more as a pass needs.

    `rules` is asked only after the first draw, since an implementation declares them when it runs.
    """
    sharpness: Sharpness | None = None
    for draw in range(case.draws):
        sample = shared_sample(case, seed, draw)
        yield sample
        sharpness = sharpness or Sharpness(case, seed, rules())
        sharpness.note(sample)
        del sample  # a large draw must be gone before the next is made
    assert sharpness is not None
    yield from sharpness.further_samples()


def _indices_to_examine(sample: Sample, rng: np.random.Generator) -> Iterator[Array]:
    """Yields flat indices of the output to examine: random rows crossed with random channels."""
    (output,) = sample.expected.values()
    rows, channels = output.size // output.shape[-1], output.shape[-1]
    terms = max((sample.call.inputs[name][0].size for name in sample.layer.constants), default=1)
    looked_at = 0
    for most_rows, most_channels in _EXAMINED_ROWS_AND_CHANNELS:
        columns = rng.choice(channels, min(channels, most_channels), replace=False)
        count = min(rows, most_rows, max(_MOST_TERMS // terms // columns.size, 1))
        if count > looked_at:
            chosen = rng.choice(rows, count, replace=False)
            yield np.sort((chosen[:, None] * channels + columns).ravel())
        looked_at = count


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
