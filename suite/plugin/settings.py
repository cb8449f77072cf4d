"""A run's options, checked; and the `Assignment`: what the controller tells each worker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from suite.adapters.offer import Offer
from suite.adapters.spec import Spec, parse_specs
from suite.datasets.case import Case
from suite.datasets.families import FAMILIES, case_of
from suite.datasets.family import SMOKE, TIERS
from suite.datasets.selection import Selection
from suite.datasets.shapes import parse_shape
from suite.devices.survey import Device, survey_named
from suite.errors import InputError
from suite.plugin.options import FEWEST_DEFAULT_ROUNDS, MOST_DEFAULT_ROUNDS, MOST_ROUNDS, Options
from suite.runs.device import DeviceInfo
from suite.runs.record import PROBE_LAYER, Key

_LONGEST_TIMEOUT_S, _MOST_REPEATS = 10**7, 100_000
# Rounds are counted from sizes and not from the clock, so that two runs get equally many.
_BUDGET_IN_ELEMENTS = 1 << 33  # for all rounds together
_CASE_OVERHEAD_IN_ELEMENTS = 1 << 23  # the fixed cost of a case, however small it is


@dataclass(frozen=True)
class Settings:
    options: Options
    stages: Sequence[str]
    selection: Selection
    specs: list[Spec]

    @property
    def out(self) -> Path | None:
        return Path(self.options.out).expanduser() if self.options.out else None

    def find_device(self) -> Device:
        found = survey_named(self.options.driver, self.options.agent)
        return found.choose(next(iter(self.options.device), None))

    def rounds_on(self, device: DeviceInfo) -> int:
        if self.options.rounds:
            return self.options.rounds
        if self.selection.tier == SMOKE:
            return FEWEST_DEFAULT_ROUNDS
        cases = self.selection.benchmark_cases(device)
        cost_of_round = sum(_CASE_OVERHEAD_IN_ELEMENTS + case.size for case in cases)
        affordable_rounds = _BUDGET_IN_ELEMENTS // max(cost_of_round, 1)
        return max(FEWEST_DEFAULT_ROUNDS, min(affordable_rounds, MOST_DEFAULT_ROUNDS))

    def stored(self, device: DeviceInfo) -> dict[str, Any]:
        """The options for run.json. It gets shared, so files appear by name and not by path."""
        selection, options = self.selection, self.options
        stored = {
            "tier": selection.tier,
            "layers": selection.layers,
            "cases": selection.globs,
            "shapes": selection.shapes,
            "tensors": [path.name for path in selection.tensor_files],
            "implementations": [spec.label for spec in self.specs],
            "exact": options.exact,
            "case_timeout": options.case_timeout,
            "rounds": self.rounds_on(device),
        }
        if selection.models:
            stored["models"] = {model.name: model.sizes_in_words for model in selection.models}
        if options.repeat > 1:
            stored["repeat"] = options.repeat
        if options.time_failures:
            stored["time_failures"] = True
        return stored


class Assignment(msgspec.Struct, frozen=True):
    device: Device
    variables: dict[str, str]  # the environment variables that a replay needs
    offers: dict[str, Offer]  # by label
    extra_cases: dict[str, list[str]]  # by stage: ids of the cases that were added for manifests
    finished: frozenset[Key]  # stored before pytest started: all workers collect the same tests
    mailboxes: str  # the folder of each worker's `Mailbox`
    # The controller updates these two whenever it starts a worker.
    trials_to_skip: frozenset[Key] = frozenset()  # failed or unsupported in an earlier round
    labels_not_to_diagnose: frozenset[str] = frozenset()  # diagnosing them has killed a worker

    def tuned(self, spec: Spec) -> Spec:
        file = self.offers[spec.label].tuning  # the --tuning file that the controller chose for it
        return replace(spec, tuning=Path(file)) if file else spec

    def extra_cases_of(self, stage: str) -> list[Case]:
        return [case_of(case_id) for case_id in self.extra_cases.get(stage, ())]


def settings_of(options: Options, stages: Sequence[str]) -> Settings:
    if not 0 < options.case_timeout <= _LONGEST_TIMEOUT_S:
        raise InputError(f"--case-timeout {options.case_timeout}: it must be above 0, up to 1e7")
    if not 0 <= options.seed < 1 << 63:
        raise InputError(f"--seed {options.seed}: it must be from 0 to 2^63 - 1")
    if options.rounds is not None and not 1 <= options.rounds <= MOST_ROUNDS:
        raise InputError(f"--rounds {options.rounds}: it must be from 1 to {MOST_ROUNDS}")
    if not 1 <= options.repeat <= _MOST_REPEATS:
        raise InputError(f"--repeat {options.repeat}: it must be from 1 to {_MOST_REPEATS:,}")
    if options.resume and not options.out:
        raise InputError("--resume needs --out, to name the run")
    selection, specs = _selection_of(options), parse_specs(options.impl)
    if options.agent and options.driver:
        raise InputError("--driver names a file here: give the agent's driver as its argument")
    of_host = [spec.text for spec in specs if not (spec.has_kernels or spec.kind.is_bridge)]
    if options.agent and of_host:
        raise InputError(
            f"--impl {of_host[0]} would run here, and not on the agent's device: --agent takes "
            "tuned, stock, manifests and bridges, such as the one that `clquant bridge ggml` writes"
        )
    return Settings(options, stages, selection, specs)


def _selection_of(options: Options) -> Selection:
    if options.tier not in TIERS:
        raise InputError(f"--tier {options.tier}: the tiers are {', '.join(TIERS)}")
    known = [*FAMILIES, PROBE_LAYER]
    for layer in options.layer:
        if layer not in known:
            raise InputError(f"--layer {layer}: unknown layer. The layers are {', '.join(known)}")
    tensors = tuple(dict.fromkeys(Path(name).expanduser() for name in options.tensors))
    models = tuple(dict.fromkeys(Path(name).expanduser() for name in options.model))
    # Beside a model, --shape sizes its inputs and makes no cases of its own.
    shapes = () if models else tuple(map(parse_shape, options.shape))
    layers, globs = tuple(options.layer), tuple(options.case)
    model_shapes = tuple(options.shape) if models else ()
    return Selection(options.tier, layers, globs, shapes, tensors, models, model_shapes)
