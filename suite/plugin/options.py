"""The command-line options that pytest and `clquant` share."""

import argparse
from pathlib import Path

import pytest

import suite
from suite.datasets.case import DEFAULT_SEED, TIERS
from suite.runs.record import STAGES

DEFAULT_CASE_TIMEOUT = 300.0
USUAL_ROUNDS, MOST_ROUNDS = (3, 12), 100

HELP = {
    "device": "An index, cpu, gpu, or part of a name: see `clquant devices`.",
    "driver": "Use this driver library and no other.",
    "impl": "[LABEL=]NAME[:OPTION,...]: tuned, stock, numpy, onnxruntime, torch, litert, "
    "gguf, a .py file or a .toml manifest. Repeatable. Default: tuned and stock.",
    "layer": "A layer's name, or builtins for the driver probes. Repeatable.",
    "case": "A glob over case ids. Repeatable.",
    "tier": f"One of {', '.join(TIERS)}.",
    "shape": "Your own shape, such as 1x3x224x224, in place of the built-in cases. Repeatable.",
    "tensors": "Your own .npy, .npz, .safetensors or .gguf file, likewise. Repeatable.",
    "seed": "The seed of the built-in cases' data.",
    "exact": "Let a permitted result fail too.",
    "case-timeout": "Seconds after which a case counts as hung.",
    "rounds": "How often the benchmark passes over all cases. "
    f"Default: {USUAL_ROUNDS[0]}, and up to {USUAL_ROUNDS[1]} where a pass is short.",
    "baseline": "An earlier run, whose failures are expected: only news fails.",
    "out": "The folder that gets a run folder for each device. Default: a new reports/<time>.",
    "resume": "Finish the interrupted run in --out.",
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("clquant")

    def add(name: str, **more: object) -> None:
        group.addoption(f"--{name}", help=HELP[name], **more)

    for name in ("impl", "layer", "case", "shape", "tensors", "device", "driver"):
        add(name, action="append", default=[], metavar=name.upper())
    for name in ("baseline", "out"):
        add(name, metavar="DIR")
    for name in ("exact", "resume"):
        add(name, action="store_true")
    add("tier", default=TIERS[0])
    add("seed", type=int, default=DEFAULT_SEED)
    add("rounds", type=int, metavar="N")
    add("case-timeout", type=float, default=DEFAULT_CASE_TIMEOUT, metavar="SECONDS")
    group.addoption("--clquant-progress", action="store_true", help=argparse.SUPPRESS)


def stage_folder(stage: str) -> Path:
    return Path(suite.__file__).resolve().parent / stage


def stages_of(config: pytest.Config) -> list[str]:
    """The suites that the test paths lead into."""
    start = config.invocation_params.dir
    paths = [(start / argument.partition("::")[0]).resolve() for argument in config.args]
    return [
        stage
        for stage in STAGES
        if any(
            path.is_relative_to(stage_folder(stage)) or stage_folder(stage).is_relative_to(path)
            for path in paths
        )
    ]
