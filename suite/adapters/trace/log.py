"""Gathers the trace's notes on the kernels that a runtime makes and launches."""

from suite.adapters.interface import KernelUse

_MOST_ERRORS = 3


class KernelLog:
    def __init__(self) -> None:
        self.made: set[str] = set()
        self.build_error = ""  # the latest since the trace last forgot
        self._newly_made: list[str] = []
        self._launched: list[str] = []  # in the current case
        self._errors: list[str] = []
        self._since_forgetting: list[str] = []
        self._of_latest_run: tuple[str, ...] = ()

    def note(self, kind: str, text: str) -> None:
        """The trace notes a kernel's launch once, and again only after it was told to forget."""
        if kind == "forgot":
            self._since_forgetting, self.build_error = [], ""
        elif kind == "launched":
            self._launched.append(text)
            self._since_forgetting.append(text)
        elif kind == "error":
            self._errors.append(text)
        elif kind == "unbuilt":
            self._errors.append(text)
            self.build_error = text
        elif kind == "made" and text not in self.made:  # each new process makes them again
            self.made.add(text)
            self._newly_made.append(text)

    def of_latest_run(self) -> tuple[str, ...]:
        """Call this before outputs are read, and have the trace forget after each load and read."""
        self._of_latest_run = tuple(self._since_forgetting) or self._of_latest_run
        return self._of_latest_run

    def take(self) -> KernelUse:
        launched, errors = (tuple(dict.fromkeys(names)) for names in (self._launched, self._errors))
        use = KernelUse(
            launched, tuple(self._since_forgetting), tuple(self._newly_made), errors[:_MOST_ERRORS]
        )
        self._launched, self._since_forgetting, self._newly_made, self._errors = [], [], [], []
        self._of_latest_run = ()
        return use
