import pytest
from agents import agent, compile_agent, device, program, remote, source  # noqa: F401
from helpers import described_as
from hypothesis import settings

from suite.devices.drivers import LOADER_VARIABLES, VENDORS_VARIABLE, bundled_drivers
from suite.devices.survey import survey
from suite.impl import Context

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_driver():
    """The tests and their children see one driver: this environment's own, or else a CPU's.

    To test on another, name its library in OCL_ICD_VENDORS.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYOPENCL_CTX", "POCL_DEVICES"):
            patch.delenv(name, raising=False)
        own = bundled_drivers()
        devices = sorted(
            survey().working,
            key=lambda device: (device.library not in own, device.info.kind != "cpu"),
        )
        if devices and devices[0].library:
            for name in LOADER_VARIABLES:
                patch.delenv(name, raising=False)
            patch.setenv(VENDORS_VARIABLE, devices[0].library)
        yield


@pytest.fixture(scope="session")
def context():
    return Context()


@pytest.fixture
def unoptimized(context, monkeypatch):
    """A context that builds in a third of the time, for tests of a kernel's logic in many builds."""
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-opt-disable")
    return described_as(context)
