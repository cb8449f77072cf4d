"""PoCL's threads are pinned for timing, but never against the user's wish."""

import os

import pytest

from suite.devices.drivers import pin_pocl_threads


@pytest.mark.parametrize(
    ("allowed", "given", "wanted"),
    [
        ({0, 1, 2, 3}, {}, "1"),
        ({2, 3}, {}, None),
        ({0, 1, 2, 3}, {"POCL_AFFINITY": "0"}, "0"),
    ],
    ids=["all cores", "under taskset", "set by the user"],
)
def test_threads_are_pinned_only_on_a_whole_machine(monkeypatch, allowed, given, wanted):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: allowed)
    pin_pocl_threads()
    assert os.environ.get("POCL_AFFINITY") == wanted
