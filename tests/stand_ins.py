"""What the manual's commands need and this machine lacks: a phone, other hosts, a driver's source."""

import shutil
import subprocess
import sys

from helpers import default_device

# Each takes its real counterpart's arguments, and does the work on this machine.
PROGRAMS = {
    "bin/adb": """
        case $1 in
            shell) shift 2; exec sh -c "$*" ;;
            push) shift; exec cp "$@" ;;
        esac
        exit 1""",
    "bin/ssh": 'while [ "${1#-}" != "$1" ]; do shift; done; shift; exec sh -c "$*"',
    "ndk/toolchains/llvm/prebuilt/here/bin/aarch64-linux-android24-clang": 'exec cc "$@"',
    "ndk/toolchains/llvm/prebuilt/here/bin/aarch64-linux-android28-clang": 'exec cc "$@"',
}


def add_programs(folder):
    """Returns the variables that lead to them."""
    for name, script in PROGRAMS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    (folder / "on-phone").mkdir()
    return {"NDK": str(folder / "ndk")}


def localized(line, folder):
    """The line with this machine's paths, and its CPU for a GPU."""
    for there, here in {
        "/data/local/tmp": str(folder / "on-phone"),
        "/vendor/lib64": str((folder / "build/bin/libggml.so").resolve().parent),
        "/opt/venv/bin/python": sys.executable,
        "--device gpu": "--device cpu",
        "backend=opencl": "backend=cpu",
    }.items():
        line = line.replace(there, here)
    return line


def add_llama_cpp(folder):
    """The installed libraries, laid out as a build. Returns whether there are any."""
    if not (program := shutil.which("llama-quantize")):
        return False
    (folder / "build/bin").mkdir(parents=True)
    for library in (folder / program).resolve().parent.parent.glob("lib/libggml*"):
        (folder / "build/bin" / library.name).symlink_to(library)
    (folder / "llama.cpp").symlink_to(folder)
    return True


def add_driver_project(folder):
    """A repository whose bisection has one commit left to judge."""

    def git(*words):
        who = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)

    (folder / "build").mkdir()
    (folder / "build/libOpenCL_mine.so").symlink_to(default_device().library)
    (folder / "Makefile").write_text("all:\n")
    git("init")
    git("add", "Makefile")
    for number in range(3):
        git("commit", "--allow-empty", "-m", f"Change {number}")
    git("bisect", "start", "HEAD", "HEAD~2")
