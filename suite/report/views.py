"""What the page shows, where that takes more than a template should do."""

import base64
import gzip
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from suite.report.entrants import Entrant, Study
from suite.report.figures import Measurement, grouped
from suite.report.findings import Finding, findings_of
from suite.report.text import one_line, shortened
from suite.runs.record import COPY_LAYER, PROBE_LAYER, VALIDATION, Key, Record, Verdict


@dataclass(frozen=True)
class Cell:
    """The worst of some verdicts."""

    kind: str  # a verdict, or "missing"
    text: str
    counts: str


def verdict_cell(entrant: Entrant, layers: Sequence[str]) -> Cell | None:
    counts = sum((entrant.verdicts.get(layer, Counter()) for layer in layers), Counter[Verdict]())
    missing = sum(entrant.missing[layer] for layer in layers)
    words = [f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict]]
    if not (told := ", ".join(words + [f"{missing:,} missing"] * bool(missing))):
        return None
    judged = counts.total() - counts[Verdict.UNSUPPORTED]
    if failed := [verdict for verdict in Verdict if verdict.fails() and counts[verdict]]:
        return Cell(failed[0], f"{sum(counts[each] for each in failed):,} of {judged:,}", told)
    if missing:
        return Cell("missing", f"{missing:,}", told)
    if counts[Verdict.PERMITTED]:
        return Cell(Verdict.PERMITTED, f"{counts[Verdict.PERMITTED]:,} of {judged:,}", told)
    return Cell(Verdict.EXACT, f"{judged:,}", told) if judged else Cell("unsupported", "", told)


def failing(studies: Sequence[Study]) -> list[tuple[Study, list[str]]]:
    """The runs in which something fails, each with the implementations that do."""
    labels = (
        dict.fromkeys(
            "the driver's built-ins" if record.layer == PROBE_LAYER else record.impl
            for record in study.records
            if record.verdict.fails()
        )
        for study in studies
    )
    return [(study, list(found)) for study, found in zip(studies, labels, strict=True) if found]


def is_short_of_exact(study: Study) -> bool:
    """Whether a stage asked for exact results, and got a permitted one."""
    options = study.run.setup.options
    return any(
        record.verdict is Verdict.PERMITTED and record.layer != PROBE_LAYER
        for record in study.records
        if options.get(record.stage, {}).get("exact")
    )


def changed_code(studies: Sequence[Study]) -> list[str]:
    """The labels that stand for other code in one run than in another."""
    digests = {pair for study in studies for pair in study.run.setup.implementations.items()}
    return sorted(name for name, count in Counter(name for name, _ in digests).items() if count > 1)


def anything_judged(studies: Sequence[Study]) -> bool:
    records = (record for study in studies for record in study.records)
    return any(
        record.is_evidence
        and record.verdict is not Verdict.UNSUPPORTED
        and record.layer != COPY_LAYER
        for record in records
    )


def anything_validated(studies: Sequence[Study]) -> bool:
    return any(study.run.stage(VALIDATION) for study in studies)


def diagnoses(
    studies: Sequence[Study], *, of_failures: bool
) -> list[tuple[str, list[tuple[Study, Finding]]]]:
    """Each cause with all who show it, the commonest first."""
    found = [
        (study, finding)
        for study in studies
        for finding in findings_of(study.records)
        if (finding.verdict.fails() if of_failures else finding.verdict is Verdict.PERMITTED)
    ]
    causes = grouped(found, lambda each: each[1].cause)
    return sorted(causes.items(), key=lambda each: -sum(len(one.records) for _, one in each[1]))


def packed_cases(studies: Sequence[Study]) -> str:
    """The rows of the table of all cases, as cases.js reads them: JSON, gzip, base64."""
    rows = []
    for study in studies:
        measurements = (*study.benchmark.copies, *study.benchmark.measurements)
        rows += [_row(study, record, None) for record in study.run.stage(VALIDATION)]
        rows += [_row(study, each.record, each) for each in measurements]
        rows += [
            (*_names(study, key), "missing", None, None, None, "", "") for key in study.unjudged
        ]
    # The rows of one case stand together, where they compress best.
    cases = grouped(rows, lambda row: row[:2])
    packed = [(*case, [row[2:] for row in found]) for case, found in cases.items()]
    return base64.b64encode(gzip.compress(msgspec.json.encode(packed), 6, mtime=0)).decode()


def _names(study: Study, key: Key) -> tuple[object, ...]:
    return key.stage, shortened(key.case, 300), study.number, shortened(key.impl, 60)


def _row(study: Study, record: Record, measured: Measurement | None) -> tuple[object, ...]:
    numbers: list[float | None] = [None] * 3
    notes = [record.headline or "; ".join(record.causes)]
    if measured and (timing := record.timing):
        numbers = [timing.median_s, timing.gb_per_s, measured.fraction_of_peak]
        notes = [record.group, timing.form, f"{timing.clock} clock", *notes]
    elif measured and measured.wrong_timing:
        numbers[0] = measured.wrong_timing.median_s
        notes = ["the time of a wrong result", *notes]
    return (
        *_names(study, record.key),
        measured.standing if measured else record.verdict.value,
        *(number and float(f"{number:.4g}") for number in numbers),
        shortened("; ".join(filter(None, notes)), 300),
        one_line(record.replay) if record.verdict.fails() else "",
    )
