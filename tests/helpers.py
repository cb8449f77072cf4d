"""Running the suite from tests: in this process, and as a user does."""

import copy
import csv
import functools
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from typer.testing import CliRunner

from suite.adapters.loading import load_implementation
from suite.adapters.spec import parse_specs
from suite.adapters.survey import offer_of
from suite.cli import app
from suite.datasets.families import case_of
from suite.datasets.selection import Selection
from suite.devices.survey import survey
from suite.harness.diagnosis import Candidate
from suite.harness.rounds import Rounds
from suite.harness.sharpness import every_sample
from suite.harness.validation import validate
from suite.impl.tuning import target_for
from suite.runs.folder import read_run, run_folders
from suite.runs.record import Key, Verdict

ROOT = Path(__file__).parent.parent
FROZEN = ROOT / "tests/fixtures/released-0.1.0"  # as that release wrote it: never to be edited
SECOND_RELEASE = ROOT / "tests/fixtures/released-8b3e4cf"  # likewise: a run and a tuning file
TIES = "quantize-float32-int8-2x37x13x27-s0.25-z3-ties"
needs_linux_compiler = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
needs_opencl_headers = pytest.mark.skipif(
    not (Path("/usr/include/CL/cl.h").exists() or os.environ.get("CI")), reason="needs CL/cl.h"
)


def quick_cases(layer, glob="*", arranged=False):
    """Small ones first, so that most faults are found early. Most code takes no `arranged` ones."""
    cases = Selection(layers=(layer,), globs=(glob,)).validation_cases()
    cases = [case for case in cases if arranged or not case.arrangement]
    return sorted(cases, key=lambda case: math.prod(case.shape) > 1 << 16)


def records(context, implementation, cases):
    if isinstance(implementation, str | Path):
        implementation = load_implementation(parse_specs([str(implementation)])[0], context)
    candidate = Candidate(implementation, context.info)
    for case in cases:
        yield validate(Key("validation", case.id, "tested"), case, candidate).record


def timed(context, implementation, case_id, rounds=1):
    """The benchmark's record of each round."""
    loaded = load_implementation(parse_specs([str(implementation)])[0], context)
    candidate, timer = (
        Candidate(loaded, context.info, for_timing=True),
        Rounds(context.info, rounds),
    )
    keys = (Key("benchmark", case_id, "tested", number) for number in range(rounds))
    return [timer.of_case(key, case_of(case_id), candidate).record for key in keys]


def every_draw(case):
    """Those that the harness runs, for an implementation that declares nothing."""
    return list(every_sample(case, 0))


def offer(text, device=None):
    """What `--impl TEXT` offers, on the default device unless given another."""
    return offer_of(parse_specs([str(text)])[0], device or default_device(), 60)


@functools.cache
def default_device():
    return survey().choose(None)


def record_of(context, implementation, case_id):
    (record,) = records(context, implementation, [case_of(case_id)])
    return record


def first_failure(context, implementation, layer):
    found = records(context, implementation, quick_cases(layer))
    return next((record for record in found if record.verdict is Verdict.FAIL), None)


def command(*words, cwd=ROOT, **variables):
    outer = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(
        [sys.executable, "-m", *map(str, words)],
        cwd=cwd,
        env=outer | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )


def clquant(*words):
    """In this process, which is much quicker."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def validation(out, *options, **variables):
    return command("pytest", "suite/validation", f"--out={out}", *options, **variables)


def stored_run(out):
    (folder,) = run_folders(out)
    return read_run(folder)


def verdicts(out):
    return [record.verdict.value for record in stored_run(out).stage("validation")]


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def python_file(folder, body, name="own.py"):
    """`right` is the reference. Returns the option that names the file."""
    folder.mkdir(parents=True, exist_ok=True)
    head = "import ctypes, os, pathlib, time\nimport numpy as np\nfrom suite import reference as right\n"
    (folder / name).write_text(head + body)
    return f"--impl={folder / name}"


def shared_library(path, source, *options, linked=()):
    """It finds the `linked` libraries through its RUNPATH."""
    path.parent.mkdir(parents=True, exist_ok=True)
    words = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, f"-Wl,-soname,{path.name}", *options]
    words += ["-Wl,--no-as-needed,--enable-new-dtags"]
    for library in linked:
        words += [f"-L{library.parent}", f"-l:{library.name}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(words, input=source, text=True, check=True)
    return path


def example_manifest(folder, *edits):
    """A copy of examples/quantize.toml with its fault mended, and then these (old, new) edits."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("quantize.toml", "quantize.cl"):
        text = (ROOT / "examples" / name).read_text().replace("(round(", "(rint(")
        for old, new in edits:
            text = text.replace(old, new)
        (folder / name).write_text(text)
    return folder / "quantize.toml"


def replayed(record, cwd):
    """Runs the record's replay command in a shell, with nothing of ours in the environment."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    kept = {name: os.environ[name] for name in ("HOME",) if name in os.environ}
    line = f"{record.replay} --out replayed"
    done = subprocess.run(
        line, shell=True, cwd=cwd, env={"PATH": path, **kept}, capture_output=True, check=False
    )
    assert done.returncode in (0, 1), done.stderr
    return stored_run(cwd / "replayed")


def described_as(context, **facts):
    """The same device, as if its driver reported these facts."""
    other = copy.copy(context)
    other.info = msgspec.structs.replace(context.info, **facts)
    other.target, other._programs, other._facts_by_kernel = target_for(other.info), {}, {}
    return other
