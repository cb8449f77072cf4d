"""The report's files: whatever the runs hold and are called."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import FROZEN, clquant, csv_rows
from made_runs import (
    POCL,
    arithmetic_peak,
    copied,
    judged,
    made_run,
    page_words,
    product,
    saved,
    steady,
    ten_runs,
    terminal_text,
    timed,
)
from PIL import Image

from suite.errors import InputError
from suite.report.contents import Contents
from suite.report.names import by_name
from suite.report.overview import statuses
from suite.report.overview_picture import driver_runs, implementation_rows
from suite.report.page import page_of, write_report
from suite.runs.folder import Node

CASE = "alpha-float32-1000-random"
MARKUP = "</script><img src=x onerror=alert(1)>"
NAMES = [MARKUP, "=cmd|'/c calc'!A0", r"$\x$ [/red]", "\x1b[2J\r\n\x00\u202e名", "_" + "x" * 5000]
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\u202e]")


def hostile_run(folder, name):
    text = {"causes": (name,), "detail": name, "replay": name}
    records = [
        judged(f"builtins-{name}", "driver", "permitted", detail=name),
        judged(f"{CASE}-{name}", name, "fail", **text),
        copied(0.5),
        arithmetic_peak(name, 5),
        product(f"{CASE}-{name}", "tuned", 1.0, 1e9, name, group=name),
        *(
            timed(
                f"{CASE}-{name}", impl, 2.0, group=name, timing={"form": name, "clock_note": name}
            )
            for impl in NAMES
        ),
    ]
    device = {"name": name, "platform": name, "driver_version": name}
    nodes = (
        Node(name, name, name, f"{CASE}-{name}", f"{CASE}-{name}"),
        Node(name, name, name, why_left_out=name),
    )
    return made_run(folder, records, environment={name: name}, setup={"nodes": nodes}, **device)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [NAMES[3:4], NAMES[::2]], ids=["one", "several"])
def test_names_stay_text_in_every_file(tmp_path, names):
    page = write_report([hostile_run(tmp_path, name) for name in names], tmp_path)
    source = page.read_bytes().decode()
    assert (source.count("</script>"), "<img" in source, UNPRINTABLE.search(source)) == (
        1,
        False,
        None,
    )
    assert "&lt;img src=x onerror=alert(1)&gt;" in source
    pictures = {"throughput.png", "share_of_peak.png", "peers.png", "roofline.png"}
    assert pictures < {path.name for path in tmp_path.iterdir()}
    cells = [
        cell
        for path in tmp_path.glob("*.csv")
        for row in csv.reader(path.read_bytes().decode().splitlines())
        for cell in row
    ]
    assert f"'{NAMES[1]}" in cells
    assert not [cell for cell in cells if cell.startswith("=") or UNPRINTABLE.search(cell)]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_names_stay_text_in_the_terminal(name):
    shown = terminal_text(hostile_run(None, name))
    assert (NAMES[2] in shown, UNPRINTABLE.search(shown)) == (True, None)
    assert len(shown.splitlines()) < 60


def test_runs_get_the_names_that_people_know():
    assert list(by_name(ten_runs(cases=0))) == [
        *("NVIDIA H200", "Mali-G78", "Adreno 740", "PoCL 3.0", "PoCL 7.1", "PoCL 3.1 (Intel Xeon)"),
        *("PoCL 3.1 (cortex-a72)", "Intel CPU 2026.2", "Rusticl 22.3", "Oclgrind 21.10"),
    ]


@pytest.mark.parametrize(
    ("other", "names"),
    [
        ({"setup": {"name": "my build"}}, ["PoCL 7.1", "my build"]),
        ({"driver_version": "7.1-pre"}, ["PoCL 7.1 (driver 7.1)", "PoCL 7.1 (driver 7.1-pre)"]),
        ({"records": [judged(CASE, "torch")]}, ["PoCL 7.1", "PoCL 7.1 (with torch)"]),
        ({"setup": {"digests": {"tuning": "1"}}}, ["PoCL 7.1", "PoCL 7.1 (own tuning)"]),
        ({"folder": Path("after")}, ["PoCL 7.1 (before)", "PoCL 7.1 (after)"]),
        ({}, ["PoCL 7.1 (first run)", "PoCL 7.1 (second run)"]),
    ],
)
def test_equal_names_are_told_apart_in_words(other, names):
    first = {"folder": Path("before"), "records": [], "platform": POCL, "driver_version": "7.1"}
    assert list(by_name([made_run(**first), made_run(**first | other)])) == names


def test_the_command_line_names_runs_and_the_joint_files_keep_their_numbers(tmp_path):
    old = saved(
        made_run(None, [judged(CASE), *steady(timed(CASE, "tuned", 3.0))]), tmp_path / "old"
    )
    new = made_run(
        None,
        [judged(CASE, verdict="permitted"), *steady(timed(CASE, "tuned", 1.5))],
        setup={"name": "Stored"},
    )
    out = tmp_path / "out"
    assert (
        clquant("report", f"Last week={old}", saved(new, tmp_path / "a=b"), "--out", out).exit_code
        == 0
    )
    assert [(row["run"], row["name"]) for row in csv_rows(out / "runs.csv")] == [
        ("1", "Last week"),
        ("2", "Stored"),
    ]
    for name, cells in (("verdicts", ("exact", "permitted")), ("times", ("3", "1.5"))):
        (row,) = csv_rows(out / f"{name}.csv")
        assert (row["1 tuned"], row["2 tuned"]) == cells
    ranks = [(row["among"], row["rank"]) for row in csv_rows(out / "ranks.csv")]
    assert ranks == [
        (among, rank) for among in ("devices", "cpu", "drivers on Chip") for rank in "21"
    ]
    with Image.open(out / "overview.png") as picture:
        assert picture.width == 800
    for word, message in (
        (f"={FROZEN}", "or NAME=RUN"),
        ("name=absent", "absent is no run folder"),
    ):
        done = clquant("report", word, "--out", out)
        assert (done.exit_code, message in done.stderr) == (2, True)


def test_the_answer_names_a_run_that_could_not_be_ranked_and_a_changed_tuning():
    runs = [
        made_run(None, [timed(CASE, "tuned", seconds)], setup={"name": str(seconds)})
        for seconds in (1.0, 2.0)
    ]
    setup = {"name": "odd", "digests": {"tuning": "1"}}
    words = page_words(*runs, made_run(None, [timed("alpha-9", "tuned", 0.1, size=9)], setup=setup))
    assert "for lack of shared cases: odd" in words
    assert "Not the same code in every run: tuned" in words


@pytest.mark.slow
def test_the_page_stays_small_when_a_whole_run_fails():
    causes = [(f"cause {at % 200}",) for at in range(6000)]
    about = {"verdict": "fail", "detail": "differs\n" + "an element " * 50}
    records = [
        judged(f"layer{at % 16}-{at}", causes=own, replay=f"clquant run --case {at}", **about)
        for at, own in enumerate(causes)
    ]
    page = page_of(Contents([made_run(None, records)]), [])
    assert "This layer has 20 rarer causes" in page
    assert len(page.encode()) < 300_000


def test_a_place_that_cannot_take_the_report_is_refused(tmp_path):
    runs = [made_run(tmp_path / "elsewhere", [judged(CASE)])]
    (tmp_path / "run.json").touch()
    with pytest.raises(InputError, match="holds a run"):
        write_report(runs, tmp_path)
    with pytest.raises(InputError, match="cannot write"):
        write_report(runs, tmp_path / "run.json")


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (
            "suite.report.page, suite.report.pictures, suite.report.terminal",
            {"pyopencl", "matplotlib", "scipy"},
        ),
        ("suite.cli, suite.plugin.worker", {"pandas", "matplotlib", "scipy"}),
    ],
)
@pytest.mark.slow
def test_nothing_loads_a_library_that_it_does_not_need(modules, unwanted):
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not unwanted & set(loaded)


def test_the_picture_has_each_driver_once_and_each_implementation_by_its_worst_run():
    def run(name, version, *records):
        return made_run(None, records, setup={"name": name}, driver_version=version)

    probe, right = judged("builtins-fma", "driver"), judged(CASE, "own")
    runs = [
        run("probed", "1.0", probe, right, timed(CASE, "own", 1.0)),
        run("a model", "1.0", judged(CASE, "own", "fail"), timed(CASE, "tuned", 1.0)),
        run("newer", "2.0", timed(CASE, "own", 1.0)),
        run("neither probed nor timed", "3.0", right),
    ]
    found = statuses(Contents(runs))
    assert {run.name for run in driver_runs(found)} == {"probed", "newer"}
    assert [
        (row.name, row.status.state, row.where, row.elsewhere) for row in implementation_rows(found)
    ] == [
        ("tuned", "pass", "a model", ""),
        ("own", "fail", "a model", "passes in 3 more"),
    ]


def test_a_loss_on_a_product_that_fits_the_cache_is_shown_beside_the_means():
    records = [copied(1.0), arithmetic_peak("int8", 10)]
    for impl, seconds, product_seconds in (("tuned", 1.0, 1.0), ("peer", 2.0, 0.25)):
        records.append(timed(CASE, impl, seconds))
        records.append(product("beta-1", impl, product_seconds, 1e9, size=1000))
    words = page_words(made_run(None, records))
    assert re.search(r"fastest peer: 2\.00.*Products that arithmetic bounds.* beta 0\.25", words)
