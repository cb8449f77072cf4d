"""Lists every driver's devices, each driver in a process of its own.

A driver that crashes or hangs while it is asked then costs only its own devices.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec

from suite.agent.description import devices_of, trial_problem
from suite.agent.link import Link, LinkError
from suite.devices.advice import no_device_advice
from suite.devices.choice import full_names, in_listing_order, matching_index
from suite.devices.drivers import (
    OPTION_VARIABLES,
    conda_pocl,
    embedded_pocl,
    embedded_pocl_is_faulty,
    environment_for,
    installed_drivers,
    private_kernel_caches,
)
from suite.errors import DriverError, HostError, ImplementationError, InputError, UnsupportedError
from suite.processes.child import call_in_child
from suite.runs.device import DeviceInfo

SURVEY_SECONDS = 60
FAULTY_POCL = "the embedded PoCL has faulty built-ins on this CPU"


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
        environment = environment_for(self.library)
        for name in OPTION_VARIABLES if self.agent else ():
            environment.pop(name, None)  # the judge would reckon with options that no build gets
        os.environ.clear()
        os.environ.update(environment)


class Answer(msgspec.Struct, frozen=True):
    devices: list[Device] = []
    problem: str = ""


@dataclass(frozen=True)
class Survey:
    devices: list[Device]
    problems: dict[str, str]  # by library, for drivers that offer no device

    @property
    def working(self) -> list[Device]:
        return [device for device in self.devices if not device.problem]

    @property
    def needs_other_pocl(self) -> bool:
        """Whether this is a Linux machine that the embedded PoCL does not serve."""
        embedded = embedded_pocl()
        serves = any(device.library in embedded for device in self.working)
        is_needed = not serves or embedded_pocl_is_faulty()
        return sys.platform == "linux" and is_needed and not conda_pocl()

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
        elif os.environ.get("PYOPENCL_CTX") and not self.devices[0].agent:
            device = self._from_environment()
        else:
            device = self.working[0]
        if device.problem:
            raise InputError(f"{device.info.title} cannot build and run a kernel: {device.problem}")
        return device

    def _from_environment(self) -> Device:
        # PYOPENCL_CTX counts platforms in the loader's order, which only pyopencl can tell.
        libraries = {device.library for device in self.devices}
        only = environment_for(*libraries) if len(libraries) == 1 else dict(os.environ)
        named = [device.info.identity for device in _ask(only, "default_device").devices]
        for device in self.devices:
            if device.info.identity in named:
                return device
        value = os.environ["PYOPENCL_CTX"]
        raise InputError(f"PYOPENCL_CTX is {value!r}, which names no device: see `clquant devices`")


def survey(libraries: Sequence[str] | None = None) -> Survey:
    libraries = installed_drivers() if libraries is None else libraries
    environments = map(environment_for, libraries)
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(libraries, pool.map(_ask, environments), strict=True))
    devices = [
        msgspec.structs.replace(device, library=library)
        for library, answer in answers.items()
        for device in answer.devices
    ]
    if embedded_pocl_is_faulty():
        devices = _without_faulty_pocl(devices)
    problems = {name: answer.problem for name, answer in answers.items() if not answer.devices}
    return Survey(_listed(devices), problems)


def _listed(devices: list[Device]) -> list[Device]:
    devices = in_listing_order(devices, lambda device: device.info)
    names = full_names([device.info for device in devices])
    return [msgspec.structs.replace(d, name=n) for d, n in zip(devices, names, strict=True)]


def _without_faulty_pocl(devices: list[Device]) -> list[Device]:
    """The embedded PoCL stays usable where it is all that there is."""
    embedded = embedded_pocl()
    if all(device.problem or device.library in embedded for device in devices):
        return devices
    return [
        msgspec.structs.replace(device, problem=device.problem or FAULTY_POCL)
        if device.library in embedded
        else device
        for device in devices
    ]


def survey_driver(library: str) -> Survey:
    """The devices of one library that need not be installed. There is no fallback."""
    if sys.platform != "linux":
        raise InputError("--driver needs Linux: other systems' loaders cannot be limited to one")
    path = Path(library)
    if not path.is_file():
        why = "it is a folder: name the library in it" if path.is_dir() else "no such file"
        raise DriverLoadError(f"--driver {library}: {why}")
    with private_kernel_caches():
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
            Device(info, _problem_of(command, index), agent=command, system=system)
            for index, info in enumerate(infos)
        ]
    except LinkError as error:
        raise InputError(str(error)) from None
    except (DriverError, HostError, ImplementationError) as error:
        raise InputError(f"--agent {command!r}: the driver fails: {_words_of(error)}") from None
    found = Survey(_listed(devices), {})
    if not found.working:
        raise InputError(f"--agent {command!r}: no device can run a kernel{found.troubles}")
    return found


def survey_named(drivers: Sequence[str], agents: Sequence[str]) -> Survey:
    """Surveys the first --agent or --driver, or else this machine."""
    if agents:
        return survey_agent(agents[0])
    return survey_driver(drivers[0]) if drivers else survey()


def _problem_of(command: str, index: int) -> str:
    try:
        with _agent_with_deadline(command) as link:
            return trial_problem(link, index)
    except (DriverError, ImplementationError) as error:
        return _words_of(error)


def _words_of(error: Exception) -> str:
    return " ".join(
        (error.detail if isinstance(error, ImplementationError) else str(error)).split()
    )


@contextlib.contextmanager
def _agent_with_deadline(command: str) -> Iterator[Link]:
    link = Link(command, quiet=True)
    link.longest_wait_s = SURVEY_SECONDS
    try:
        yield link
    finally:
        link.close()


def _ask(environment: dict[str, str], question: str = "all_devices") -> Answer:
    function = f"suite.devices.inspection:{question}"
    try:
        answer: Answer = call_in_child(function, environment=environment, timeout=SURVEY_SECONDS)
    except TimeoutError:
        return Answer(problem=f"gave no answer in {SURVEY_SECONDS} s")
    except (HostError, ImplementationError, UnsupportedError) as error:
        return Answer(problem=f"crashed: {_words_of(error).partition(' File ')[0]}")
    return answer
