"""Collects the device time and work sizes of every kernel that a workload runs."""

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyopencl as cl

from suite.backend.launch import Launch
from suite.errors import InputError

_HOST, _DEVICE = 1, 2  # their process ids in a trace


@dataclass(frozen=True)
class KernelTime:
    workload: str
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    start_s: float  # since the profiler was made
    device_s: float


@dataclass(frozen=True)
class _Span:
    name: str  # of the workload that was enqueued
    thread: int
    start_s: float
    seconds: float  # the host's time for enqueueing it
    kernels: list[tuple[Launch, cl.Event]]


class Profiler:
    """Pass one to a `Workload`, or as `with Profiler() as profiler:` around any calls."""

    active: "Profiler | None" = None

    def __init__(self) -> None:
        self._origin = time.perf_counter()
        self._spans: list[_Span] = []
        self._outer: Profiler | None = None

    def __enter__(self) -> "Profiler":
        self._outer, Profiler.active = Profiler.active, self
        return self

    def __exit__(self, *_: object) -> None:
        Profiler.active = self._outer

    def record(
        self, name: str, started: float, launches: Sequence[Launch], events: Sequence[cl.Event]
    ) -> None:
        """Notes a workload that was enqueued from `started`, by `time.perf_counter`, until now."""
        start_s, seconds = started - self._origin, time.perf_counter() - started
        kernels = list(zip(launches, events, strict=False))
        self._spans.append(_Span(name, threading.get_ident(), start_s, seconds, kernels))

    def kernels(self) -> list[KernelTime]:
        """Waits for the kernels that are still running."""
        return [kernel for span in self._spans for kernel in _kernel_times(span)]

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Chrome's trace format, which Perfetto opens."""
        events = [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            for pid, name in ((_HOST, "host"), (_DEVICE, "device"))
        ]
        for span in self._spans:
            events.append(_slice(span.name, span.start_s, span.seconds, _HOST, span.thread))
            for timed in _kernel_times(span):
                sizes = {"global_size": timed.global_size, "local_size": timed.local_size}
                slice_ = _slice(timed.kernel, timed.start_s, timed.device_s, _DEVICE, span.thread)
                events.append({**slice_, "args": {"workload": span.name, **sizes}})
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def _kernel_times(span: _Span) -> Iterator[KernelTime]:
    for launch, event in span.kernels:
        event.wait()
        try:
            # The device's clock has another origin. Its first enqueue marks the span's start.
            _, first_event = span.kernels[0]
            delay = (event.profile.start - first_event.profile.queued) * 1e-9
            duration = (event.profile.end - event.profile.start) * 1e-9
        except cl.Error:
            raise InputError(f"{span.name} ran on a queue without PROFILING_ENABLE") from None
        sizes = launch.global_size, launch.local_size
        yield KernelTime(span.name, launch.entry, *sizes, span.start_s + delay, duration)


def _slice(name: str, start_s: float, seconds: float, pid: int, tid: int) -> dict[str, object]:
    times = {"ts": start_s * 1e6, "dur": seconds * 1e6}
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, **times}
