"""The published runs bear out what the page and the README say of them."""

import re
import runpy

import pytest
from helpers import ROOT, csv_rows

from suite.report.contents import Contents
from suite.report.overview import statuses
from suite.report.overview_picture import driver_runs, rank_in_words
from suite.report.page import write_report
from suite.runs.folder import read_run, read_runs

pytestmark = pytest.mark.slow

PUBLISHED = ROOT / "reports/published"
SECONDS = {"µs": 1e-6, "ms": 1e-3}
FIGURES = runpy.run_path(str(ROOT / "scripts/figures.py"))
# A ratio, a rate or a time, as the tables write them.
FIGURE = re.compile(r"\d\u00d7(?!\d)|\d (GB/s|[GT]op/s)|\d\.\d+ (µs|ms)")


@pytest.mark.parametrize("page", FIGURES["PAGES"], ids=lambda page: page.stem)
def test_the_tables_are_those_that_the_published_runs_give(page):
    text = page.read_text("utf-8")
    assert FIGURES["MARKED_TABLE"].search(text)
    assert text == FIGURES["with_figures"](text), "run scripts/figures.py"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.stem
)
def test_no_measured_figure_stands_outside_those_tables(page):
    text = FIGURES["MARKED_TABLE"].sub("", page.read_text("utf-8"))
    assert [line for line in text.splitlines() if FIGURE.search(line)] == []


def test_the_minilm_page_names_the_winners_that_benchmark_csv_gives_by_one_clock(tmp_path):
    run = read_run(PUBLISHED / "pocl-3.0-minilm-int4")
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
    assert (len(nodes), f"{total * 1e3:.1f}") == (36, "33.1")
    assert "33.1 ms<small>wall clock" in page


def test_the_picture_ranks_a_driver_only_beside_its_rivals():
    found = statuses(Contents(read_runs(PUBLISHED)))
    shown = driver_runs(found)
    assert [run.driver.state for run in shown if run.driver.state == "untested"] == []
    ranks = {run.name: rank_in_words(run, shown) for run in shown}
    (gpu,) = (run for run in shown if run.name == "NVIDIA H200")
    assert (gpu.speed.text, ranks[gpu.name]) == ("tied for fastest", "")  # with its own other runs
    assert {name for name in ranks if ranks[name]} == {"PoCL 3.0", "PoCL 7.1"}


def test_one_drivers_runs_tie_and_other_hardware_stands_apart():
    folders = "pocl-3.0", "pocl-3.0-peers", "pocl-7.1", "rusticl-22.3"
    found = statuses(Contents([read_run(PUBLISHED / name) for name in folders]))
    assert [(run.heading, run.speed.text) for run in found] == [
        *[("Drivers on AMD EPYC", "tied for fastest")] * 3,
        ("Other CPUs", "no rival on this hardware"),
    ]
