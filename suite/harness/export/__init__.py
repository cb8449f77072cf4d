"""`clquant export`: writes cases and probes, the *subjects*, to a folder that needs no Python."""

import functools
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from suite.adapters.loading import load_implementation
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.opencl import KernelImplementation, Plan
from suite.adapters.spec import DRIVER_LABEL, Spec
from suite.agent.source import SOURCE_FOLDER
from suite.backend.interface import Backend
from suite.datasets.case import Case
from suite.datasets.selection import Selection, unique
from suite.devices.drivers import loader_variables
from suite.devices.survey import Device
from suite.errors import BuildError, InputError, UnsupportedError
from suite.harness.export.script import Script
from suite.harness.probes import PROBES, design
from suite.harness.probes.experiment import Probe
from suite.harness.sample import shared_sample
from suite.harness.sharpness import every_sample
from suite.harness.trials import opened
from suite.host import require_empty_folder
from suite.reference import LAYERS
from suite.reference.layer import Rules
from suite.runs.record import PROBE_LAYER, VALIDATION

Commands = Callable[[Script], Iterator[str]]  # yields one subject's lines of cases.txt


def export_cases(
    out: Path, selection: Selection, specs: list[Spec], device: Device, seed: int, exact: bool
) -> list[str]:
    """Returns notes for the user. The folder appears whole, or not at all."""
    require_empty_folder(out)
    subjects = dict(_subjects(selection, specs, opened(device.info, device.agent), seed))
    if not subjects:
        raise InputError("no case matches these options")
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent) as temporary:
        (draft := Path(temporary, "export")).mkdir()
        script, lines, left_out = Script(draft), list[str](), Counter[str]()
        for title, commands in subjects.items():
            layer = LAYERS.get(title.partition("-")[0])  # None for a probe
            worst_passing = "exact" if exact and not (layer and layer.is_inexact) else "permitted"
            try:
                lines += [f"case {title} {worst_passing}", *commands(script), "end\n"]
            except (UnsupportedError, BuildError) as error:
                left_out[str(error).partition("\n")[0]] += 1
        notes = [f"Left out {count}: {reason}" for reason, count in left_out.most_common()]
        if left_out.total() == len(subjects):
            raise InputError("\n".join(["there is nothing to export.", *notes]))
        (draft / "cases.txt").write_text("\n".join(lines), encoding="utf-8")
        for name in ("reproduce.c", "README.txt"):
            shutil.copyfile(Path(__file__).with_name(name), draft / name)
        for name in ("device.h", "opencl.h"):
            shutil.copyfile(SOURCE_FOLDER / name, draft / name)
        out.mkdir(exist_ok=True)
        for part in draft.iterdir():
            shutil.move(part, out)
    exported = len(subjects) - left_out.total()
    noun = "case" if exported == 1 else "cases"
    return [
        *notes,
        f"Exported {exported} {noun} to {out}, planned for {device.info.title}.",
        f"In that folder: cc -std=c99 reproduce.c -o reproduce -lOpenCL && {_command(device)}",
    ]


def _command(device: Device) -> str:
    """The command that runs the reproducer on this device, whichever other drivers there are."""
    variables = loader_variables(device.library)
    words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    # The ordinal counts one driver's devices, so it applies only where variables select the driver.
    arguments = [str(device.info.ordinal)] if variables and device.info.ordinal else []
    return " ".join([*words, "./reproduce", *arguments])


def _subjects(
    selection: Selection, specs: list[Spec], context: Backend, seed: int
) -> Iterator[tuple[str, Commands]]:
    cases = selection.validation_cases() or selection.benchmark_cases(context.info)
    cases = unique([*cases, *extra_cases(specs, selection, VALIDATION, context.info, seed)])
    for spec in specs:
        if not spec.has_kernels:
            raise InputError(
                f"--impl {spec.text} has no kernels: only tuned, stock and manifests do"
            )
        implementation = load_implementation(spec, context)
        assert isinstance(implementation, KernelImplementation)
        for case in cases:
            yield f"{case.id}@{spec.label}", functools.partial(_case, case, implementation, seed)
    if PROBE_LAYER in selection.layers or selection.globs:  # a glob may match a probe's id
        for probe in PROBES:
            if probe.design and selection.admits(PROBE_LAYER, probe.id):  # the timer has no kernel
                yield f"{probe.id}@{DRIVER_LABEL}", functools.partial(_probe, probe, context)


def _case(
    case: Case, implementation: KernelImplementation, seed: int, script: Script
) -> Iterator[str]:
    """Yields the lines of cases.txt that make the scratch buffers, and run and check each draw."""
    plan = implementation.plan(shared_sample(case, seed, draw=0).problem())
    rules = plan.rules_on(implementation.context.info)
    yield from script.scratch_buffers(plan.all_launches)
    for sample in every_sample(case, seed, get_rules=lambda: rules):
        # A manifest's arguments may depend on the data, so each draw is planned anew.
        draw_plan = implementation.plan(sample.problem()) if sample.draw else plan
        yield from script.run(sample, draw_plan, rules)


def _probe(probe: Probe, context: Backend, script: Script) -> Iterator[str]:
    experiment = design(probe, context)
    return script.run(experiment.sample(), Plan([experiment.launch], experiment.layouts()), Rules())
