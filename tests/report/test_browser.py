"""The page as a reader uses it, in headless Chromium: on made runs and on the published ones."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, stored_run
from made_runs import (
    LAYERS,
    SMALL,
    copied,
    failed,
    judged,
    made_run,
    product,
    steady,
    ten_runs,
    timed,
    traced_run,
)

from suite.report.contents import Contents
from suite.report.page import page_of
from suite.runs.folder import Node, read_runs

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}
A4 = {"width": 718, "height": 1047}  # within its margins
TIMES = "\N{MULTIPLICATION SIGN}"
VIEWS = [
    "summary",
    "failures",
    "drivers",
    "speed",
    "throughput",
    "products",
    "peers",
    "model",
    "cases",
    "runs",
]
DRIVERS = [Path("/etc/OpenCL/vendors", name) for name in ("pocl.icd", "rusticl.icd")]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


def written(folder, runs):
    (file := folder / "report.html").write_text(page_of(Contents(runs), []), encoding="utf-8")
    return file.as_uri()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return written(tmp_path_factory.mktemp("page"), ten_runs())


@pytest.fixture
def visit(browser):
    """Opens an address in a new tab. The page must log no error and fetch nothing."""
    context, events = browser.new_context(viewport=LAPTOP), []

    def open_tab(url, viewport=LAPTOP):
        page = context.new_page()
        page.set_viewport_size(viewport)
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda sent: sent.is_navigation_request() or events.append(sent.url))
        page.goto(url)
        return page

    yield open_tab
    context.close()
    assert events == []


def shown_failures(page):
    return page.locator(".failure:visible h4")


def pasted(page):
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("Control+V")
    return page.locator("textarea").input_value()


def test_the_first_screen_names_who_is_right_who_fails_and_why_and_who_is_fastest(visit, address):
    page = visit(address)
    drivers = page.locator("#driver-answer p")
    expect(drivers).to_have_text([
        "✓ Right NVIDIA H200, Adreno 740, Mali-G78, PoCL 7.1, PoCL 3.0, PoCL 3.1 (Intel Xeon)",
        "✗ Failing Intel CPU 2026.2, Rusticl 22.3, Oclgrind 21.10",
        "? Unfinished PoCL 3.1 (cortex-a72)",
    ])  # fmt: skip
    expect(page.locator("#impl-answer p").first).to_contain_text(
        "stock (on Mali-G78, Oclgrind 21.10), torch, onnxruntime"
    )
    fastest = page.locator("#speed-answer p")
    expect(fastest).to_contain_text(
        [
            "GPU: NVIDIA H200.",
            "CPU: Intel Xeon.",
            "Xeon: PoCL 7.1. PoCL 3.0 takes 1.33",
        ]
    )
    reasons = page.locator(".overview .why")
    expect(reasons).to_contain_text(
        ["crashed", "ties away", "turns NaN", "stops after", "convert_char"]
    )
    for element in (*drivers.all(), *fastest.all(), *reasons.all()):
        expect(element).to_be_in_viewport(ratio=1)


def test_a_drivers_own_verdict_stands_apart_from_its_implementations(visit, address):
    page = visit(address)
    for name, driver, impls in [
        ("PoCL 3.0", "pass", ["fail", "fail", "pass", "pass"]),
        ("Rusticl 22.3", "fail", ["pass", "pass"]),
        ("PoCL 3.1 (cortex-a72)", "unfinished", ["unfinished", "unfinished"]),
    ]:
        badges = page.locator(".overview tr", has_text=name).locator(".badge")
        expect(badges).to_have_class([f"badge {state}" for state in (driver, *impls)])
        expect(page.locator("#verdict-table .group", has_text=name).locator("td")).to_have_class(
            driver
        )


def test_every_failing_verdict_leads_to_its_own_failures(visit, address):
    page, found = visit(address), []
    cells = page.locator("#verdict-table td:is(.fail, .crash, .timeout) a")
    for cell in cells.all():
        cell.click()
        expect(shown_failures(page)).to_have_count(1)
        found.append(" ".join(shown_failures(page).inner_text().split()))
        page.go_back()
    assert found == [
        "✗ crash stock on Mali-G78: crashed",
        "✗ timeout stock on Mali-G78: took over 300 s",
        "✗ fail torch on PoCL 3.0: ties away from zero",
        *["✗ fail onnxruntime on PoCL 3.0: ties away from zero"] * 2,
        "✗ fail Intel CPU 2026.2: convert_uint_sat turns NaN into 4294967295",
        "✗ fail Rusticl 22.3: a loop of 300,000 iterations stops after 65,535",
        "✗ fail Oclgrind 21.10: convert_char_sat_rte differs",
        "✗ fail stock on Oclgrind 21.10: ties away from zero",
    ]
    page.click("#verdict-table td.unfinished:not([colspan]) a")
    expect(page.locator("#all-cases tbody tr").first).to_contain_text("rescale-int32-9unfinished")
    page.click("nav >> text=Drivers")
    page.click("#drivers h3 >> text=Rusticl")
    expect(shown_failures(page)).to_contain_text(["Rusticl 22.3: a loop"])


def test_implementations_that_fail_for_one_cause_each_have_an_example(visit, address):
    cards = visit(f"{address}#failures").locator(".failure", has_text="ties away from zero")
    impls = ["torch", "onnxruntime", "onnxruntime", "stock"]
    expect(cards.locator("pre")).to_contain_text([f"{impl} got 3" for impl in impls])
    expect(cards.locator("code")).to_contain_text([f"--impl {impl}" for impl in impls])


def test_a_filtered_view_can_be_shared_reloaded_left_and_cleared(visit, address):
    page = visit(f"{address}#cases")
    count = page.locator("#count")
    expect(count).to_have_text("1 to 50 of 1,983")
    page.locator("#cases [name=words]").press_sequentially("RUSTICL")
    expect(count).to_have_text("1 to 50 of 213")
    page.select_option("#cases [name=stage]", "benchmark")
    page.click("th[data-column=seconds] button")
    page.click("#next")
    expect(count).to_have_text("51 to 100 of 147")
    rows = page.locator("#all-cases tbody").text_content()
    seconds = [
        float(text.replace(",", ""))
        for text in page.locator("#all-cases td:nth-child(6)").all_inner_texts()
    ]
    assert seconds == sorted(seconds)
    page.reload()
    for tab in (page, visit(page.url)):
        expect(tab.locator("#all-cases tbody")).to_have_text(rows)
        expect(tab.locator("#cases [name=words]")).to_have_value("RUSTICL")
    for text in ("1 to 50 of 147", "1 to 50 of 147", "1 to 50 of 213", "1 to 50 of 1,983"):
        page.go_back()
        expect(count).to_have_text(text)
    page.fill("#cases [name=words]", "no such words")
    expect(count).to_have_text("No case matches")
    page.click("#cases >> text=Clear filters")
    expect(count).to_have_text("1 to 50 of 1,983")


@pytest.mark.parametrize("anchor", ["runs", "cases", "verdicts", "shares"])
def test_an_address_opens_at_its_section(visit, address, anchor):
    page = visit(f"{address}#{anchor}")
    if anchor == "cases":
        expect(page.locator("#all-cases tbody tr")).to_have_count(50)
    assert -1 < page.locator(f"#{anchor}").bounding_box()["y"] < 100


def test_throughput_lines_that_differ_by_a_third_are_apart(visit, address):
    page = visit(f"{address}#throughput")
    ends = page.evaluate("""() => [...document.querySelectorAll("#throughput figure")].map(figure =>
        Object.fromEntries([...figure.querySelectorAll(".series")].map(line => [line.textContent,
            line.points[line.points.length - 1].matrixTransform(line.getScreenCTM()).y])))""")
    assert len({name for plot in ends for name in plot}) == 9
    for runs in (("PoCL 7.1", "PoCL 3.0"), ("Adreno 740", "Mali-G78")):
        faster, slower = (f"{run}: tuned" for run in runs)
        gaps = [plot[slower] - plot[faster] for plot in ends if faster in plot]
        assert (len(gaps), min(gaps) > 14) == (len(LAYERS), True)


def test_on_a_phone_labels_stay_while_tables_and_plots_scroll(visit, address):
    page = visit(address, PHONE)
    for view in VIEWS:
        page.click(f"nav [href='#{view}']")
        expect(page.locator(f"#{view}")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], view
    for view in ("summary", "speed"):
        page.click(f"nav [href='#{view}']")
        for table in page.locator(f"#{view} .scroll:visible").all():
            table.evaluate("table => { table.scrollIntoView(); table.scrollTo(9999, 9999); }")
            expect(table.locator("tbody tr > th").last).to_be_in_viewport(ratio=0.9)
            expect(table.locator("thead th").last).to_be_in_viewport(ratio=0.9)
    page.click("nav [href='#throughput']")
    group = page.locator("#throughput .plot-group").first
    group.locator("figure").nth(9).scroll_into_view_if_needed()
    expect(group.locator("figure").nth(9)).to_be_in_viewport(ratio=0.99)
    expect(group.locator(".legend")).to_be_in_viewport(ratio=0.99)


def test_on_a4_paper_nothing_is_cut_off(visit, address):
    page = visit(address, A4)
    page.emulate_media(media="print")
    expect(page.locator("#verdict-table .layer:visible")).to_have_text(LAYERS)
    expect(page.locator(".replay code:visible")).to_have_count(9)
    cut = page.evaluate("""() => [...document.querySelectorAll("table, td, th, figure, pre, code")]
        .filter(box => box.getBoundingClientRect().right > innerWidth + 1 || box.scrollWidth > box.clientWidth + 1)
        .map(box => box.textContent.slice(0, 40))""")
    assert cut == []


def test_a_replay_command_is_reached_and_copied_by_keyboard(visit, address):
    page = visit(address)

    def tab_to(text):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == text:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {text}")

    tab_to("Rusticl 22.3")
    expect(shown_failures(page)).to_have_count(1)
    tab_to("Copy")
    expect(page.locator(":focus")).to_have_text("Copied")
    assert pasted(page) == "clquant run --only validation --case builtins-loops-long --impl driver"


def test_markup_in_names_stays_text_and_links_still_lead_to_it(visit, tmp_path):
    name = "</script><img src=x onerror=alert(1)>&#?"
    page = visit(
        written(tmp_path, [made_run(None, [failed(f"a-{name}", name, name)], setup={"name": name})])
    )
    page.click("#verdict-table td.fail a")
    expect(shown_failures(page)).to_contain_text([f"{name} on {name}: {name}"])
    page.click(".failure .note a")
    expect(page.locator("#all-cases tbody th")).to_have_text([f"a-{name}"])


@pytest.mark.skipif(not all(map(Path.exists, DRIVERS)), reason="needs PoCL and Rusticl installed")
def test_a_copied_replay_command_finds_its_driver_among_several(visit, tmp_path):
    def shell(line, out):
        variables = {
            name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ
        }
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        done = subprocess.run(
            f"{line} --out {out}",
            shell=True,
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 1, done.stdout + done.stderr
        return stored_run(tmp_path / out)

    first = shell(
        "RUSTICL_ENABLE=llvmpipe LP_CL=1 clquant run --device rusticl --case builtins-loops-long",
        "first",
    )
    page = visit((first.folder / "report.html").as_uri())
    page.click("#driver-answer >> text=Rusticl")
    page.click("#failures >> text=Copy")
    expect(page.locator("#failures button")).to_have_text("Copied")
    again = shell(pasted(page), "again")
    assert (again.setup.device.platform, again.records) == ("rusticl", first.records)


def test_each_kernel_leads_to_the_cases_that_launched_it(visit, tmp_path):
    page = visit(f"{written(tmp_path, [traced_run()])}#kernels", PHONE)
    rows = page.locator("#kernels tbody tr")
    expect(rows.locator("th")).to_have_text(["one_row", "many_rows", "repack", "right"])
    expect(rows.locator(".badge")).to_have_class(["badge fail"] * 2 + ["badge pass"] * 2)
    expect(page.locator("#kernels .names li")).to_have_text(["<b>idle"])
    rows.last.locator("a").click()
    expect(page.locator("#all-cases tbody th")).to_have_text(["matmul_gguf-0"])
    page.go_back()
    rows.first.locator(".badge").click()
    expect(page.locator("#all-cases tbody th")).to_have_text(["matmul_gguf-1", "matmul_gguf-2"])
    page.go_back()
    page.click("#kernels th >> text=Cases")
    expect(rows.locator("th")).to_have_text(["repack", "one_row", "many_rows", "right"])
    page.fill("#kernels [name=words]", "IDLE")
    expect(page.locator("#kernels [data-words]:visible")).to_have_text(["<b>idle"])


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Real runs, with made ones for the endings that those lack."""
    peak = judged("arithmetic-int8", "driver", "unsupported", stage="benchmark", detail="too wide")
    small = product("matmul_gguf-q4_0", "tuned", 1.0, 1e9, size=SMALL)
    unstarted = {"name": "Stopped", "stages": ("validation", "benchmark"), "offers": {"idle": ()}}
    unstarted["implementations"] = {"tuned": "", "idle": ""}
    runs = [
        *read_runs(ROOT / "reports/published"),
        traced_run(),
        made_run(None, [copied(1.0), peak, small], setup={"name": "No peak"}, name="Board"),
        made_run(None, [judged("quantize-1")], setup=unstarted),
    ]
    return written(tmp_path_factory.mktemp("published"), runs)


@pytest.fixture(params=["published", "ten runs", "one run"])
def any_address(request, tmp_path):
    if request.param == "one run":
        return written(tmp_path, [made_run(None, [timed("quantize-1", "own", 1.0, size=SMALL)])])
    return request.getfixturevalue("published" if request.param == "published" else "address")


def test_every_link_leads_to_something(visit, any_address):
    page = visit(any_address)
    dead, count = page.evaluate("""async () => {
        const links = new Set([...document.links].map(link => link.hash)), dead = [];
        const isShown = selector => [...document.querySelectorAll(selector)].some(one => one.checkVisibility());
        for (const link of links) {
            history.replaceState(null, "", link);
            await show();
            const [view, filters] = link.split("?");
            const rows = { "#cases": "#all-cases tbody tr", "#failures": ".failure" }[view];
            if (!isShown(filters ? rows : view)) dead.push(link);
        }
        return [dead, links.size];
    }""")
    assert (dead, count > 5) == ([], True)


def test_no_cell_is_empty(visit, any_address):
    cells = visit(any_address).locator("td")
    empty = """cells => cells.filter(cell => !cell.textContent.trim())
        .map(cell => `${cell.closest("section").id}: ${cell.parentElement.cells[0].textContent}`)"""
    assert (cells.evaluate_all(empty), cells.count() > 5) == ([], True)


def test_every_point_lies_within_its_axes(visit, published):
    series = visit(published).locator("figure .series")
    outside = """lines => lines.filter(line => {
        const axes = line.ownerSVGElement.querySelector("polyline[stroke='#4b535e']:not([stroke-dasharray])");
        const [top, origin, right] = axes.points;
        return [...line.points].some(({ x, y }) => !(origin.x < x && x < right.x && top.y < y && y < origin.y));
    }).map(line => line.closest("figure").firstChild.textContent)"""
    assert (series.evaluate_all(outside), series.count() > 50) == ([], True)


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_back_and_reload_return_to_where_the_reader_was(visit, published, viewport):
    page = visit(f"{published}#verdicts", viewport)
    for state in ("fail", "exact"):  # these lead to the failures, and to the cases
        for link in page.locator(f"#verdict-table td.{state} a").all()[:5]:
            link.scroll_into_view_if_needed()
            top = page.evaluate("scrollY")
            link.click()
            expect(page.locator("#summary")).to_be_hidden()
            page.go_back()
            expect(link).to_be_in_viewport()
            assert page.evaluate("scrollY") == top > 0
    page.reload()
    assert page.evaluate("scrollY") == top


def test_a_run_without_a_roofline_says_why_and_large_cases_are_only_those(visit, published):
    page = visit(f"{published}#products")
    expect(page.locator("#products p", has_text="No peak has no roofline")).to_contain_text(
        "its arithmetic peak was not measured: too wide"
    )
    page.click("nav >> text=Speed")
    page.click("text=Every large case")
    expect(page.locator("#cases [name=size]")).to_have_value("large")
    page.select_option("#cases [name=run]", "No peak")
    expect(page.locator("#count")).to_have_text("No case matches")
    page.select_option("#cases [name=size]", "fits a cache")
    expect(page.locator("#all-cases tbody th")).to_have_text(["matmul_gguf-q4_0"])


def test_nodes_are_sorted_and_found_and_the_address_keeps_that(visit, tmp_path):
    seconds = {"in/b": (2e-3, 8e-3), "conv10": (9e-4, 9e-4), "conv9": (7.1e-3, 3.55e-3)}
    records, nodes = [], [Node("m.onnx", "conv/softmax", "Softmax", why_left_out="no layer")]
    for name, times in seconds.items():
        nodes.append(Node("m.onnx", name, "Conv" if "conv" in name else "Add", *[f"a-{name}"] * 2))
        records += [
            timed(f"a-{name}", *pair) for pair in zip(("tuned", "mine"), times, strict=True)
        ]
    address = written(tmp_path, [made_run(None, steady(*records), setup={"nodes": tuple(nodes)})])
    page = visit(f"{address}#model")

    def expect_order(tab, *names):
        expect(tab.locator(".nodes tbody tr:visible th")).to_have_text(names)

    expect(page.locator(".nodes tbody tr").first.locator("td")).to_have_text(
        ["Add", "✓ exact 2.00 ms 20%", "✓ exact 8.00 ms 64%", f"4.00{TIMES}", "tuned"]
    )
    page.click("[data-column=time1] button")
    expect_order(page, "conv9", "in/b", "conv10")
    page.click("[data-column=ratio1] button")
    expect_order(page, "in/b", "conv10", "conv9")
    page.click("[data-column=node] button")
    expect_order(page, "conv9", "conv10", "in/b")
    page.click("[data-column=node] button")
    page.locator("#model [name=words]").press_sequentially("CONV")
    for tab in (page, visit(page.url)):
        expect_order(tab, "conv10", "conv9")
        expect(tab.locator("#model li:visible")).to_have_text(["conv/softmax"])
        expect(tab.locator("#model output")).to_have_text("3 of 4 match")
    page.go_back()
    expect_order(page, "in/b", "conv10", "conv9")
    page.click("#model >> text=Reset")
    expect(page.locator("#model [aria-sort]")).to_have_count(0)


def test_on_a_phone_names_break_only_between_their_words(visit, published):
    page = visit(published, PHONE)
    broken_words = """view => {
        const texts = document.createTreeWalker(view, NodeFilter.SHOW_TEXT), broken = [];
        for (let text; text = texts.nextNode();) {
            if (text.parentElement.closest("pre, code, svg")) continue;
            for (const word of text.data.matchAll(/[a-z]{2,24}/gi)) {
                const range = new Range();
                range.setStart(text, word.index);
                range.setEnd(text, word.index + word[0].length);
                if (range.getClientRects().length > 1) broken.push(word[0]);
            }
        }
        return broken;
    }"""
    for view in (*VIEWS, "kernels"):
        page.click(f"nav [href='#{view}']")
        expect(page.locator(f"#{view} :is(h2, tbody th)").last).to_be_visible()
        assert page.locator(f"#{view}").evaluate(broken_words) == [], view
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], view
