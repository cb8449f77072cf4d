"""The published runs bear out what the page and the README say of them."""

import re

import pytest
from helpers import ROOT, csv_rows

from suite.report.contents import Contents
from suite.report.overview import statuses
from suite.report.page import write_report
from suite.runs.folder import read_run

pytestmark = pytest.mark.slow

PUBLISHED = ROOT / "reports/published"
SECONDS = {"µs": 1e-6, "ms": 1e-3}


def test_the_minilm_page_names_the_winners_that_benchmark_csv_gives_by_one_clock(tmp_path):
    run = read_run(PUBLISHED / "pocl-3.0-minilm")
    page = write_report([run], tmp_path).read_text(encoding="utf-8")
    wall_s = {
        (r["case"], r["impl"]): float(r["wall_s"]) for r in csv_rows(tmp_path / "benchmark.csv")
    }
    nodes = [node for node in run.setup.nodes if node.timed_case]
    for node in nodes:
        wanted = {impl: wall_s[node.timed_case, impl] for impl in ("tuned", "onnxruntime")}
        (row,) = re.findall(f'(?s)data-text="{re.escape(node.name)}">(.*?)</tr>', page)
        shown = [float(n) * SECONDS[unit] for n, unit in re.findall(r"([\d.]+) (µs|ms)", row)]
        assert shown == [pytest.approx(float(f"{seconds:.3g}")) for seconds in wanted.values()]
        first, second = sorted(wanted, key=wanted.get)
        assert re.findall("<td>(.*?)</td>", row)[-1] in (first, f"tie: {first}; {second}")
    total = sum(wall_s[node.timed_case, "tuned"] for node in nodes)
    assert (len(nodes), f"{total * 1e3:.1f}") == (63, "16.8")
    assert "16.8 ms<small>wall clock" in page


def test_one_drivers_runs_tie_and_other_hardware_stands_apart():
    folders = "pocl-3.0", "pocl-3.0-peers", "pocl-7.1", "rusticl-22.3"
    found = statuses(Contents([read_run(PUBLISHED / name) for name in folders]))
    assert [(run.heading, run.speed.text) for run in found] == [
        *[("Drivers on AMD EPYC", "tied for fastest")] * 3,
        ("Other CPUs", "no rival on this hardware"),
    ]
