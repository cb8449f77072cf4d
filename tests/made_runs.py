"""Runs with chosen results, for the tests of what is made from them."""

import io

import msgspec
from rich.console import Console

from suite.report.terminal import stage_summary
from suite.runs.device import DeviceInfo
from suite.runs.folder import FORMAT, Run, Setup
from suite.runs.record import Record, Timing, Verdict

LARGE, SMALL = 10**9, 1000
_DEVICE = DeviceInfo(
    **dict.fromkeys(("vendor", "platform_version", "opencl_version", "opencl_c_version"), "1.2"),
    **dict.fromkeys(("embedded_profile", "exact_divide", "has_fma", "keeps_subnormals"), True),
    **dict.fromkeys(("memory_bytes", "max_buffer_bytes"), 1 << 33),
    **dict.fromkeys(("reported_cache_bytes", "local_memory_bytes", "max_work_group"), 1024),
    name="Chip",
    kind="cpu",
    platform="Platform",
    driver_version="1.0",
    ordinal=0,
    compute_units=2,
    float_width=8,
    extensions=(),
)


def made_run(folder, records, *, missing=(), environment=None, **device):
    setup = Setup(
        format=FORMAT,
        suite_version="0.1.0",
        suite_digest="0" * 16,
        started="2026-01-01T00:00:00+00:00",
        complete=not missing,
        seed=0,
        implementations={record.impl: "" for record in records},
        driver_digest=None,
        options={record.stage: {"tier": "quick"} for record in records},
        system="Linux",
        device=msgspec.structs.replace(_DEVICE, **device),
        environment=environment or {},
    )
    stored = {record.key: record for record in records}
    return Run(folder, setup, [*stored, *missing], stored)


def saved(run, folder):
    stored = Run(folder, run.setup, [], {})
    stored.open_for_writing()
    stored.add_plan(run.planned)
    for record in run.records.values():
        stored.add(record)
    stored.save_setup(complete=not stored.missing)
    return folder


def terminal_text(run):
    console = Console(file=io.StringIO(), width=600)
    for stage in run.setup.options:
        console.print(*stage_summary(run, stage, with_examples=True))
    return console.file.getvalue()


def judged(case, impl="tuned", verdict="exact", *, stage="validation", **fields):
    fields.setdefault("input_digest", "same")
    return Record(stage=stage, case=case, impl=impl, verdict=Verdict(verdict), **fields)


def timed(case, impl, samples, *, size=LARGE, clock="device", wall=None, timing=None, **fields):
    samples = samples if isinstance(samples, tuple) else (samples,)
    measured = Timing(
        clock=clock,
        samples_s=samples,
        wall_s=wall or samples[len(samples) // 2],
        bytes=size,
        footprint_bytes=size,
        **timing or {},
    )
    fields["size"] = fields.get("elements", 0)
    return judged(case, impl, stage="benchmark", timing=measured, **fields)


def copied(seconds, method="plain_kernel", **fields):
    return timed(f"copy-float32-{LARGE // 8}-{method}", "driver", seconds, **fields)
