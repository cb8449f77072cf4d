"""Times a traced runtime as `tuned` is timed: by device events, with a head start on a GPU."""

from suite.adapters.interface import Prepared, Reading
from suite.backend.interface import Backend, Times, Work
from suite.backend.timer import eviction, head_start_iterations, timer_problem
from suite.runs.record import KernelSizes


class TracedCase(Prepared):
    """`kernels` are those of the latest timed run. Without any, it is timed as code on the host."""

    def __init__(self, device: Backend) -> None:
        self._device, self._head_start = device, 0
        self._eviction: Work | None = None

    def timer_problem(self) -> str:
        return timer_problem(self._device) if self.kernels else ""

    def keep_busy(self) -> bool:
        if not self.kernels or self._device.info.kind != "gpu":
            return False
        self._head_start = head_start_iterations(self._device)
        return True

    def _take_head_start(self) -> int:
        """The iterations of the spin that is to precede the next timed run, or 0."""
        iterations, self._head_start = self._head_start, 0
        return iterations

    def _evict_device_cache(self, context: Backend, nbytes: int) -> None:
        self._eviction = self._eviction or eviction(context, nbytes)
        self._eviction.run()

    def _reading(self, wall_s: float, trace_lines: str) -> Reading:
        """Raises ValueError unless the lines are as `trace_stop_timing` writes them."""
        kernels, spans = [], []
        for line in trace_lines.splitlines():
            *numbers, name = line.split(" ", 9)
            start, end, rank, *sizes = map(int, numbers)
            global_size, local_size = tuple(sizes[:rank]), tuple(sizes[3:][:rank])
            kernels.append(
                KernelSizes(name, (), global_size, local_size if any(local_size) else None)
            )
            spans.append((start, end))
        self.kernels = tuple(kernels)
        if not spans or not all(end for _, end in spans):
            return Reading(wall_s, None)
        # Commands on several queues may end in any order.
        device_s = (max(end for _, end in spans) - min(start for start, _ in spans)) * 1e-9
        return Reading(wall_s, device_s, Times(wall_s, spans).launches_s)
