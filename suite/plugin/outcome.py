"""A run's exit status. It follows from the records, so it covers those before a resume too."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest import ExitCode  # noqa: PT013

from suite.plugin.expectations import Failures
from suite.plugin.settings import Settings
from suite.runs.evidence import thin_evidence, thin_layers
from suite.runs.folder import Run
from suite.runs.record import DEVICE_LAYERS, PROBE_LAYER, VALIDATION, Record

# The suite's own error, or the host's.
TROUBLE = ExitCode.INTERNAL_ERROR


def outcome_of(
    run: Run, settings: Settings, failures: Failures, troubles: Sequence[str], status: int
) -> tuple[int, list[str]]:
    """Takes pytest's own exit status. Returns the run's, and the lines that explain it."""
    records = failures.records
    missing = {key.in_any_round for key in run.missing if key.stage in settings.stages}
    lines = [
        f"No verdict ({count:,} times): {trouble}" if count > 1 else f"No verdict: {trouble}"
        for trouble, count in Counter(troubles).most_common(5)
    ]
    if missing:
        lines.append(
            f"Incomplete: {len(missing)} cases did not finish. "
            f"The same command with `--out {run.folder.parent} --resume` finishes them."
        )
    if troubles:
        return TROUBLE, lines
    if status not in (ExitCode.OK, ExitCode.TESTS_FAILED, ExitCode.NO_TESTS_COLLECTED):
        return status, lines
    if not records and not missing and not _is_unoffered(run, settings):
        return ExitCode.USAGE_ERROR, ["No case matches these options."]

    lines += failures.remarks
    # The copies and arithmetic peaks only measure the device, so they are no evidence of a layer.
    peaks = set(DEVICE_LAYERS) - {PROBE_LAYER}
    of_layers = [record for record in records if record.layer not in peaks] or records
    # A kernel that was validated, but takes none of the benchmark's cases, has still been judged.
    validated_earlier = [] if VALIDATION in settings.stages else run.stage(VALIDATION)
    unproven = [] if missing else list(_unproven(run, settings, [*of_layers, *validated_earlier]))
    lines += unproven
    if not missing and not unproven and VALIDATION in settings.stages:
        lines += [thin_evidence(*key, count) for key, count in thin_layers(run).items()]
    if of_layers and not unproven and not any(record.ran for record in of_layers):
        lines.append(f"Nothing was timed: all is unsupported. The first: {of_layers[0].headline}")
    if failures.unexpected:
        lines.append(f"Failing results: {len(failures.unexpected):,} of {len(records):,}.")
    has_failed = failures.unexpected or failures.has_lost_cases or status == ExitCode.TESTS_FAILED
    return (ExitCode.TESTS_FAILED if has_failed or missing or unproven else ExitCode.OK), lines


def _is_unoffered(run: Run, settings: Settings) -> bool:
    """Whether the options select cases, yet only of layers that no implementation offers."""
    selection, offers = settings.selection, run.setup.offers
    if VALIDATION in settings.stages:
        cases = selection.validation_cases()
    else:
        cases = selection.benchmark_cases(run.setup.device)
    return bool(cases) and not any(
        case.layer in offers.get(spec.label, [case.layer])
        for case in cases
        for spec in settings.specs
    )


def _unproven(run: Run, settings: Settings, records: list[Record]) -> Iterator[str]:
    """A pass needs evidence: for the run as a whole, and for each of the user's own files."""
    if not any(record.is_evidence for record in records):
        yield f"Nothing was judged: {_why_no_evidence(records)}"
        return
    for spec in settings.specs:
        own = [record for record in records if record.impl == spec.label]
        is_asked = bool(own) or run.setup.offers.get(spec.label) == ()
        if spec.is_users_own and is_asked and not any(record.is_evidence for record in own):
            yield f"Nothing of {spec.label} was judged: {_why_no_evidence(own)}"


def _why_no_evidence(records: list[Record]) -> str:
    if not records:
        return "none of the selected layers is offered."
    reasons = Counter(record.headline for record in records if not record.is_empty)
    if not reasons:
        return "an empty case launches nothing, and so shows nothing."
    # The commonest reasons only repeat what a kernel declares, so the rarest are shown.
    listed = "".join(f"\n{count:6}  {reason}" for reason, count in reasons.most_common()[-8:])
    return f"all is unsupported, or empty. The reasons:{listed}"
