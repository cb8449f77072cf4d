"""A run's exit status. It follows from the records, so it covers those before a resume too.

A pass needs *evidence*: a record of a case that was judged, and was neither unsupported nor empty.
"""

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
    all_records = failures.records
    unfinished = {key.in_any_round for key in run.missing if key.stage in settings.stages}
    lines = [
        f"No verdict ({count:,} times): {trouble}" if count > 1 else f"No verdict: {trouble}"
        for trouble, count in Counter(troubles).most_common(5)
    ]
    if unfinished:
        lines.append(
            f"Incomplete: {len(unfinished)} cases did not finish. "
            f"The same command with `--out {run.folder.parent} --resume` finishes them."
        )
    if troubles:
        return TROUBLE, lines
    if status not in (ExitCode.OK, ExitCode.TESTS_FAILED, ExitCode.NO_TESTS_COLLECTED):
        return status, lines
    # If cases match but no implementation offers their layers, that is missing evidence, below.
    if not all_records and not unfinished and not _selects_only_unoffered_layers(run, settings):
        return ExitCode.USAGE_ERROR, ["No case matches these options."]

    lines += failures.remarks
    # Copies and arithmetic peaks only measure the device, so they count only if nothing else ran.
    peaks = COPY_LAYER, ARITHMETIC_LAYER
    layer_records = [record for record in all_records if record.layer not in peaks] or all_records
    # An incomplete run fails anyway, so only a complete one is checked for evidence.
    evidence_gaps = [] if unfinished else list(_missing_evidence(run, settings, layer_records))
    if evidence_gaps:
        lines += evidence_gaps
    else:
        lines += _warnings(run, settings, layer_records, is_complete=not unfinished)
    if failures.unexpected:
        lines.append(f"Failing results: {len(failures.unexpected):,} of {len(all_records):,}.")
    # A lost case is one that ran in the baseline and no longer does.
    has_failed = failures.unexpected or failures.has_lost_cases or status == ExitCode.TESTS_FAILED
    if has_failed or unfinished or evidence_gaps:
        return ExitCode.TESTS_FAILED, lines
    return ExitCode.OK, lines


def _warnings(run: Run, settings: Settings, records: list[Record], is_complete: bool) -> list[str]:
    lines = []
    if is_complete and VALIDATION in settings.stages:
        lines += [thin_evidence(label, layer, n) for (label, layer), n in thin_layers(run).items()]
    # Only a benchmark can have evidence although nothing ran: that of an earlier validation.
    if records and not any(record.ran for record in records):
        lines.append(f"Nothing was timed: all is unsupported. The first: {records[0].headline}")
    return lines


def _selects_only_unoffered_layers(run: Run, settings: Settings) -> bool:
    """Whether the options select cases, yet only of layers that no implementation offers."""
    selected_layers = _selected_layers(run, settings)
    for spec in settings.specs:
        offered_layers = run.setup.offers.get(spec.label, selected_layers)  # no entry means all
        if selected_layers.intersection(offered_layers):
            return False
    return bool(selected_layers)


def _selected_layers(run: Run, settings: Settings) -> set[str]:
    if VALIDATION in settings.stages:
        cases = settings.selection.validation_cases()
    else:
        cases = settings.selection.benchmark_cases(run.setup.device)
    return {case.layer for case in cases}


def _missing_evidence(run: Run, settings: Settings, records: list[Record]) -> Iterator[str]:
    """A pass needs evidence: for the run as a whole, and for each user's implementation."""
    if VALIDATION not in settings.stages:  # a benchmark may rely on an earlier validation
        records = [*records, *run.stage(VALIDATION)]
    if not any(record.is_evidence for record in records):
        yield f"Nothing was judged: {_why_no_evidence(records)}"
        if not records:
            yield f"  The cases are of {', '.join(sorted(_selected_layers(run, settings)))}."
            for label, layers in run.setup.offers.items():
                yield f"  {label} offers {', '.join(layers) or 'no layer'}."
        return
    for spec in settings.specs:
        its_records = [record for record in records if record.impl == spec.label]
        offers_no_layer = run.setup.offers.get(spec.label) == ()
        # A user's implementation needs evidence if it had any trial, or offers no layer at all.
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
