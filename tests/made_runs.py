"""Runs with chosen results, for the tests of what is made from them."""

import html
import io
import random
import re
from pathlib import Path

import msgspec
from rich.console import Console

from suite.report.contents import Contents
from suite.report.page import page_of
from suite.report.terminal import closing_summary, stage_summary
from suite.runs.device import DeviceInfo
from suite.runs.folder import FORMAT, Node, Run, Setup
from suite.runs.record import Key, Record, Timing, Verdict

LARGE, SMALL = 10**9, 1000
PRODUCTS = [
    "hybrid_fully_connected",
    "matmul_gguf",
    "quantized_fully_connected",
    "quantized_conv2d",
]
LAYERS = [
    *(
        "quantize",
        "dequantize",
        "requantize",
        "dynamic_quantize",
        "quantize_gguf",
        "dequantize_gguf",
    ),
    *("min_max", "range_quantize", "range_dequantize", "scale_factor_symm8", "quantize_symm8"),
    *(*PRODUCTS, "rescale"),
]
POCL = "Portable Computing Language"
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


def made_run(folder, records, *, missing=(), environment=None, setup=None, **device):
    made = Setup(
        format=FORMAT,
        suite_version="0.1.0",
        suite_digest="0" * 16,
        started="2026-01-01T00:00:00+00:00",
        complete=not missing,
        seed=0,
        implementations={record.impl: "" for record in records if record.impl != "driver"},
        driver_digest=None,
        options={record.stage: {"tier": "quick"} for record in records},
        system="Linux",
        device=msgspec.structs.replace(_DEVICE, **device),
        environment=environment or {},
    )
    stored = {record.key: record for record in records}
    made = msgspec.structs.replace(made, **setup or {})
    return Run(folder or Path("run"), made, [*stored, *missing], stored)


def saved(run, folder):
    stored = Run(folder, run.setup, [], {})
    stored.open_for_writing()
    stored.add_plan(run.planned)
    for record in run.records.values():
        stored.add(record)
    stored.save_setup(complete=not stored.missing)
    return folder


def terminal_text(*runs, passed=True):
    """As `clquant run` prints it."""
    console = Console(file=io.StringIO(), width=600)
    parts = [
        part for run in runs for stage in run.setup.options for part in stage_summary(run, stage)
    ]
    for part in (*parts, *closing_summary(runs, [Path("report.html")], passed=passed)):
        console.print(part)
    return console.file.getvalue()


def lines_with(text, *facts):
    """The lines that give these numbers and names in this order, whatever words lie between."""
    pattern = ".*".join(rf"(?<![\w.]){re.escape(str(fact))}(?!\w|\.\d)" for fact in facts)
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in lines if re.search(pattern, line)]


def page_lines(*runs):
    """The page's text, with a line for each paragraph, heading and row of a table."""
    shown = re.sub(r"(?s)<(style|script)>.*?</\1>", "", page_of(Contents(runs), []))
    shown = shown.replace("<wbr>", "")
    shown = re.sub(r"</(p|h\d|tr|li|details)>|<br>", "\n", " ".join(shown.split()))
    return html.unescape(re.sub(r"<[^>]*>", " ", shown))


def page_words(*runs):
    return " ".join(page_lines(*runs).split())


def judged(case, impl="tuned", verdict="exact", *, stage="validation", **fields):
    fields.setdefault("input_digest", "same")
    return Record(stage=stage, case=case, impl=impl, verdict=Verdict(verdict), **fields)


def failed(case, impl, cause, verdict="fail"):
    detail = f"3 of 64 elements differ: {cause}\n  q[2]: {impl} got 3, expected 2"
    replay = f"clquant run --only validation --case {case} --impl {impl}"
    return judged(case, impl, verdict, causes=(cause,), detail=detail, replay=replay)


def timed(case, impl, samples, *, size=LARGE, clock="device", wall=None, timing=None, **fields):
    """`size` is in bytes."""
    samples = samples if isinstance(samples, tuple) else (samples,)
    measured = Timing(
        clock=clock,
        samples_s=samples,
        wall_s=wall or samples[len(samples) // 2],
        bytes=size,
        footprint_bytes=size,
        **timing or {},
    )
    fields["size"] = fields.get("elements", size // 4)
    return judged(case, impl, stage="benchmark", timing=measured, **fields)


def steady(*records, rounds=3):
    """In several rounds without noise, so that any difference counts."""
    return [msgspec.structs.replace(one, round=at) for one in records for at in range(rounds)]


def noisy(case, impl, *seconds, **fields):
    return [timed(case, impl, one, round=at, **fields) for at, one in enumerate(seconds)]


def copied(seconds, method="plain_kernel", **fields):
    return timed(f"copy-float32-{LARGE // 8}-{method}", "driver", seconds, **fields)


def product(case, impl, seconds, operations, arithmetic="int8", **fields):
    timing = {"operations": int(operations), "arithmetic": arithmetic}
    return timed(case, impl, seconds, timing=timing, **fields)


def arithmetic_peak(arithmetic, gop_per_s):
    return product(f"arithmetic-{arithmetic}", "driver", 1.0, gop_per_s * 1e9, arithmetic, size=0)


def traced_run():
    """A runtime with one fault in two of its kernels, and a kernel that no case reaches."""
    wrong = {"verdict": "fail", "causes": ("truncation",), "detail": "3 differ: truncation"}
    made = "repack", "one_row", "many_rows", "right", "<b>idle"
    records = [judged("matmul_gguf-0", "mine", kernels=("repack", "right"), made_kernels=made)]
    for number, kernel in enumerate(["one_row", "one_row", "many_rows"], 1):
        kernels = {"kernels": ("repack", kernel), "failed_in": (kernel,)}
        records.append(judged(f"matmul_gguf-{number}", "mine", **kernels, **wrong))
    return made_run(None, records)


def ten_runs(cases=2):
    """Sixteen layers on ten devices, with `cases` to validate in each and every kind of ending."""
    xeon = "cpu-skylake-avx512-Intel(R) Xeon(R) Processor @ 2.00GHz"
    devices = [
        ("NVIDIA H200", "gpu", "NVIDIA CUDA", "580.178.04", 4200),
        ("Mali-G78 r1p0", "gpu", "ARM Platform", "3.0", 30),
        ("QUALCOMM Adreno(TM) 740", "gpu", "QUALCOMM Snapdragon(TM)", "OpenCL 3.0 QUALCOMM", 40),
        (xeon, "cpu", POCL, "3.0-rc2", 15),
        (xeon, "cpu", POCL, "7.1", 20),
        (xeon, "cpu", POCL, "3.1+debian", 11.25),
        ("pthread-cortex-a72", "cpu", POCL, "3.1+debian", 4),
        ("Intel(R) Xeon(R) Processor @ 2.00GHz", "cpu", "Intel(R) OpenCL", "2026.22.11.0.18", 8),
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "cpu", "rusticl", "22.3.6", 0.3),
        ("Oclgrind Simulator", "cpu", "Oclgrind", "Oclgrind 21.10", 0),
    ]
    ties, last = "ties away from zero", f"{LAYERS[-1]}-int32-9"
    more = {
        "Mali-G78 r1p0": [
            failed("quantize-float32-9", "stock", "crashed", "crash"),
            failed(last, "stock", "took over 300 s", "timeout"),
        ],
        "3.0-rc2": [
            failed("quantize-float32-9", "torch", ties),
            failed("quantize-float32-9", "onnxruntime", ties),
            failed("requantize-int8-9", "onnxruntime", ties),
        ],
        "2026.22.11.0.18": [
            _probe("nan_conversions", "convert_uint_sat turns NaN into 4294967295")
        ],
        "22.3.6": [_probe("loops", "a loop of 300,000 iterations stops after 65,535")],
        "Oclgrind 21.10": [
            _probe("conversions", "convert_char_sat_rte differs"),
            failed("quantize_symm8-float32-9", "stock", ties),
        ],
    }
    runs = []
    for name, kind, platform, version, gb_per_s in devices:
        records = [judged("builtins-fma", "driver", detail="as specified")]
        records += [
            judged(f"{layer}-float32-{number}x37x13-s0.012345678-z3-random", impl)
            for layer in LAYERS
            for number in range(cases)
            for impl in ("tuned", "stock")
        ]
        records += more.get(name, []) + more.get(version, [])
        records += _benchmark(gb_per_s, heats_up="Mali" in name) if gb_per_s else []
        missing = [Key("validation", last, "tuned")] if "cortex" in name else []
        setup = {"nodes": _NODES} if kind == "gpu" else {}
        device = {"name": name, "kind": kind, "platform": platform, "driver_version": version}
        runs.append(made_run(None, records, missing=missing, setup=setup, **device))
    return runs


_NODES = (
    *(
        Node(
            "net.tflite",
            name,
            operator,
            f"{layer}-float32-0x37x13-s0.012345678-z3-random",
            f"{layer}-int8-sweep-{size}",
        )
        for name, operator, layer, size in [
            ("input/quantize", "QUANTIZE", "quantize", 1 << 20),
            ("block1/conv", "CONV_2D", "quantized_conv2d", 1 << 25),
            ("block2/conv", "CONV_2D", "quantized_conv2d", 1 << 25),
        ]
    ),
    Node("net.tflite", "softmax", "SOFTMAX", why_left_out="no layer computes this operator"),
)


def _probe(topic, headline):
    return msgspec.structs.replace(
        failed(f"builtins-{topic}-long", "driver", f"built-in: {topic}"), detail=headline
    )


def _benchmark(gb_per_s, *, heats_up):
    rng, peaks = random.Random(0), {"int8": 12 * gb_per_s, "float32": 5 * gb_per_s}
    records = [arithmetic_peak(name, peak) for name, peak in peaks.items()]
    for at in range(12):
        slowdown = 1.5 if heats_up and at > 7 else 1
        records.append(copied(slowdown / gb_per_s, round=at, at_s=1.0 + 20 * at))
    for layer in LAYERS:
        share = rng.uniform(0.6, 1)
        arithmetic = "float32" if layer == "matmul_gguf" else "int8"
        shapes = [("sweep", 1 << power, 2) for power in (13, 20, 25, 29)]
        if layer in PRODUCTS:
            shapes += [("batch", 1 << 24, 60), ("batch", 1 << 26, 500)]
        for series, size, per_byte in shapes:
            work = size * per_byte if layer in PRODUCTS else 0
            least = max(size / gb_per_s, work / peaks[arithmetic]) / 1e9
            about = {"size": size, "series": f"{layer}-{series}", "group": "regular"}
            for impl, factor in (("tuned", 1), ("stock", 3)):
                seconds = 3e-6 + factor * least / share / (2 if size == 1 << 20 else 1)
                case = f"{layer}-int8-{series}-{size}"
                records += steady(
                    product(case, impl, seconds, work, arithmetic if work else "", **about)
                )
    return records
