"""A run folder that a release wrote opens whole, and a bad one says what is wrong."""

import csv
import gzip
import io
import re
import shutil
from collections import Counter

import pytest
from helpers import FROZEN, SECOND_RELEASE, clquant, command, csv_rows, stored_run


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(stored_run(FROZEN).folder, tmp_path / "run")


def test_the_frozen_run_opens_whole():
    run = stored_run(FROZEN)
    assert (run.setup.complete, run.missing, run.setup.device.compute_units) == (True, [], 2)
    verdicts = Counter(record.verdict for record in run.stage("validation"))
    assert verdicts == {"exact": 6, "permitted": 2, "unsupported": 2, "fail": 1}
    assert sum(bool(record.timing) for record in run.stage("benchmark")) == 10


def test_the_second_releases_run_opens_whole_and_compares_with_the_first():
    run = stored_run(SECOND_RELEASE / "run")
    assert (run.setup.complete, run.missing) == (True, [])
    lines = (run.folder / "results.jsonl").read_text().count('"type":"record"')
    assert len(run.stage("validation")) + len(run.stage("benchmark")) == lines
    (failure,) = (record for record in run.stage("validation") if record.verdict == "fail")
    assert failure.causes == ("ties away from zero, only in the tail",)
    done = clquant("compare", FROZEN, run.folder, "--format=csv")
    assert "still fails" in {row["outcome"] for row in csv.DictReader(io.StringIO(done.stdout))}


def test_a_single_round_proves_nothing_about_speed():
    done = clquant("compare", FROZEN, stored_run(FROZEN).folder, "--format=csv")
    outcomes = {row["outcome"] for row in csv.DictReader(io.StringIO(done.stdout))}
    assert (done.exit_code, outcomes) == (0, {"copy", "inconclusive", "still fails"})


@pytest.mark.slow
def test_its_report_needs_no_opencl_and_keeps_the_released_tables(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError('no OpenCL here')")
    done = command("suite", "report", FROZEN, "--out", tmp_path / "out", PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout
    assert "ties away from zero" in (tmp_path / "out/report.html").read_text()
    for name in ("validation.csv", "benchmark.csv"):
        released, now = (
            csv_rows(place / name) for place in (stored_run(FROZEN).folder, tmp_path / "out")
        )
        # The peak is now taken over rounds.
        columns = [column for column in released[0] if "peak" not in column]
        assert [[row[c] for c in columns] for row in now] == [
            [row[c] for c in columns] for row in released
        ]


@pytest.mark.slow
def test_a_report_replaces_an_earlier_one_and_nothing_else(tmp_path, folder):
    (out := tmp_path / "out").mkdir()
    (out / "benchmark.csv").write_text("mine")
    done = clquant("report", FROZEN, "--out", out)
    assert (done.exit_code, "not from an earlier report" in done.stderr) == (2, True)
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
    (out / "benchmark.csv").rename(out / "notes.csv")
    assert clquant("report", FROZEN, folder, "--out", out).exit_code == 0
    joint = set(out.iterdir())
    assert clquant("report", FROZEN, "--out", out).exit_code == 0
    assert joint - set(out.iterdir())
    assert (out / "notes.csv").read_text() == "mine"
    assert clquant("report", FROZEN, "--out", folder).exit_code == 2


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("run.json", rb'"format": 1', b'"format": 2', "has format 2, and needs a newer clquant"),
        ("run.json", rb'"format": 1', b'"format": 0', "run.json is damaged"),
        ("run.json", rb'"seed": 0,', b"", "run.json is damaged"),
        ("run.json", rb"AMD EPYC", b"\xff", "run.json is damaged"),
        ("run.json", rb'"memory_bytes": ', b'"memory_bytes": -', "run.json is damaged"),
        ("results.jsonl", rb"\n", b"\nnonsense\n", "damaged in line 2"),
        ("results.jsonl", rb'"samples_s":\[[^]]*', b'"samples_s":[', "damaged in line 14"),
        ("results.jsonl", rb'"samples_s":\[', b'"samples_s":[0,', "damaged in line 14"),
        ("results.jsonl", rb'"wall_s":', b'"wall_s":-', "damaged in line 14"),
        ("results.jsonl", rb'"stage":"validation"', b'"stage":"other"', "damaged in line 2"),
        ("results.jsonl", rb'"exact"', b'"fine"', "damaged in line 2"),
    ],
)
def test_a_newer_or_damaged_run_says_so(tmp_path, folder, name, pattern, replacement, message):
    (folder / name).write_bytes(re.sub(pattern, replacement, (folder / name).read_bytes(), count=1))
    for words in (["compare", FROZEN, folder], ["report", folder, "--out", tmp_path / "out"]):
        done = clquant(*words)
        assert (done.exit_code, message in done.stderr) == (2, True), done.output
    assert not (tmp_path / "out").exists()


def test_what_is_no_run_says_so(tmp_path, folder):
    (tmp_path / "empty").mkdir()
    for path in (tmp_path / "empty", tmp_path / "absent", folder / "run.json"):
        assert "is no run folder" in clquant("compare", FROZEN, path).stderr
    (folder / "results.jsonl").unlink()
    assert "is damaged: results.jsonl" in clquant("compare", FROZEN, folder).stderr


def test_a_cut_last_line_loses_that_line_only(folder):
    whole, results = stored_run(folder).records, folder / "results.jsonl"
    results.write_bytes(results.read_bytes()[:-20])
    assert list(stored_run(folder).records.items()) == list(whole.items())[:-1]
    assert stored_run(folder).missing == list(whole)[-1:]


@pytest.mark.slow
def test_an_archived_run_opens_whole_and_takes_no_more(folder):
    plain, archive = folder / "results.jsonl", folder / "results.jsonl.gz"
    archive.write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert stored_run(folder).records == stored_run(FROZEN).records
    done = command("pytest", "suite/validation", f"--out={folder}", "--resume")
    assert ("is archived" in done.stdout, plain.exists()) == (True, False)
    archive.write_bytes(archive.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"results\.jsonl\.gz is damaged"):
        stored_run(folder)
