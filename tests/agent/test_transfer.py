"""What is written is what is read, and what repeats or is expected does not cross the pipe."""

import numpy as np
import pytest

from suite.adapters.guarded import GuardedBuffer
from suite.adapters.layout import layout_of
from suite.agent.description import devices_of
from suite.agent.link import Link
from suite.agent.protocol import PIECE, Command
from suite.agent.transfer import Uploader, download
from suite.backend.remote import RemoteContext
from suite.tensor.info import info_of

START, SIZE = 13, 12 * PIECE + 36
POOL = np.random.default_rng(0).standard_normal(300_007, np.float32)


def noise(size, seed=1):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def repeated():
    return np.resize(POOL, SIZE // 4).view(np.uint8)


def planted():
    data = repeated()
    data[::100_003] ^= 1
    return data


@pytest.fixture
def link(mock, counting_link):
    link = counting_link(mock, quiet=True)
    link.ask(Command.OPEN, 0)
    link.send(Command.NEW_BUFFER, 1, SIZE + 2 * START)
    return link


def contents(link, size=SIZE, likely=None):
    return download(link, 1, range(START, START + size), likely)()


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: noise(SIZE), 1.01),
        (lambda: np.ones(SIZE, np.uint8), 0.001),
        (repeated, 0.1),
        (planted, 0.12),
    ],
)
def test_an_upload_is_exact_and_small(link, make, share):
    uploader, data = Uploader(link, 0, 4 * SIZE), make()
    for most in (share, 0.02):
        link.send(Command.FILL, 1, 0, SIZE + 2 * START, 0xEE)
        before = link.sent_bytes
        uploader.write(1, START, data)
        assert link.sent_bytes - before < most * SIZE
        whole = download(link, 1, range(SIZE + 2 * START), None)()
        assert np.array_equal(whole, np.pad(data, START, constant_values=0xEE))


def test_the_ring_forgets_what_it_overwrites(link):
    uploader, rng = Uploader(link, 0, PIECE), np.random.default_rng(3)
    tensors = [noise(size, size) for size in (0, 1, 513, *rng.integers(1000, PIECE // 2, 7))]
    for index in rng.integers(0, len(tensors), 80):
        uploader.write(1, START, tensors[index])
        assert np.array_equal(contents(link, tensors[index].size), tensors[index])


@pytest.mark.parametrize("wrong", [[], [0], [SIZE - 1], [4095, 4096, PIECE]])
def test_a_download_brings_only_what_differs_from_the_guess(link, wrong):
    data = noise(SIZE)
    Uploader(link, 0, PIECE).write(1, START, data)
    guess = data.copy()
    guess[wrong] ^= 0x80
    assert np.array_equal(contents(link, likely=guess), data)
    assert link.received_bytes < 4096 * (len(wrong) + 1)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, PIECE // 3), [0]), ((70_001, 3), [0]), ((9, 5, 7, 1031), [0, 1, 2, 3])]
)
def test_a_padded_tensor_is_read_as_it_was_written(mock, shape, axes):
    remote = RemoteContext(mock, devices_of(Link(mock, quiet=True))[0])
    x = np.random.default_rng(4).standard_normal(shape, np.float32)
    padded = GuardedBuffer(remote, "x", layout_of(info_of(x), 12, axes))
    padded.write(x)
    tensor, faults = padded.read()()
    assert (np.array_equal(tensor, x), faults) == (True, [])
    wider = tuple(size + 1 for size in shape)
    turned = GuardedBuffer(
        remote, "x", layout_of(info_of(x), 0, axes, 1, range(x.ndim)[::-1], wider)
    )
    turned.write(x)
    tensor, faults = turned.read()()
    assert (np.array_equal(tensor, x), faults) == (True, [])
