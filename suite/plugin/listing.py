"""The trials that a run's settings select, with one function for each pytest test."""

from collections.abc import Iterable, Iterator

from suite.adapters.spec import DRIVER_LABEL
from suite.datasets.case import Case
from suite.datasets.family import SMOKE
from suite.datasets.selection import unique
from suite.harness.peak import ARITHMETICS, copies_on, further_rounds
from suite.harness.probes import PROBES
from suite.harness.trials import Trial
from suite.plugin.settings import Assignment, Settings
from suite.reference import LAYERS
from suite.runs.record import BENCHMARK, PROBE_LAYER, VALIDATION, Key


def validations(settings: Settings, assignment: Assignment) -> Iterator[Trial]:
    for case, label in _offered(settings.selection.validation_cases(), VALIDATION, assignment):
        yield Trial(Key(VALIDATION, case.id, label), case)


def refusals(settings: Settings, assignment: Assignment) -> Iterator[Trial]:
    labels = [spec.label for spec in settings.specs if spec.name == "tuned"]
    for refusal in settings.selection.refusals() if labels else ():
        yield Trial(Key(VALIDATION, refusal.id, labels[0]), refusal)


def probes(settings: Settings, assignment: Assignment) -> Iterator[Trial]:
    """The driver probes. Unless asked for, they are left out if the user names code or data."""
    is_about_driver = not (settings.options.impl or settings.selection.is_users_own)
    is_wanted = is_about_driver or PROBE_LAYER in settings.options.layer
    for probe in PROBES if is_wanted else ():
        if settings.selection.admits(PROBE_LAYER, probe.id):
            yield Trial(Key(VALIDATION, probe.id, DRIVER_LABEL), probe)


def timings(settings: Settings, assignment: Assignment) -> Iterator[Trial]:
    device = assignment.device.info
    pairs = _offered(settings.selection.benchmark_cases(device), BENCHMARK, assignment)
    for number in range(settings.rounds_on(device)):
        for case, label in pairs:
            yield Trial(Key(BENCHMARK, case.id, label, number), case)


def copies(settings: Settings, assignment: Assignment) -> Iterator[Trial]:
    """The copies that measure the device's peak rate: in every round, since its speed may drift."""
    device, selection = assignment.device.info, settings.selection
    copy_methods = copies_on(device, count=selection.sweep_counts(device)[-1])  # the largest size
    needs_peak_rate = selection.tier != SMOKE and any(timings(settings, assignment))
    is_named_by_user = any(copy.id in selection.globs for copy in copy_methods)  # with --case
    if needs_peak_rate or is_named_by_user:
        for number in range(settings.rounds_on(device)):
            for copy in copy_methods:
                yield Trial(Key(BENCHMARK, copy.id, DRIVER_LABEL, number), copy)
    if needs_peak_rate and assignment.device.agent:  # a phone heats up, so time a copy more often
        kernel_copy = copy_methods[-1]
        for number in further_rounds(settings.rounds_on(device)):
            yield Trial(Key(BENCHMARK, kernel_copy.id, DRIVER_LABEL, number), kernel_copy)


def arithmetics(settings: Settings, assignment: Assignment) -> Iterator[Trial]:
    """The kernels that measure the device's peak arithmetic rate, which only products need."""
    selection = settings.selection
    layers = {trial.key.layer for trial in timings(settings, assignment)}
    has_product = any(LAYERS[name].constants for name in layers)  # the constants are its weights
    is_needed = selection.tier != SMOKE and has_product
    for number in range(settings.rounds_on(assignment.device.info)):
        for arithmetic in ARITHMETICS:
            if is_needed or arithmetic.id in selection.globs:
                yield Trial(Key(BENCHMARK, arithmetic.id, DRIVER_LABEL, number), arithmetic)


def _offered(cases: Iterable[Case], stage: str, assignment: Assignment) -> list[tuple[Case, str]]:
    cases = unique([*cases, *assignment.extra_cases_of(stage)])
    offers = assignment.offers.items()
    return [(case, name) for case in cases for name, offer in offers if offer.includes(case.layer)]
