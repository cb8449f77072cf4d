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
from suite.plugin.variables import RUNTIME_PREFIXES, steering_variables
from suite.runs.record import Verdict

COMMAND_VARIABLE = "CLQUANT_RUN_COMMAND"  # how the user starts a run, if not with `clquant run`


def variables_for_replay(settings: Settings, device: Device) -> dict[str, str]:
    """The environment variables that configure drivers and runtimes, or locate code to load."""
    variables = steering_variables()
    if all(spec.has_kernels for spec in settings.specs):  # only OpenCL kernels run, and no peer
        variables = {n: v for n, v in variables.items() if not n.startswith(RUNTIME_PREFIXES)}
    # If the user's variables led the OpenCL loader to this driver, the replay must name its
    # library too, unless the suite bundles that driver or --driver names it.
    user_set_loader_variable = any(map(os.environ.get, LOADER_VARIABLES))
    replay_finds_driver = device.library in bundled_drivers() or settings.options.driver
    if user_set_loader_variable and device.library and not replay_finds_driver:
        variables[VENDORS_VARIABLE] = device.library
    for spec in settings.specs:
        for variable in spec.kind.search_paths:  # such as PYTHONPATH
            if variable in os.environ:
                variables[variable] = os.environ[variable]
    return variables


def replay_command(result: Result, settings: Settings, assignment: Assignment) -> str:
    record, needs = result.record, result.replay
    run_options = replace(
        settings.options, baseline=None, write_baseline=None, name=None, out=None, resume=False
    )
    offer = assignment.offers.get(record.impl)
    options = replace(
        run_options,
        device=[assignment.device.name],
        impl=[spec.text for spec in settings.specs if spec.label == record.impl],
        tuning=[offer.tuning] if offer and offer.tuning else [],
        repeat=max(needs.repeat, run_options.repeat),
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
