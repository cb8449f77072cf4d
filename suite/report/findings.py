"""What the verdicts say in sum: cases grouped by their cause, and what the probes found."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from suite.report.figures import grouped
from suite.runs.record import EITHER, PROBE_LAYER, Record, Verdict

_BEST_TO_WORST = ("unsupported", "exact", "permitted", "timeout", "crash", "fail")


@dataclass(frozen=True)
class Finding:
    impl: str
    verdict: Verdict
    cause: str
    records: list[Record]

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(record.layer for record in self.records))

    @property
    def example(self) -> Record:
        """The case in which the least else goes wrong."""
        return min(self.records, key=lambda record: len(record.causes))


def findings_of(records: Sequence[Record]) -> list[Finding]:
    """Failures first, and then the commonest."""
    support = Counter(
        (record.impl, _rule(name))
        for record in records
        for cause in record.causes
        for name in cause.split(EITHER)
    )
    groups: dict[tuple[str, Verdict, str], list[Record]] = defaultdict(list)
    for record in records:
        if record.verdict.fails():
            causes = record.causes or ("no diagnosis",)
        else:
            causes = () if record.layer == PROBE_LAYER else record.causes
        for cause in causes:
            likeliest = max(cause.split(EITHER), key=lambda name: support[record.impl, _rule(name)])
            groups[record.impl, record.verdict, likeliest].append(record)
    findings = [Finding(*key, found) for key, found in groups.items()]
    return sorted(findings, key=lambda each: (not each.verdict.fails(), -len(each.records)))


def profile_of(records: Sequence[Record]) -> dict[str, Record]:
    """For each topic of the probes, the worst that was found."""
    probes = (record for record in records if record.layer == PROBE_LAYER)
    topics = grouped(probes, lambda record: record.case.partition("-")[2].partition("-")[0])
    return {topic: max(found, key=severity) for topic, found in topics.items()}


def severity(record: Record) -> int:
    return _BEST_TO_WORST.index(record.verdict)


def _rule(name: str) -> str:
    """A cause without the place where it applies."""
    return name.partition(", ")[0]
