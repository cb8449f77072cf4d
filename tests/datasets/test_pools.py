"""A kept draw saves time, and changes no case's data."""

import numpy as np
import pytest

from suite.datasets import pools
from suite.datasets.pools import KeptPools
from suite.datasets.selection import Selection
from suite.harness.sample import sample_of


def digests(cases):
    return [sample_of(case, seed).digest for case in cases for seed in (0, 1)]


def test_cases_keep_their_data_in_every_round():
    cases = Selection(shapes=((3, 64),)).validation_cases()
    fresh = digests(cases)
    with KeptPools(1 << 30).in_use():
        assert digests(cases) == fresh
        assert digests(cases) == fresh


def draws_in_two_rounds(names):
    made = []
    for name in names * 2:
        pool = pools.drawn(
            np.random.default_rng(0), name, lambda n=name: made.append(n) or np.ones(1)
        )
        assert pool == 1
        pool += 1  # patterns work in place
    return "".join(made)


@pytest.mark.parametrize(("most_bytes", "drawn"), [(0, "abcabc"), (16, "abcc"), (24, "abc")])
def test_only_what_has_no_room_is_drawn_again(most_bytes, drawn):
    with KeptPools(most_bytes).in_use():
        assert draws_in_two_rounds("abc") == drawn
    assert draws_in_two_rounds("abc") == "abcabc"
