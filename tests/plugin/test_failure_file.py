"""The file of expected failures: as users save it, as a run writes it, and as a job's gate."""

import re
from xml.etree import ElementTree

import pytest
from helpers import FROZEN, ROOT, TIES, command, python_file, stored_run, validation
from made_runs import failed, judged, made_run

from suite.errors import InputError
from suite.plugin.baselines import baseline_of
from suite.plugin.failure_file import by_trial, failure_of, read_lines, update
from suite.plugin.options import Options
from suite.plugin.settings import settings_of
from suite.runs.changes import Change
from suite.runs.folder import read_runs
from suite.runs.record import STAGES, VALIDATION

A, B, C, D = (f"quantize-float32-int8-{count}-s0.25-random" for count in (3, 4, 5, 6))
CLEAN = f"{A} my_kernel fail\n{B} ggml:opencl crash\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "failures.txt"


def listed(file):
    return [line.failure for line in read_lines(file) if line.failure]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t\n\n  ").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace(" ", "\t").encode(),
        CLEAN.replace(" ", " \N{NO-BREAK SPACE} ").encode(),
        CLEAN.replace("my_kernel", "my kernel").encode(),
        CLEAN.replace("my_kernel", '"my kernel"').encode(),
        CLEAN.replace("fail", "Fail").encode(),
        CLEAN.replace("s0.25", "s0.250-z0").encode(),
        f"# {C} own fail\n{CLEAN}".replace("crash", "crash # Zoë's bug #7").encode("latin-1"),
    ],
    ids=range(12),
)
def test_a_file_reads_the_same_however_it_was_saved(file, saved):
    file.write_bytes(saved)
    assert listed(file) == [(A, "my_kernel", "fail"), (B, "ggml:opencl", "crash")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{C},own,fail", "a line is CASE LABEL VERDICT"),
        (f"{C} fail", "a line is CASE LABEL VERDICT"),
        (f"{C} own fial", "the last word is 'fial'"),
        (f"{C} own exact", "must be one of fail, crash, timeout, permitted"),
        ("quantize-* own fail", "is a glob"),
        (f"{C.replace('quantize', 'quantise')} own fail", "names no case: 'quantise' is no layer"),
        (f"{C.replace('random', 'randon')} own fail", "names no case: .*randon"),
    ],
)
def test_a_bad_line_is_refused_with_its_number_and_cause(file, line, cause):
    file.write_text(f"# known\n\n{CLEAN}{line}\n")
    with pytest.raises(InputError, match=f"failures.txt, line 5: .*{cause}"):
        read_lines(file)


def test_utf16_is_named(file):
    file.write_text(CLEAN, encoding="utf-16")
    with pytest.raises(InputError, match="UTF-16"):
        read_lines(file)


@pytest.mark.slow
def test_every_id_of_a_stored_run_reads_back(file):
    runs = [*read_runs(FROZEN), *read_runs(ROOT / "reports/published")]
    ids = {key.case for run in runs for key in run.planned}
    records = [failed(case, "own", "a\n# cause") for case in ids]
    update(file, by_trial(records), exact=False)
    assert listed(file) == sorted(map(failure_of, records))


def test_an_update_changes_only_the_lines_that_the_run_contradicts(file):
    kept = (
        f"# Ours\n\n# bug 12\n{B}  own  fail  # Zoë\n{C} other fail\n{C} own fail\n{D} own fail\n"
    )
    file.write_text(kept, encoding="latin-1")
    records = [failed(D, "own", "died", "crash"), judged(C, "own"), failed(B, "own", "ties")]
    records.append(failed(A, "own", "tail"))
    assert update(file, by_trial(records), exact=False) == (2, 2)
    assert file.read_text(encoding="latin-1").splitlines() == [
        *("# Ours", "", f"{A} own fail  # tail", "# bug 12", f"{B}  own  fail  # Zoë"),
        *(f"{C} other fail", f"{D} own crash  # died"),
    ]
    assert update(file, by_trial(records), exact=False) == (0, 0)


def test_only_exact_writes_a_permitted_result_and_other_runs_keep_it(file):
    records = by_trial([judged(A, "own", "permitted")])
    counts = [update(file, records, exact=exact) for exact in (False, True, False)]
    assert (counts, listed(file)) == ([(0, 0), (1, 0), (0, 0)], [(A, "own", "permitted")])


def against(file, text, records, **options):
    file.write_text(text)
    run = made_run(None, records)
    settings = settings_of(Options(baseline=str(file), **options), STAGES)
    baseline = baseline_of(settings, run.setup.device)
    return [baseline.change(record) for record in records], baseline.news(run, records)


@pytest.mark.parametrize(
    ("expected", "record", "change"),
    [
        ("fail", failed(A, "own", "ties"), Change.STILL_FAILS),
        ("fail", failed(A, "other", "ties"), Change.NEW_FAILURE),
        ("fail", failed(A, "own", "died", "crash"), Change.NEW_FAILURE),
        ("fail", failed(A, "own", "cannot start"), Change.NEW_FAILURE),
        ("fail", judged(A, "own", "permitted"), Change.STILL_FAILS),
        ("permitted", judged(A, "own", "permitted"), Change.STILL_FAILS),
        ("permitted", failed(A, "own", "ties"), Change.NEW_FAILURE),
    ],
)
def test_a_line_excuses_only_its_own_failure(file, expected, record, change):
    assert against(file, f"{A} own {expected}", [record], exact=True)[0] == [change]


def test_every_line_that_does_not_hold_is_news(file):
    cases = A, B, C, D, "builtins-no_such_probe", "min_max-float32-5x7x7-random"
    text = "".join(f"{case} own fail\n" for case in cases) + f"{A} onw fail"
    records = [judged(A, "own"), judged(B, "own", "unsupported"), judged(C, "own")]
    records.append(judged(C, "own", "fail", stage="benchmark"))
    _, news = against(file, text, records, layer=["quantize", "builtins"])
    assert news.has_lost_cases
    assert news.remarks == [
        "Fixed, so remove from failures.txt:",
        f"  line 1: {A} own fail",
        "Now unsupported, but listed in failures.txt:",
        f"  line 2: {B} own fail",
        "No such case and label in this run, but in failures.txt:",
        f"  line 4: {D} own fail",
        "  line 5: builtins-no_such_probe own fail",
        f"  line 7: {A} onw fail",
        "This run's labels: own.",
        "--layer or --case left out 1 line of failures.txt.",
    ]


def broken_on(folder, *sizes):
    body = f"def quantize(x, *rest): return right.quantize(x, *rest) + (x.size in {sizes})"
    return python_file(folder, body, "my kernel.py"), f"--case={A}", f"--case={B}"


@pytest.mark.slow
def test_pytest_writes_a_file_and_then_fails_only_on_news(tmp_path, file):
    def run(name, options, *more):
        return validation(tmp_path / name, *options, "-n0", *more)

    both = "--baseline", file, "--write-baseline", file
    assert run("first", broken_on(tmp_path, 3), "--write-baseline", file).returncode == 1
    assert listed(file) == [(A, "my_kernel", "fail")]
    assert "baseline" not in stored_run(tmp_path / "first").stage(VALIDATION)[0].replay
    same = run("same", broken_on(tmp_path, 3), "--baseline", file, f"--junitxml={tmp_path}/j.xml")
    assert (same.returncode, "1 passed, 1 xfailed" in same.stdout) == (0, True)
    assert not ElementTree.parse(tmp_path / "j.xml").findall(".//failure")
    assert "PASSED: Every failure was expected" in same.stdout

    dead = run("dead", [python_file(tmp_path, "1 / 0", "my kernel.py"), f"--case={A}"], *both)
    assert (dead.returncode, "was not written" in dead.stdout) == (1, True)
    stopped = run("stopped", broken_on(tmp_path, 3, 4), "-x", "--write-baseline", file)
    assert "was not written, since the run is unfinished" in stopped.stdout

    moved = run("moved", broken_on(tmp_path, 4), *both)
    assert moved.returncode == 1
    assert f"1 new failure, not in failures.txt:\n  {B} my_kernel fail" in moved.stdout
    assert f"remove from failures.txt:\n  line 3: {A} my_kernel fail" in moved.stdout
    assert listed(file) == [(B, "my_kernel", "fail")]


@pytest.mark.slow
def test_one_file_serves_both_stages_of_a_run(tmp_path, file):
    def run(sizes, *more):
        options = *broken_on(tmp_path, *sizes), "--rounds=1", "--tier=smoke", "--device=0"
        return command("suite", "run", *options, *more, cwd=tmp_path)

    assert run((3, 4), "--write-baseline=failures.txt").stdout.count("2 failures added") == 1
    done = run((3,), "--baseline=failures.txt")
    assert (done.returncode, done.stdout.count(f"line 4: {B}")) == (0, 1), done.stdout


def test_the_manual_shows_a_file_that_reads(file):
    file.write_text(re.search(r"(?s)```text\n(.*?)```", (ROOT / "docs/ci.md").read_text())[1])
    assert listed(file) == [(TIES, "quantize", "fail")]
