"""The errors that every part of the suite tells apart."""


class InputError(ValueError):
    """The caller's mistake. The message alone is enough to mend it."""


class UnsupportedError(Exception):
    """The implementation or the device lacks what a case needs."""


class BuildError(RuntimeError):
    """A kernel did not compile. The message holds the driver's log."""


class DriverError(RuntimeError):
    """An OpenCL call failed, so the context can no longer be trusted."""
