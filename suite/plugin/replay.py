"""The command that shows a failure again."""

import os
import shlex
import subprocess
from dataclasses import replace

from suite.devices.drivers import LOADER_VARIABLES, VENDORS_VARIABLE, bundled_drivers
from suite.devices.survey import Device
from suite.harness.result import Result
from suite.plugin.options import Options
from suite.plugin.settings import Assignment, Settings
from suite.plugin.variables import OF_RUNTIMES, steering_variables
from suite.runs.record import Verdict

# How the user starts this program, where that is not `clquant run`.
COMMAND_VARIABLE = "CLQUANT_RUN_COMMAND"


def variables_for_replay(settings: Settings, device: Device) -> dict[str, str]:
    """The variables that steer drivers and runtimes, or that locate the driver or user's code."""
    variables = steering_variables()
    if all(spec.has_kernels for spec in settings.specs):
        variables = {n: value for n, value in variables.items() if not n.startswith(OF_RUNTIMES)}
    is_loader_redirected = any(map(os.environ.get, LOADER_VARIABLES))
    is_bundled = device.library in bundled_drivers()
    if is_loader_redirected and device.library and not (is_bundled or settings.options.driver):
        variables[VENDORS_VARIABLE] = device.library
    for spec in settings.specs:
        for name in spec.kind.search_paths:
            if name in os.environ:
                variables[name] = os.environ[name]
    return variables


def replay_command(result: Result, settings: Settings, assignment: Assignment) -> str:
    record, needs = result.record, result.replay
    given = replace(settings.options, baseline=None, name=None, out=None, resume=False)
    offer = assignment.offers.get(record.impl)
    options = replace(
        given,
        device=[assignment.device.name],
        impl=[spec.text for spec in settings.specs if spec.label == record.impl],
        tuning=[offer.tuning] if offer and offer.tuning else [],
        repeat=max(needs.repeat, given.repeat),
    )
    if not needs.whole_run:
        options = replace(options, layer=(), case=[*needs.earlier_cases, record.case])
    if record.verdict is not Verdict.TIMEOUT:
        options = replace(options, case_timeout=Options().case_timeout)
    words = ["--only", record.stage]
    words += [word for pair in options.pairs() for word in pair if word is not None]
    program = os.environ.get(COMMAND_VARIABLE, "clquant run")
    return command_line(assignment.variables, program, words)


def command_line(
    variables: dict[str, str], program: str, words: list[str], system: str = os.name
) -> str:
    """For a POSIX shell, or for cmd.exe on Windows."""
    if system == "nt":
        assignments = [f'set "{name}={value}" &&' for name, value in variables.items()]
        return " ".join([*assignments, program, subprocess.list2cmdline(words)])
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*assignments, program, shlex.join(words)])
