"""A run's options, checked; and what the controller tells its workers."""

import math
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pytest

from suite.adapters.spec import Spec, parse_specs
from suite.datasets.case import DEFAULT_SEED, FAMILIES, TIERS
from suite.datasets.selection import Selection
from suite.datasets.shapes import parse_shape
from suite.devices.survey import Device
from suite.errors import InputError
from suite.plugin.options import MOST_ROUNDS, USUAL_ROUNDS, stages_of
from suite.runs.device import DeviceInfo
from suite.runs.record import BENCHMARK, PROBE_LAYER, Key

# How the user starts this program, where that is not `clquant run`.
COMMAND_VARIABLE = "CLQUANT_RUN_COMMAND"
_LONGEST_TIMEOUT = 10**7
# Rounds are counted from sizes and not from the clock, so that two runs get equally many.
_ELEMENTS_FOR_ALL_ROUNDS, _ELEMENTS_FOR_ANY_CASE = 1 << 33, 1 << 23


@dataclass(frozen=True)
class Settings:
    stages: list[str]
    selection: Selection
    specs: list[Spec]
    probes: bool
    seed: int
    exact: bool
    case_timeout: float
    rounds: int | None
    device: str | None
    driver: str | None
    baseline: Path | None
    out: Path | None
    resume: bool

    def rounds_on(self, device: DeviceInfo) -> int:
        if self.rounds:
            return self.rounds
        elements = sum(
            _ELEMENTS_FOR_ANY_CASE + math.prod(case.shape) + case.weight_count
            for case in self.selection.benchmark_cases(device)
        )
        fewest, most = USUAL_ROUNDS
        return max(fewest, min(_ELEMENTS_FOR_ALL_ROUNDS // max(elements, 1), most))

    def stored(self, device: DeviceInfo) -> dict[str, Any]:
        """As run.json keeps them: with the names of files, and not where they lie."""
        selection = self.selection
        return {
            "tier": selection.tier,
            "layers": selection.layers,
            "cases": selection.globs,
            "shapes": selection.shapes,
            "tensors": [path.name for path in selection.tensor_files],
            "implementations": [spec.label for spec in self.specs],
            "exact": self.exact,
            "case_timeout": self.case_timeout,
            "rounds": self.rounds_on(device),
        }

    def replay(self, key: Key, device_index: int) -> str:
        selection = self.selection
        words = ["--only", key.stage, "--device", str(device_index), "--case", key.case]
        options = {
            "--driver": [self.driver] if self.driver else [],
            "--impl": [spec.text for spec in self.specs if spec.label == key.impl],
            "--tier": [selection.tier] * (selection.tier != TIERS[0]),
            "--shape": ["x".join(map(str, shape)) for shape in selection.shapes],
            "--tensors": [str(path) for path in selection.tensor_files],
            "--seed": [str(self.seed)] * (self.seed != DEFAULT_SEED),
        }
        words += [word for name, values in options.items() for v in values for word in (name, v)]
        command = os.environ.get(COMMAND_VARIABLE, "clquant run")
        return f"{command} {shlex.join(words + ['--exact'] * self.exact)}"


class Assignment(msgspec.Struct, frozen=True):
    device: Device
    device_index: int
    finished: frozenset[Key]  # fixed once, so that all workers collect the same
    ended: frozenset[Key]  # as of the worker's start: what gets no further round
    last_words: str  # the folder where a dying worker leaves its stack


def selection_of(
    tier: str, layers: list[str], cases: list[str], shapes: list[str], tensors: list[str]
) -> Selection:
    if tier not in TIERS:
        raise InputError(f"--tier {tier}: the tiers are {', '.join(TIERS)}")
    known = [*FAMILIES, PROBE_LAYER]
    for layer in layers:
        if layer not in known:
            raise InputError(f"--layer {layer}: unknown layer. The layers are {', '.join(known)}")
    files = tuple(dict.fromkeys(Path(name).expanduser() for name in tensors))
    return Selection(tier, tuple(layers), tuple(cases), tuple(map(parse_shape, shapes)), files)


def require_rounds(count: int | None) -> None:
    if count is not None and not 1 <= count <= MOST_ROUNDS:
        raise InputError(f"--rounds {count}: it must be from 1 to {MOST_ROUNDS}")


def settings_of(config: pytest.Config) -> Settings:
    option, stages = config.option, stages_of(config)
    if len(option.device) > 1 or len(option.driver) > 1:
        raise InputError("one pytest run tests one device; `clquant run` takes several")
    if BENCHMARK in stages and (option.numprocesses or 0) > 1:
        raise InputError("the benchmark runs in one worker: more would time each other")
    if not 0 < option.case_timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--case-timeout {option.case_timeout}: it must be above 0, up to 1e7")
    if not 0 <= option.seed < 1 << 63:
        raise InputError(f"--seed {option.seed}: it must be from 0 to 2^63 - 1")
    require_rounds(option.rounds)
    if option.resume and not option.out:
        raise InputError("--resume needs --out, to name the run")
    selection = selection_of(option.tier, option.layer, option.case, option.shape, option.tensors)
    return Settings(
        stages=stages,
        selection=selection,
        specs=parse_specs(option.impl),
        # Whoever names an implementation asks about that, and not about the driver.
        probes=PROBE_LAYER in option.layer or not (option.impl or selection.is_users_own),
        seed=option.seed,
        exact=option.exact,
        case_timeout=option.case_timeout,
        rounds=option.rounds,
        device=next(iter(option.device), None),
        driver=next(iter(option.driver), None),
        baseline=Path(option.baseline).expanduser() if option.baseline else None,
        out=Path(option.out).expanduser() if option.out else None,
        resume=option.resume,
    )
