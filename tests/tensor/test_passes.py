"""The host's threaded passes miss nothing where their shares meet."""

import zlib

import numpy as np
import pytest

from suite.tensor.passes import SHARE_BYTES, checksum, copy_bytes, count_unequal, xored

SIZE = 2 * SHARE_BYTES + 5


@pytest.fixture(scope="module")
def data():
    return np.random.default_rng(0).integers(0, 256, SIZE, np.uint8)


def test_a_difference_at_any_edge_is_counted_once(data):
    edges = [0, SIZE - 1, *(at + step for at in range(1 << 18, SIZE, 1 << 18) for step in (-1, 0))]
    other = data.copy()
    assert count_unequal(data, other) == 0
    other[edges] ^= 1
    assert count_unequal(data, other) == len(edges)


def test_floats_are_compared_as_bits():
    assert count_unequal(np.float32([np.nan, 0.0]), np.float32([np.nan, -0.0])) == 1


def test_every_byte_is_copied_and_flipped(data):
    target = np.zeros_like(data)
    copy_bytes(target, data)
    assert np.array_equal(target, data)
    assert np.array_equal(xored(data, 0x5A), data ^ 0x5A)


@pytest.mark.parametrize("size", [0, 3, SHARE_BYTES, SIZE])
def test_the_checksum_is_that_of_one_pass(data, size):
    assert checksum(data[:size], 0xFFFF0001) == zlib.crc32(data[:size], 0xFFFF0001)
