"""The timings that two runs share, with each case's clock and bottleneck."""

import statistics
from collections.abc import Collection

import numpy as np
import pandas as pd

from suite.runs.compare.shifts import Floats
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, Key

MEMORY_BOUND, COMPUTE_BOUND, LAUNCH_BOUND = "memory-bound", "compute-bound", "launch-bound"
_MEMORY_BOUND_SHARE = 1 / 3  # of the best copy rate
# How much a launch varies from one process to the next, on the host's cores and on a GPU.
_HOST_JITTER_S, _GPU_JITTER_S = 200e-6, 2e-6
_LAUNCH_BOUND_JITTERS = 5
_KEY = ["stage", "case", "impl"]
_OF_TIMING = ("clock", "median_s", "gb_per_s", "footprint_bytes", "form")


def shared_timings(old: Run, new: Run, keys: Collection[Key]) -> tuple[pd.DataFrame, Floats]:
    """A row for each key, and the rounds' log times in the same order."""
    before, after = (_rounds(run, keys) for run in (old, new))
    old_best, new_best = (
        rounds.loc[rounds.groupby(_KEY, sort=False).median_s.idxmin()] for rounds in (before, after)
    )
    cases = old_best.merge(new_best, on=_KEY, suffixes=("", "_new"))
    device = old.setup.device
    copies = (record.timing for record in old.records.values() if record.layer == COPY_LAYER)
    peak = max((timing.gb_per_s for timing in copies if timing), default=0)
    cases["on_host"] = (cases.clock == "wall") | (device.kind != "gpu")
    cases["jitter_s"] = np.where(cases.on_host, _HOST_JITTER_S, _GPU_JITTER_S)
    is_short = cases.median_s < _LAUNCH_BOUND_JITTERS * cases.jitter_s
    is_large = cases.footprint_bytes >= device.memory_bound_bytes
    is_streaming = is_large & (cases.gb_per_s >= _MEMORY_BOUND_SHARE * peak)
    cases["bound"] = np.select(
        [is_short, is_streaming], [LAUNCH_BOUND, MEMORY_BOUND], COMPUTE_BOUND
    )
    cases["note"] = (cases.form + ", now " + cases.form_new).where(cases.form != cases.form_new, "")
    seconds = [
        rounds.pivot(index=_KEY, columns="round", values="median_s").reindex(
            index=pd.MultiIndex.from_frame(cases[_KEY]),
            columns=sorted({*before["round"], *after["round"]}),
        )
        for rounds in (before, after)
    ]
    return cases, np.log(np.stack(seconds, axis=1))


def _rounds(run: Run, keys: Collection[Key]) -> pd.DataFrame:
    """A row for each timed round. Of a case timed by two clocks, only the commoner one's."""
    rounds = pd.DataFrame(
        {**key._asdict(), "layer": key.layer}
        | {name: getattr(record.timing, name) for name in _OF_TIMING}
        for key, record in run.records.items()
        if record.timing and key.in_any_round in keys
    )
    return rounds[rounds.clock == rounds.groupby(_KEY).clock.transform(statistics.mode)]
