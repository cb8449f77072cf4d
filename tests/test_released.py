"""What the first release promised: its names, its flags, its case ids and their data.

The fixtures were written by commit 7c5aa67, and are never to be edited.
"""

import functools
import gzip
import importlib
import inspect
import json

import pytest
import typer.main
from helpers import ROOT

from suite.cli import app
from suite.datasets.families import case_of
from suite.harness.sample import Sample

FIXTURES = ROOT / "tests/fixtures"
PUBLIC = json.loads((FIXTURES / "released-names.json").read_text())
# An id, and the digests of its draws unless it is large.
CASES = [
    line.split()
    for line in gzip.decompress((FIXTURES / "released-cases.txt.gz").read_bytes())
    .decode()
    .splitlines()
]


def test_every_public_name_takes_the_arguments_that_it_took():
    for name, old in PUBLIC["names"].items():
        module, path = name.split(":")
        found = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        if old is None:
            continue
        parameters = list(inspect.signature(found).parameters.values())
        now = [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in parameters
        ]
        assert now[: len(old)] == old, name
        assert all(default is not None for _, _, default in now[len(old) :]), name


def test_every_flag_is_still_there():
    commands = typer.main.get_command(app).commands
    for command, flags in PUBLIC["flags"].items():
        assert set(flags) <= {flag for each in commands[command].params for flag in each.opts}


def test_every_case_id_parses_back():
    assert [name for name, *_ in CASES if case_of(name).id != name] == []


@pytest.mark.slow
@pytest.mark.parametrize("part", range(2))
def test_a_case_id_keeps_its_data(part):
    """A prime stride reaches every kind of case."""
    for name, *digests in CASES[part * 3 :: 13]:
        for draw, digest in enumerate(digests):
            assert Sample(None, case_of(name).call(0, draw), {}).digest == digest, name
