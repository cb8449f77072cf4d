"""The options that pytest and `clquant` share. Both take their flags from `Options`."""

import argparse
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from suite.adapters.kinds import USAGE
from suite.adapters.spec import SUITE_FOLDER
from suite.datasets.case import DEFAULT_SEED
from suite.datasets.family import QUICK, TIERS
from suite.runs.record import STAGES

FEWEST_DEFAULT_ROUNDS, MOST_DEFAULT_ROUNDS, MOST_ROUNDS = 3, 12, 100
EXACT_HELP = "Let a permitted result fail too."
_FLAGS_OF_FILES = ("--impl", "--tensors", "--model", "--driver", "--tuning")


def _option(metavar: str | None, help: str, default: Any = None, parse: type = str) -> Any:
    metadata = {"metavar": metavar, "help": help, "parse": parse}
    return dataclasses.field(default=default, metadata=metadata)


def _repeatable(metavar: str, help: str) -> Any:
    return _option(metavar, f"{help} Repeatable.", default=())


def _switch(help: str) -> Any:
    return _option(None, help, default=False, parse=bool)


@dataclass(frozen=True)
class Options:
    """The options as the user typed them. `settings_of` checks them."""

    device: Sequence[str] = _repeatable(
        "DEVICE", "An index, cpu, gpu, or part of a name: see `clquant devices`."
    )
    driver: Sequence[str] = _repeatable("LIB", "Use this driver library and no other.")
    agent: Sequence[str] = _repeatable(
        "COMMAND", "A command that starts clquant-agent on a phone or board, through adb or ssh."
    )
    impl: Sequence[str] = _repeatable(
        "NAME", f"[LABEL=]NAME[:OPTION,...]: {USAGE}. Default: tuned and stock."
    )
    tuning: Sequence[str] = _repeatable(
        "FILE", "What `clquant tune` wrote, for tuned or a manifest: one file for each device."
    )
    layer: Sequence[str] = _repeatable("LAYER", "A layer, or builtins for the driver probes.")
    case: Sequence[str] = _repeatable("GLOB", "A glob over case ids, or any one well-formed id.")
    tier: str = _option("TIER", f"One of {', '.join(TIERS)}.", QUICK)
    shape: Sequence[str] = _repeatable(
        "SHAPE",
        "Your own shape, such as 1x3x224x224, in place of the built-in cases. "
        "With --model, its inputs' shape, or NAME=SHAPE for one input or dimension.",
    )
    tensors: Sequence[str] = _repeatable(
        "FILE", "Your own .npy, .npz, .safetensors or .gguf file, or a folder of them, likewise."
    )
    model: Sequence[str] = _repeatable(
        "FILE", "Your own .onnx, .tflite or .gguf model: each quantized node becomes a case."
    )
    seed: int = _option("N", "The seed of the built-in cases' data.", DEFAULT_SEED, int)
    exact: bool = _switch(EXACT_HELP)
    repeat: int = _option("N", "Run each validation case N times, to catch races.", 1, int)
    time_failures: bool = _switch("Time wrong results too. They are marked, and get no rank.")
    case_timeout: float = _option("SECONDS", "When a case counts as hung.", 300.0, float)
    rounds: int | None = _option(
        "N",
        "How often the benchmark passes over all cases. "
        f"Default: {FEWEST_DEFAULT_ROUNDS}, and up to {MOST_DEFAULT_ROUNDS} where a pass is short.",
        parse=int,
    )
    baseline: str | None = _option(
        "PATH", "A file of expected failures, or an earlier run. Only other failures fail this run."
    )
    write_baseline: str | None = _option(
        "FILE", "Write this run's failures to a file for --baseline, or bring one up to date."
    )
    name: str | None = _option("NAME", "What reports call this run. Default: its device or driver.")
    out: str | None = _option(
        "DIR", "The folder that gets a run folder for each device. Default: a new reports/<time>."
    )
    resume: bool = _switch("Finish the interrupted run in --out.")

    @property
    def names_several_devices(self) -> bool:
        return max(len(self.device), len(self.driver) + len(self.agent)) > 1

    def pairs(self) -> list[tuple[str, str | None]]:
        """Each flag that differs from its default, with its value unless it is a switch."""
        found: list[tuple[str, str | None]] = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.default == ():
                found += [(flag_of(field), item) for item in value]
            elif value != field.default:
                found.append((flag_of(field), None if value is True else str(value)))
        return found

    def words(self) -> list[str]:
        return [flag if value is None else f"{flag}={value}" for flag, value in self.pairs()]


def flag_of(field: "dataclasses.Field[Any]") -> str:
    return "--" + field.name.replace("_", "-")


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("clquant")
    for field in dataclasses.fields(Options):
        about = field.metadata
        how = {"type": about["parse"], "metavar": about["metavar"], "default": field.default}
        if about["parse"] is bool:
            how = {"action": "store_true"}
        elif field.default == ():
            how |= {"action": "append", "default": []}
        group.addoption(flag_of(field), help=about["help"], **how)
    # `clquant run` passes on the device that it has found, and all stages that it will run there.
    group.addoption("--clquant-device", help=argparse.SUPPRESS)
    group.addoption("--clquant-stage", action="append", default=[], help=argparse.SUPPRESS)


def options_of(config: pytest.Config) -> Options:
    names = (field.name for field in dataclasses.fields(Options))
    return Options(**{name: getattr(config.option, name) for name in names})


def with_flag_before_each_file(words: Sequence[str]) -> list[str]:
    """Turns `--impl a.py b.py`, as a shell expands a glob, into `--impl a.py --impl=b.py`."""
    result: list[str] = []
    file_flag, awaits_value = "", False  # the latest flag, if it takes files
    for word in words:
        if awaits_value:  # the flag's first value stays as it is
            awaits_value = False
        elif word.startswith("-"):
            name, equals_sign, _ = word.partition("=")
            file_flag = name if name in _FLAGS_OF_FILES else ""
            awaits_value = bool(file_flag) and not equals_sign
        elif file_flag and _is_users_file(word):
            word = f"{file_flag}={word}"
        result.append(word)
    return result


def _is_users_file(word: str) -> bool:
    """A file within the suite is a test for pytest to run, and not the value of a flag."""
    is_file = os.path.isfile(word)  # noqa: PTH113  (never raises)
    return is_file and not Path(word).resolve().is_relative_to(SUITE_FOLDER)


def stages_of(config: pytest.Config) -> list[str]:
    """The stages whose test folders pytest was asked to run."""
    names = [argument.partition("::")[0] for argument in config.args]
    paths = [(config.invocation_params.dir / name).resolve() for name in names]
    if config.option.pyargs:
        paths += [SUITE_FOLDER.parent.joinpath(*name.split(".")) for name in names]

    def is_asked_for(folder: Path) -> bool:
        return any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in paths)

    return [stage for stage in STAGES if is_asked_for(SUITE_FOLDER / stage)]
