"""A trial is one implementation on one subject. `Runner.run` turns it into a result."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from suite.adapters.loading import load_implementation
from suite.adapters.spec import Spec
from suite.backend.interface import Backend
from suite.backend.remote import RemoteContext
from suite.datasets.case import Case
from suite.datasets.family import Refusal
from suite.devices.platforms import device_described_by
from suite.errors import HostError, ImplementationError
from suite.harness.boundary import in_implementation, restore_float_mode
from suite.harness.diagnosis import Candidate
from suite.harness.peak import Arithmetic, Copy, measure_arithmetic, measure_copy
from suite.harness.probes import run_probe
from suite.harness.probes.experiment import Probe
from suite.harness.result import Result
from suite.harness.rounds import Rounds
from suite.harness.validation import check_refusal, validate
from suite.impl.context import Context
from suite.runs.device import DeviceInfo
from suite.runs.record import BENCHMARK, Key


@dataclass(frozen=True)
class Trial:
    key: Key
    # A Refusal is a configuration to reject. Copy and Arithmetic measure the device's peak rates.
    subject: Case | Refusal | Probe | Copy | Arithmetic


def opened(device: DeviceInfo, agent: str = "") -> Backend:
    return RemoteContext(agent, device) if agent else Context(device_described_by(device))


@dataclass
class Runner:
    """What the trials of one process share: the device, and the implementations once loaded."""

    device: DeviceInfo
    specs: Sequence[Spec]
    rounds: Rounds
    seed: int = 0
    repeat: int = 1
    undiagnosed: Collection[str] = ()  # labels that get no further runs for a diagnosis
    # Called with the undiagnosed result before a diagnosis reruns a case, and with None after it.
    on_follow_up: Callable[[Result | None], None] = lambda result: None
    added_cases: Sequence[Case] = ()
    agent: str = ""  # the command that starts it, if the device is not this machine's

    def __post_init__(self) -> None:
        self._candidate = functools.cache(self._load)

    def run(self, trial: Trial) -> Result:
        """An implementation's error becomes a verdict. Only the suite's or the host's is raised."""
        key = trial.key
        match trial.subject:
            case Refusal() as refusal:
                return check_refusal(key, refusal)
            case Probe() as probe:
                return run_probe(key, probe, self._context)
            case Copy() as copy:
                return measure_copy(key, self._context, copy, self.rounds)
            case Arithmetic() as arithmetic:
                return measure_arithmetic(key, self._context, arithmetic, self.rounds)
            case case if key.stage == BENCHMARK:
                return self.rounds.of_case(key, case, self._candidate(key.impl, True))
            case case:
                return validate(key, case, self._candidate(key.impl, False), self.repeat)

    def close(self) -> None:
        if isinstance(context := vars(self).get("_context"), RemoteContext):
            context.close()

    @functools.cached_property
    def _context(self) -> Backend:
        try:
            with in_implementation():
                return opened(self.device, self.agent)
        except ImplementationError as error:
            raise HostError(f"the device cannot be opened: {error.detail}") from None

    def _load(self, label: str, for_timing: bool) -> Candidate:
        spec = next(spec for spec in self.specs if spec.label == label)
        implementation = load_implementation(spec, self._context)
        restore_float_mode()
        return Candidate(
            implementation,
            self.device,
            self.seed,
            for_timing,
            may_rerun=label not in self.undiagnosed,
            on_follow_up=self.on_follow_up,
            added_cases=self.added_cases,
        )
