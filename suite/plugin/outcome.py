"""A run's exit status. It follows from the records, so it covers those before a resume too."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest import ExitCode  # noqa: PT013

from suite.plugin.expectations import Failures
from suite.plugin.settings import Settings
from suite.runs.evidence import thin_evidence, thin_layers
from suite.runs.folder import Run
from suite.runs.record import ARITHMETIC_LAYER, COPY_LAYER, VALIDATION, Record

TROUBLE = ExitCode.INTERNAL_ERROR  # the suite's own error, or the host's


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
    if not records and not missing and not _selects_only_unoffered_layers(run, settings):
        return ExitCode.USAGE_ERROR, ["No case matches these options."]

    lines += failures.remarks
    # Copies and arithmetic peaks only measure the device, so they count only if nothing else ran.
    peaks = COPY_LAYER, ARITHMETIC_LAYER
    layer_records = [record for record in records if record.layer not in peaks] or records
    # A kernel that was validated, but takes none of the benchmark's cases, has still been judged.
    validated_earlier = [] if VALIDATION in settings.stages else run.stage(VALIDATION)
    evidence = [*layer_records, *validated_earlier]
    evidence_gaps = [] if missing else list(_missing_evidence(run, settings, evidence))
    lines += evidence_gaps
    if not missing and not evidence_gaps and VALIDATION in settings.stages:
        lines += [thin_evidence(label, layer, n) for (label, layer), n in thin_layers(run).items()]
    if layer_records and not evidence_gaps and not any(record.ran for record in layer_records):
        first = layer_records[0].headline  # a benchmark, whose only evidence is the validation
        lines.append(f"Nothing was timed: all is unsupported. The first: {first}")
    if failures.unexpected:
        lines.append(f"Failing results: {len(failures.unexpected):,} of {len(records):,}.")
    has_failed = failures.unexpected or failures.has_lost_cases or status == ExitCode.TESTS_FAILED
    return ExitCode.TESTS_FAILED if has_failed or missing or evidence_gaps else ExitCode.OK, lines


def _selects_only_unoffered_layers(run: Run, settings: Settings) -> bool:
    """Whether the options select cases, yet only of layers that no implementation offers."""
    selection, offers = settings.selection, run.setup.offers
    if VALIDATION in settings.stages:
        cases = selection.validation_cases()
    else:
        cases = selection.benchmark_cases(run.setup.device)
    return bool(cases) and not any(
        spec.label not in offers or case.layer in offers[spec.label]  # no entry means all layers
        for case in cases
        for spec in settings.specs
    )


def _missing_evidence(run: Run, settings: Settings, records: list[Record]) -> Iterator[str]:
    """A pass needs evidence: for the run as a whole, and for each of the user's own files."""
    if not any(record.is_evidence for record in records):
        yield f"Nothing was judged: {_why_no_evidence(records)}"
        return
    for spec in settings.specs:
        its_records = [record for record in records if record.impl == spec.label]
        offers_no_layer = run.setup.offers.get(spec.label) == ()  # so it could never be judged
        needs_evidence = spec.is_users_own and (its_records or offers_no_layer)
        if needs_evidence and not any(record.is_evidence for record in its_records):
            yield f"Nothing of {spec.label} was judged: {_why_no_evidence(its_records)}"


def _why_no_evidence(records: list[Record]) -> str:
    if not records:
        return "none of the selected layers is offered."
    reasons = Counter(record.headline for record in records if not record.is_empty)
    if not reasons:
        return "an empty case launches nothing, and so shows nothing."
    # The commonest reasons only repeat what a kernel declares, so the rarest are shown.
    listed = "".join(f"\n{count:6}  {reason}" for reason, count in reasons.most_common()[-8:])
    return f"all is unsupported, or empty. The reasons:{listed}"
