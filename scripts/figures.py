"""Rewrites the tables of figures in the README and the manual from the published runs.

A page marks a table with the line `<!-- figures: NAME -->` above it.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from suite.report import load
from suite.report.peers import geometric_mean
from suite.report.rates import sweeps
from suite.report.results import ARITHMETIC, on_one_clock
from suite.report.text import rate, times

ROOT = Path(__file__).resolve().parent.parent
PAGES = ROOT / "README.md", ROOT / "docs/benchmark.md"
MARKED_TABLE = re.compile(r"(<!-- figures: (\w+) -->\n)(?:\|.*\n)*")
GPU, CPU = "nvidia-h200", "pocl-3.0"
GPU_CONVOLUTIONS, CPU_CONVOLUTIONS = f"{GPU}-convolutions", f"{CPU}-convolutions"
CPU_PEERS = f"{CPU}-peers"
NO_TENSOR_CORES, XEON = f"apart/{GPU}-dp4a", "apart/pocl-5.0-amx"
PEERS = {
    "acl": "ACL",
    "ggml": "ggml",
    "ggml:cuda": "ggml's CUDA",
    "litert": "XNNPACK",
    "onnxruntime": "ONNX Runtime",
    "torch:cuda": "PyTorch",
}


@functools.cache
def timings(folder: str) -> pd.DataFrame:
    return load(ROOT / "reports/published" / folder).query("is_timed and not is_driver")


@dataclass(frozen=True)
class Contest:
    """`tuned` and a peer, on those of a published run's cases that the query selects."""

    subject: str
    folder: str
    peer: str
    query: str = "size > 0"

    def ratios(self) -> "pd.Series[float]":
        """The peer's time over ours, for each case that both have."""
        rows = timings(self.folder).query(self.query)
        rows = on_one_clock(rows[rows.impl.isin(["tuned", self.peer])])
        seconds = rows.pivot_table("median_s", "case", "impl").dropna()
        return seconds[self.peer] / seconds.tuned

    def mean(self) -> str:
        ratio = geometric_mean(self.ratios())
        peer = "cuDNN's float16" if self.folder == GPU_CONVOLUTIONS else PEERS[self.peer]
        return f"{times(ratio)} {peer}" if ratio >= 1 else f"**{times(ratio)} {peer}**"


RESNET, DEPTHWISE = "ResNet-50's int8 convolutions", "MobileNetV2's depthwise layers"
GGUF, NO_WEIGHTS = "Products of GGUF weights", "Layers without weights"
IN_RESNET, IS_DEPTHWISE = "group == 'ResNet-50'", "case.str.contains('-groups')"
IS_DENSE = f"group == 'MobileNet' and not {IS_DEPTHWISE}"
IS_LARGE = "size >= 2**23"
IS_PAIR = "layer in ['quantized_add', 'quantized_mul']"
ON_GPU = (
    Contest(RESNET, GPU_CONVOLUTIONS, "torch:cuda", IN_RESNET),
    Contest(DEPTHWISE, GPU_CONVOLUTIONS, "torch:cuda", IS_DEPTHWISE),
    Contest(GGUF, f"{GPU}-gguf", "ggml:cuda"),
    Contest("MobileNetV2's other convolutions", GPU_CONVOLUTIONS, "torch:cuda", IS_DENSE),
    Contest("Experts", GPU, "ggml:cuda", "layer == 'matmul_gguf_experts'"),
    Contest(NO_WEIGHTS, f"{GPU}-torch", "torch:cuda"),
    Contest(NO_WEIGHTS, f"{GPU}-acl", "acl", "operations.isna()"),
)
ON_CPU = (
    Contest(RESNET, CPU_CONVOLUTIONS, "litert", IN_RESNET),
    Contest(DEPTHWISE, CPU_CONVOLUTIONS, "litert", IS_DEPTHWISE),
    Contest(GGUF, CPU_PEERS, "ggml", f"layer == 'matmul_gguf' and {IS_LARGE}"),
    Contest("MobileNetV2's other convolutions", CPU_CONVOLUTIONS, "litert", IS_DENSE),
    Contest("Experts", CPU_PEERS, "ggml", "layer == 'matmul_gguf_experts'"),
    Contest(
        "Block-scaled int4", CPU_PEERS, "onnxruntime", f"layer == 'matmul_blocks' and {IS_LARGE}"
    ),
    Contest("Add and multiply", CPU_PEERS, "litert", f"{IS_PAIR} and {IS_LARGE}"),
    Contest("MiniLM in int8", f"{CPU}-minilm-int8", "onnxruntime"),
    Contest("MiniLM in int4", f"{CPU}-minilm-int4", "onnxruntime"),
)
ON_XEON = (Contest("ResNet-50", XEON, "litert", IN_RESNET),)


def shares() -> Iterator[Sequence[str]]:
    yield "Share of the copy rate, at each layer's largest size", "Median", "Lowest"
    for device, folder in (("GPU", GPU), ("CPU", CPU)):
        rows = sweeps(timings(folder)).query("is_largest and impl == 'tuned' and not in_cache")
        rows = rows[rows.bound != ARITHMETIC]
        for has_weights, part in rows.groupby(rows.operations.notna()):
            share = part.set_index("layer").fraction_of_peak
            subject = "One row through weights" if has_weights else NO_WEIGHTS
            lowest = f"{share.min():.2f}, `{share.idxmin()}`"
            yield f"{device}: {subject}", f"{share.median():.2f}", lowest


def arithmetic() -> Iterator[Sequence[str]]:
    yield "Share of the arithmetic peak", "Mean"
    gpu, xeon = timings(NO_TENSOR_CORES), timings(XEON).query("impl == 'tuned'")
    floats = gpu.query("arithmetic == 'float32'")
    # A run's int8 peak is that of the tensor cores, whatever its tuning.
    dp4a_peak = 2 * floats.peak_gop_per_s.max()
    for subject, share in (
        ("GPU: ResNet-50, without tensor cores", gpu.query(IN_RESNET).gop_per_s / dp4a_peak),
        ("GPU: 512 `float32` rows, GGUF", floats.fraction_of_arithmetic_peak),
        ("Xeon: ResNet-50, with VNNI", xeon.query(IN_RESNET).fraction_of_arithmetic_peak),
    ):
        yield subject, f"{geometric_mean(share):.2f}"


def peaks() -> Iterator[Sequence[str]]:
    yield "Peaks", "Copy, GB/s", "float32, Gop/s", "int8, Gop/s"
    for name, folder in (("GPU", GPU), ("CPU", CPU)):
        rows = timings(folder)
        arithmetic = rows.groupby("arithmetic").peak_gop_per_s.max()
        yield name, *map(rate, (rows.peak_gb_per_s.max(), arithmetic.float32, arithmetic.int8))


def contests() -> Iterator[Sequence[str]]:
    yield "Speed of `tuned`", "Mean", "At worst", "Cases"
    for device, listed in (("GPU", ON_GPU), ("CPU", ON_CPU), ("Xeon", ON_XEON)):
        for contest in listed:
            ratios, subject = contest.ratios(), f"{device}: {contest.subject}"
            yield subject, contest.mean(), times(ratios.min()), str(len(ratios))


def headline() -> Iterator[Sequence[str]]:
    yield "Speed of `tuned`", "NVIDIA H200", "Two CPU cores"
    gpu, cpu = ({contest.subject: contest for contest in listed} for listed in (ON_GPU, ON_CPU))
    for subject in (RESNET, DEPTHWISE, GGUF):
        yield subject, gpu[subject].mean(), cpu[subject].mean()


TABLES = {table.__name__: table for table in (peaks, shares, arithmetic, contests, headline)}


def markdown(rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([head, "|---|", "--:|" * (head.count("|") - 2), "\n", *body])


def with_figures(text: str) -> str:
    return MARKED_TABLE.sub(lambda found: found[1] + markdown(TABLES[found[2]]()), text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_figures(page.read_text("utf-8")), "utf-8")
