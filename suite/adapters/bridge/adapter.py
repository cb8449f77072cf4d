"""`--impl bridge` and `--impl ggml` as an implementation. Each has an agent's process to itself."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.adapters.bridge import ggml
from suite.adapters.bridge.case import BridgeCase
from suite.adapters.bridge.process import BridgeProcess, Library
from suite.adapters.bridge_options import arithmetics_in
from suite.adapters.compiling import compiled
from suite.adapters.interface import Implementation, KernelUse, Prepared, Problem
from suite.adapters.offer import Started
from suite.adapters.rules import flushes_in_float16, judged_arithmetics, rules_for
from suite.adapters.spec import Spec
from suite.adapters.trace.log import KernelLog
from suite.agent.link import LinkError
from suite.agent.source import write_source
from suite.backend.interface import Backend
from suite.backend.remote import RemoteContext
from suite.devices.drivers import pyopencls_loader
from suite.devices.survey import Device
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.layer import Rules


class Bridge(Implementation):
    # The process outlives a case, so later cases can meet its state and reuse its weights.
    keeps_state = keeps_weights = True

    def __init__(self, library: Library, device: Backend, arithmetics: Sequence[str] = ()) -> None:
        """`arithmetics` are the user's, and replace those that the bridge declares."""
        self._library, self._device, self._arithmetics = library, device, arithmetics
        self._log = KernelLog()
        self._process: BridgeProcess | None = None

    def afresh(self) -> "Bridge":
        return Bridge(self._library, self._device, self._arithmetics)

    def takes(self, arrangement: str) -> bool:
        return True  # it comes as parameters, and a bridge refuses those that it does not know

    def prepare(self, problem: Problem) -> Prepared:
        if self._process is None or not self._process.is_alive:
            self._process = BridgeProcess(self._library, self._device.info, self._log)
        case = BridgeCase(self._process, problem, self._device, self._log)
        self.has_kernels = bool(self._log.made)
        case.form = self._process.declared.get("form", "")
        case.rules = self._rules(problem, self._process.declared)
        return case

    def take_kernel_use(self) -> KernelUse:
        return self._log.take()

    def _rules(self, problem: Problem, declared: dict[str, str]) -> Rules:
        device, is_relaxed = self._device.info, declared.get("math") == "relaxed"
        own = self._arithmetics or arithmetics_in(declared.get("arithmetic", ""))
        possible = LAYERS[problem.layer.name].declarable_arithmetics
        rules = rules_for(device) if self.has_kernels else Rules()
        return replace(
            rules,
            relaxed_math=rules.relaxed_math or is_relaxed,
            finite_only=rules.finite_only or is_relaxed,
            flushes_float32=rules.flushes_float32 or is_relaxed,
            flushes_float16=(self.has_kernels or is_relaxed) and flushes_in_float16(device),
            arithmetics=judged_arithmetics(tuple(n for n in possible if n in own), problem),
        )


def load(spec: Spec, context: Backend) -> Implementation:
    agent = context.command if isinstance(context, RemoteContext) else ""
    arithmetics = arithmetics_in(_options_of(spec).get("arithmetic", ""))
    return Bridge(_library_of(spec, agent), context, arithmetics)


def start(spec: Spec, device: Device) -> Started:
    """Opens the bridge once, to learn its layers and libraries."""
    try:
        library = _library_of(spec, device.agent)
        process = BridgeProcess(library, device.info, KernelLog())
        layers = [name for name in LAYERS if process.supports(name)]
        checksums = process.library_checksums()
    except LinkError as error:
        raise InputError(str(error)) from None
    arithmetics_in(process.declared.get("arithmetic", ""))  # refuses a wrong name
    process.link.close()
    if spec.name == "ggml":
        checksums.pop(library.path, None)  # it holds the build's path, which must not count
    return Started(
        layers, libraries={re.sub(".*/", "", path): crc for path, crc in checksums.items()}
    )


def _options_of(spec: Spec) -> dict[str, str]:
    return dict(option.split("=", 1) for option in spec.options)


def _library_of(spec: Spec, agent: str) -> Library:
    options = _options_of(spec)
    path = options.pop("lib")
    options.pop("arithmetic", None)  # the judge's business, and not the bridge's
    if agent:  # without a slash, dlopen would search the system's folders
        return Library(path if "/" in path else f"./{path}", options, agent)
    file = ggml.compiled_bridge(Path(path)) if spec.name == "ggml" else Path(path).expanduser()
    return Library(os.fspath(file.absolute()), options, _local_agent())


def _local_agent() -> str:
    """It uses pyopencl's loader, and so sees the same driver and layers as the run does."""
    program = compiled("clquant-agent", write_source, ["-ldl", "-lm"])
    return shlex.join(["exec", str(program), *filter(None, [pyopencls_loader()])])
