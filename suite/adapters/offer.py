"""What a run must know of an implementation before any case: its layers and its digest."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from suite.adapters.spec import SUITE_FOLDER, Spec
from suite.devices.drivers import environment_for
from suite.devices.survey import Device
from suite.digests import digest_of, file_digest, folder_digest
from suite.errors import ImplementationError, InputError, UnsupportedError
from suite.processes.blame import BAD_INPUT
from suite.processes.child import call_in_child
from suite.reference import LAYERS
from suite.runs.record import CANNOT_START, Verdict

# The parts of the suite whose code decides what a built-in implementation does.
_UNDER_BUILTINS = ("adapters", "impl", "backend", "devices", "agent", "runs", "tensor")
_SHORTEST_START_TIMEOUT = 60


class StartFailure(msgspec.Struct, frozen=True):
    """The only result of an implementation that cannot start, or does not serve the device."""

    verdict: Verdict
    detail: str
    causes: tuple[str, ...] = ()


class Offer(msgspec.Struct, frozen=True):
    digest: str  # changes whenever the code that would run changes
    layers: tuple[str, ...] | None = None  # None for all
    refusal: StartFailure | None = None
    tuning: str = ""  # the tuning file
    libraries: dict[str, str] = {}  # the digest of each library that the user's code loaded
    note: str = ""  # for the run's summary

    def includes(self, layer: str) -> bool:
        return self.layers is None or layer in self.layers


class Started(NamedTuple):
    """What a child process learns by starting an implementation."""

    layers: Collection[str] | None  # None for all
    dependencies: Sequence[str] = ()  # digests and versions of the other code that it uses
    libraries: Mapping[str, str] = {}


def offer_from_child(
    start: str,
    spec: Spec,
    device: Device,
    timeout: float,
    to_digest: str | bytes,
    variables: Mapping[str, str] = {},
) -> Offer:
    """Calls `start` in a child. It is the "module:name" of a function (spec, device) -> Started."""
    timeout, environment = max(timeout, _SHORTEST_START_TIMEOUT), environment_for(device.library)
    try:
        started: Started = call_in_child(
            start, spec, device, environment={**environment, **variables}, timeout=timeout
        )
    except UnsupportedError as error:
        failure = StartFailure(Verdict.UNSUPPORTED, str(error))
    except ImplementationError as error:
        # Some KEY=VALUE options, such as ggml's backend=, can be checked only by starting.
        if spec.kind.keys and error.cause == BAD_INPUT:
            raise InputError(f"--impl {spec.text}: {error.detail}") from None
        verdict = Verdict.CRASH if error.crashed else Verdict.FAIL
        failure = StartFailure(verdict, f"{CANNOT_START}: {error.detail}", (CANNOT_START,))
    except TimeoutError:
        detail = f"{CANNOT_START}: it was still loading after {timeout:g} s"
        failure = StartFailure(Verdict.TIMEOUT, detail, (CANNOT_START,))
    else:
        names = started.layers
        layers = None if names is None else tuple(name for name in LAYERS if name in names)
        digest = digest_of([to_digest, *started.dependencies, *started.libraries.values()])
        return Offer(digest, layers, libraries=dict(started.libraries))
    return Offer(digest_of([to_digest]), refusal=failure)


def builtin_digest(spec: Spec, *own_parts: str) -> str:
    shared = [folder_digest(SUITE_FOLDER / part, (".py",)) for part in _UNDER_BUILTINS]
    shared.append(file_digest(SUITE_FOLDER / "sources.py"))
    return digest_of([spec.name, *spec.options, *own_parts, *shared])
