"""The report's files: whatever the runs hold and are called, and the page in a browser."""

import csv
import html
import re
import shutil
import subprocess
import sys

import pytest
from helpers import csv_rows
from made_runs import copied, judged, made_run, terminal_text, timed

from suite.errors import InputError
from suite.report.page import write_report
from suite.runs.record import Key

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
        timed(f"{CASE}-{name}", "tuned", 1.0, group=name),
        *(
            timed(
                f"{CASE}-{name}", each, 2.0, group=name, timing={"form": name, "clock_note": name}
            )
            for each in NAMES
        ),
    ]
    device = {"name": name, "platform": name, "driver_version": name}
    return made_run(folder, records, environment={name: name}, **device)


def words_of(page):
    shown = re.sub(r"(?s)<(style|script)>.*?</\1>", "", page.read_text(encoding="utf-8"))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", shown)).split())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [NAMES[3:4], NAMES], ids=["one", "several"])
def test_names_stay_text_in_every_file(tmp_path, names):
    page = write_report([hostile_run(tmp_path, name) for name in names], tmp_path)
    source = page.read_bytes().decode()
    assert (source.count("</script>"), source.count("<img"), UNPRINTABLE.search(source)) == (
        1,
        1,
        None,
    )
    assert MARKUP in words_of(page)
    assert {"throughput.png", "share_of_peak.png", "peers.png"} < {
        p.name for p in tmp_path.iterdir()
    }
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


def test_the_terminal_stays_short_and_tells_the_clocks_apart():
    records = [copied(0.495)]
    for size in range(1, 100):
        case = f"alpha-float32-{size}-random"
        records.append(timed(case, "tuned", size / 99, size=size * 10**7, wall=2.0))
        records.append(timed(case, "host", 6.0, size=size * 10**7, clock="wall"))
    lines = [" ".join(line.split()) for line in terminal_text(made_run(None, records)).splitlines()]
    assert "alpha 1.00 s (0.49) 6.00 s w (0.08)" in lines
    assert "alpha 3.00\N{MULTIPLICATION SIGN}" in lines
    assert len(lines) < 20


@pytest.mark.parametrize(
    ("records", "missing", "said"),
    [
        ([], [], "No case was judged"),
        ([judged(CASE)], [], "No layer was timed"),
        ([timed(CASE, "tuned", 1.0)], [], "Only the benchmark's cases were judged"),
        ([judged(CASE, verdict="crash", stage="benchmark")], [], "no diagnosis : 1 case"),
        ([judged(CASE)], [Key("validation", CASE, "stock")], "lacks 1 of 2 planned results"),
        ([judged("builtins-fma", "driver", "fail")], [], "Platform 1.0: driver."),
    ],
)
def test_the_page_says_what_a_run_lacks(tmp_path, records, missing, said):
    assert said in words_of(write_report([made_run(tmp_path, records, missing=missing)], tmp_path))


@pytest.mark.parametrize(("case", "hidden"), [(CASE, False), ("alpha-float32-9-random", True)])
def test_a_lost_round_hides_no_verdict_but_a_lost_case_does(tmp_path, case, hidden):
    run = made_run(
        tmp_path, [timed(CASE, "tuned", 1.0)], missing=[Key("benchmark", case, "tuned", 1)]
    )
    page = write_report([run], tmp_path)
    assert "lacks 1 of 2 planned results" in words_of(page)
    assert ("? unfinished" in words_of(page)) == hidden


def test_two_runs_of_one_device_stay_apart(tmp_path):
    runs = [
        made_run(tmp_path / "old", [judged(CASE), timed(CASE, "tuned", 3.0)]),
        made_run(tmp_path / "new", [judged(CASE, verdict="permitted"), timed(CASE, "tuned", 1.5)]),
    ]
    words = words_of(write_report(runs, tmp_path))
    assert "Fastest with right results: [2] Chip, Platform 1.0: tuned. The next takes 2.00" in words
    assert "do not predict a whole model's latency" in words
    for name, cells in (("verdicts", ("exact", "permitted")), ("times", ("3", "1.5"))):
        (row,) = csv_rows(tmp_path / f"{name}.csv")
        assert (row["1 tuned"], row["2 tuned"]) == cells
    assert [row["rank"] for row in csv_rows(tmp_path / "ranks.csv")] == ["2", "1"]


def test_a_place_that_cannot_take_the_report_is_refused(tmp_path):
    runs = [made_run(tmp_path / "elsewhere", [judged(CASE)])]
    (tmp_path / "run.json").touch()
    with pytest.raises(InputError, match="holds a run"):
        write_report(runs, tmp_path)
    with pytest.raises(InputError, match="cannot write"):
        write_report(runs, tmp_path / "run.json")


def test_the_report_loads_no_opencl():
    program = "import sys, suite.report.page; sys.exit('pyopencl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_filtering_and_sorting_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    many = [timed(f"alpha-float32-{size}-random", "tuned", size / 1e3) for size in range(1, 61)]
    runs = [made_run(tmp_path, many), hostile_run(tmp_path, MARKUP)]
    address = write_report(runs, tmp_path).as_uri()
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for kind in ("console", "pageerror", "dialog", "request"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(address)

        def expect(column, texts):
            cells = page.locator(f"#all-cases tbody td:nth-child({column})")
            playwright.expect(cells).to_have_text(texts)

        page.select_option("[name=verdict]", "fail")
        expect(2, [f"{CASE}-{MARKUP}"])
        page.select_option("[name=verdict]", "")
        page.select_option("[name=run]", "1")
        page.click("th[data-column=seconds]")
        page.click("#next")
        expect(6, [f"{size}.0" for size in range(26, 51)])
        page.click("th[data-column=seconds]")
        page.fill("[name=words]", "ALPHA 0-random")
        expect(6, [f"{size}.0" for size in range(60, 0, -10)])
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert events == [address]


@pytest.mark.parametrize(
    ("rounds", "is_doubted"),
    [
        ([0.5, 0.25, 0.6], True),
        ([0.25, 0.75], True),
        ([0.5, 0.45, 5.0], False),  # a slow round does not lower the median
        ([(0.5, 0.25, 0.6)], False),  # these are one round's samples
    ],
)
def test_a_peak_below_the_best_round_is_doubted(tmp_path, rounds, is_doubted):
    records = [copied(seconds, round=at) for at, seconds in enumerate(rounds)]
    records.append(timed("alpha-float32-1-random", "tuned", 1.0))
    run = made_run(None, records)
    write_report([run, made_run(None, records[-1:])], tmp_path)
    page, doubt = (tmp_path / "report.html").read_text(), "One round copied at 4.0 GB/s"
    assert (doubt in terminal_text(run), page.count(doubt)) == (is_doubted, is_doubted)
    assert ("One round copied" in page) == is_doubted
