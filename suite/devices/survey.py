"""Lists every driver's devices, each driver in a process of its own.

A driver that crashes or hangs while it is asked then costs only its own devices. A device *works*
if it builds and runs a trivial kernel. The *embedded* PoCL is the one that pip installs.
"""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec

from suite.agent.description import devices_of, self_test_failure
from suite.agent.link import Link, LinkError
from suite.devices import drivers
from suite.devices.choice import full_names, in_listing_order, matching_index, no_device_advice
from suite.errors import DriverError, HostError, ImplementationError, InputError, UnsupportedError
from suite.processes.child import call_in_child
from suite.runs.device import DeviceInfo

SURVEY_SECONDS = 60
_CHILD_ERRORS = (HostError, ImplementationError, UnsupportedError)
_FAULTY_POCL = "the embedded PoCL has faulty built-ins on this CPU"


class DriverLoadError(InputError):
    """A library given with --driver offers no working device."""


class Device(msgspec.Struct, frozen=True):
    info: DeviceInfo
    problem: str = ""  # why it cannot build and run a kernel
    library: str = ""
    library_digest: str = ""  # two builds of a driver may share a version
    agent: str = ""  # the command that starts the agent, for a device at the end of a pipe
    system: str = ""  # where that agent runs
    loaded: tuple[bytes, ...] = ()  # the paths of all libraries that came with the driver
    name: str = ""  # the value of --device that chooses it

    def limit_to_driver(self) -> None:
        """From now on this process, and its children, load this device's driver and no other."""
        os.environ.update(drivers.loader_variables(self.library))
        if self.agent:  # this machine's build options do not reach it, so must not affect verdicts
            for name in drivers.OPTION_VARIABLES:
                os.environ.pop(name, None)


@dataclass(frozen=True)
class Survey:
    devices: list[Device]
    problems: dict[str, str]  # by library, for drivers that offer no device

    @property
    def working(self) -> list[Device]:
        return [device for device in self.devices if not device.problem]

    @property
    def needs_other_pocl(self) -> bool:
        """Whether to advise conda-forge's PoCL: the embedded one is absent, broken or faulty."""
        embedded = drivers.embedded_pocl()
        embedded_works = any(device.library in embedded for device in self.working)
        is_needed = not embedded_works or drivers.embedded_pocl_is_faulty()
        return sys.platform == "linux" and is_needed and not drivers.conda_pocl()

    @property
    def troubles(self) -> str:
        lines = [(device.info.title, device.problem) for device in self.devices if device.problem]
        return "".join(f"\n  {name}: {why}" for name, why in [*lines, *self.problems.items()])

    def choose(self, wanted: str | None) -> Device:
        """By default: PYOPENCL_CTX, else the first working GPU, else the first working device."""
        if not self.working:
            raise InputError(no_device_advice() + self.troubles)
        if wanted is not None:
            device = self.devices[matching_index(wanted, [device.info for device in self.devices])]
        elif os.environ.get("PYOPENCL_CTX") and not self.devices[0].agent:  # for local devices only
            device = self._from_environment()
        else:
            device = self.working[0]
        if device.problem:
            raise InputError(f"{device.info.title} cannot build and run a kernel: {device.problem}")
        return device

    def _from_environment(self) -> Device:
        # PYOPENCL_CTX counts platforms in the loader's order, which only pyopencl can tell.
        libraries = {device.library for device in self.devices}
        is_one_driver = len(libraries) == 1  # as with --driver, which the loader may not know
        environment = drivers.environment_for(*libraries) if is_one_driver else os.environ
        with contextlib.suppress(TimeoutError, *_CHILD_ERRORS):
            pyopencls_choice = _inspect("default_device", environment)
            for device in self.devices:
                if device.info.identity == pyopencls_choice.identity:
                    return device
        value = os.environ["PYOPENCL_CTX"]
        raise InputError(f"PYOPENCL_CTX is {value!r}, which names no device: see `clquant devices`")


def survey(libraries: Sequence[str] | None = None) -> Survey:
    libraries = drivers.installed_drivers() if libraries is None else libraries
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(_survey_in_child, libraries))
    devices = [device for answer in answers for device in answer.devices]
    problems = {name: why for answer in answers for name, why in answer.problems.items()}
    embedded = drivers.embedded_pocl()
    other_works = any(not device.problem and device.library not in embedded for device in devices)
    # A faulty embedded PoCL stays usable where no other device works.
    if other_works and drivers.embedded_pocl_is_faulty():
        for index, device in enumerate(devices):
            if device.library in embedded and not device.problem:
                devices[index] = msgspec.structs.replace(device, problem=_FAULTY_POCL)
    return Survey(_listed(devices), problems)


def _listed(devices: list[Device]) -> list[Device]:
    devices = in_listing_order(devices, lambda device: device.info)
    named = zip(devices, full_names([device.info for device in devices]), strict=True)
    return [msgspec.structs.replace(device, name=name) for device, name in named]


def _survey_driver(library: str) -> Survey:
    """The devices of one library that need not be installed. There is no fallback."""
    if sys.platform != "linux":
        raise InputError("--driver needs Linux: other systems' loaders cannot be limited to one")
    path = Path(library)
    if not path.is_file():
        why = "it is a folder: name the library in it" if path.is_dir() else "no such file"
        raise DriverLoadError(f"--driver {library}: {why}")
    with drivers.private_kernel_caches():
        found = survey([str(path.resolve())])
    if not found.working:
        raise DriverLoadError(f"--driver {library} does not load:{found.troubles}")
    return found


def survey_agent(command: str) -> Survey:
    """The devices at the end of a pipe. Each is tried by an agent of its own."""
    try:
        with _agent_with_deadline(command) as link:
            infos, system = devices_of(link), f"{link.system}, {8 * link.pointer_bytes}-bit"
        devices = [
            Device(info, _agents_self_test_failure(command, index), agent=command, system=system)
            for index, info in enumerate(infos)
        ]
    except LinkError as error:
        raise InputError(str(error)) from None
    except (DriverError, HostError, ImplementationError) as error:
        raise InputError(f"--agent {command!r}: the driver fails: {_one_line(error)}") from None
    found = Survey(_listed(devices), {})
    if not found.working:
        raise InputError(f"--agent {command!r}: no device can run a kernel{found.troubles}")
    return found


def survey_named(libraries: Sequence[str], agents: Sequence[str]) -> Survey:
    if agents:
        return survey_agent(agents[0])
    return _survey_driver(libraries[0]) if libraries else survey()


def _agents_self_test_failure(command: str, index: int) -> str:
    try:
        with _agent_with_deadline(command) as link:
            return self_test_failure(link, index)
    except (DriverError, ImplementationError) as error:
        return _one_line(error)


def _one_line(error: Exception) -> str:
    text = error.detail if isinstance(error, ImplementationError) else str(error)
    return " ".join(text.split())


def _agent_with_deadline(command: str) -> contextlib.AbstractContextManager[Link]:
    link = Link(command, quiet=True)
    link.longest_wait_s = SURVEY_SECONDS
    return contextlib.closing(link)


def _survey_in_child(library: str) -> Survey:
    try:
        return cast(Survey, _inspect("all_devices", drivers.environment_for(library), library))
    except TimeoutError:
        return Survey([], {library: f"gave no answer in {SURVEY_SECONDS} s"})
    except _CHILD_ERRORS as error:
        without_traceback = _one_line(error).partition(" File ")[0]
        return Survey([], {library: f"crashed: {without_traceback}"})


def _inspect(function: str, environment: Mapping[str, str], *arguments: str) -> Any:
    name = f"suite.devices.inspection:{function}"
    return call_in_child(name, *arguments, environment=environment, timeout=SURVEY_SECONDS)
