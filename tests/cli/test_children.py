"""The one way to start a process. The children here only run functions of Python's own library."""

import os
import subprocess
import sys

import psutil
import pytest

from suite.errors import ImplementationError
from suite.processes.child import call_in_child
from suite.processes.starting import start_python


def test_a_child_has_the_callers_folder_and_the_given_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert call_in_child("os:getcwd") == str(tmp_path)
    assert call_in_child("os:getenv", "WORD", environment=os.environ | {"WORD": "a"}) == "a"
    assert call_in_child("os:getenv", "WORD") is None


def test_an_error_a_crash_and_a_hang_are_told_apart():
    with pytest.raises(ImplementationError) as raised:
        call_in_child("math:sqrt", -1)
    assert (raised.value.cause, raised.value.crashed) == ("raised ValueError", False)
    with pytest.raises(ImplementationError) as raised:
        call_in_child("os:abort")
    assert (raised.value.cause, raised.value.crashed) == ("the process died: Aborted", True)
    with pytest.raises(TimeoutError):
        call_in_child("time:sleep", 600, timeout=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="only forks have a supervisor")
def test_what_a_child_leaves_behind_ends_with_it():
    code = """
import os, time
if not (pid := os.fork()):
    os.setsid()
    time.sleep(600)
print(pid)
raise SystemExit(7)"""
    process = start_python("leaver", code, os.environ, piped=True)
    with process.stdin, process.stdout:
        left = int(process.stdout.readline())
        assert (process.wait(30), psutil.pid_exists(left)) == (7, False)


def test_a_program_ends_with_the_killed_process_that_owned_it():
    code = """
import os, subprocess
from suite.processes.lifetime import owning_children
with owning_children():
    subprocess.Popen(["sleep", "600"])
    os.kill(os.getpid(), 9)"""
    # The output ends only once `sleep`, which has inherited the pipe, is gone.
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=60)
    assert done.returncode == -9
