"""The text file of expected failures that a project commits: `CASE LABEL VERDICT  # comment`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from suite.datasets.case import CALIBRATED, NODE, STORED
from suite.datasets.families import FAMILIES, case_of
from suite.errors import InputError
from suite.report.text import shortened
from suite.runs.record import DEVICE_LAYERS, Record, Verdict

_HEADER = "# The failures that clquant's --baseline expects: CASE LABEL VERDICT  # comment"
_VERDICTS = Verdict.FAIL, Verdict.CRASH, Verdict.TIMEOUT, Verdict.PERMITTED
_COMMENT = re.compile(r"(^|\s)#.*")
_ID_FROM_USERS_FILE = re.compile(rf"-({NODE}|{CALIBRATED}|{STORED})[-_]")
_REFUSAL_IDS = {refusal.id for family in FAMILIES.values() for refusal in family.refusals}
# Bytes that are no UTF-8, as in a comment in Latin-1, are written back as they were read.
_KEEP_BYTES = "surrogateescape"


class Failure(NamedTuple):
    case: str
    label: str
    verdict: Verdict

    @property
    def trial(self) -> tuple[str, str]:  # in any stage and round
        return self.case, self.label

    @property
    def text(self) -> str:
        return " ".join(self)

    def is_shown_by(self, record: Record, exact: bool) -> bool:
        """Whether the trial still fails. A `permitted` line is meant for runs with --exact."""
        return record.fails(exact or self.verdict is Verdict.PERMITTED)


class Line(NamedTuple):
    text: str
    failure: Failure | None = None  # None for a comment or a blank line


RecordsByTrial = Mapping[tuple[str, str], list[Record]]


def failure_of(record: Record) -> Failure:
    return Failure(record.case, label_as_word(record.impl), record.verdict)


def label_as_word(label: str) -> str:
    """`my kernel.py` gets the label my_kernel, so a space in a label stands for an underscore."""
    return "_".join(label.split())


def by_trial(records: Iterable[Record]) -> RecordsByTrial:
    found = defaultdict(list)
    for record in records:
        found[failure_of(record).trial].append(record)
    return dict(found)


def read_lines(path: Path) -> list[Line]:
    text = path.read_text(encoding="utf-8-sig", errors=_KEEP_BYTES)
    if "\0" in text:
        raise InputError(f"{path} is binary or in UTF-16: save it as UTF-8 text")
    lines = []
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        try:
            lines.append(Line(line, _parsed(line)))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return lines


def update(path: Path, records: RecordsByTrial, exact: bool) -> tuple[int, int]:
    """Makes the file agree with these records. Returns how many lines came, and how many went.

    Comments stay, and so do the lines of trials that have no record.
    """

    def still_holds(failure: Failure) -> bool:
        if failure.trial not in records:
            return True
        same_verdict = (one for one in records[failure.trial] if one.verdict is failure.verdict)
        return any(failure.is_shown_by(record, exact) for record in same_verdict)

    old = read_lines(path) if path.exists() else [Line(_HEADER), Line("")]
    lines = [line for line in old if not line.failure or still_holds(line.failure)]
    removed = len(old) - len(lines)
    failing = {failure_of(one): one for own in records.values() for one in own if one.fails(exact)}
    new = sorted(failing.keys() - {line.failure for line in lines})
    for failure in new:
        cause = "; ".join(failing[failure].causes)
        comment = f"  # {shortened(cause, 120)}" if cause else ""
        lines.insert(_place_of(failure, lines), Line(failure.text + comment, failure))
    if new or removed or not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "".join(f"{line.text}\n" for line in lines)
        path.write_text(text, encoding="utf-8", errors=_KEEP_BYTES)
    return len(new), removed


def _place_of(new: Failure, lines: list[Line]) -> int:
    """After the last failure that sorts before it, so that a sorted file stays sorted."""
    for at in reversed(range(len(lines))):
        if (listed := lines[at].failure) and listed < new:
            return at + 1
    first = next((at for at, line in enumerate(lines) if line.failure), None)
    if first is None:
        return len(lines)
    # The first failure keeps the comment above it, unless that is the head of the file.
    blanks = [at for at in range(first) if not lines[at].text.strip()]
    return blanks[-1] + 1 if blanks else first


def _parsed(line: str) -> Failure | None:
    words = _COMMENT.sub("", line).split()
    if not words:
        return None
    if len(words) < 3:
        found = shortened(" ".join(words), 200)
        raise InputError(f"a line is CASE LABEL VERDICT, with spaces between, and not {found!r}")
    case, *label, verdict = words
    if verdict.lower() not in _VERDICTS:
        raise InputError(
            f"the last word is {shortened(verdict, 60)!r}, and must be one of "
            f"{', '.join(_VERDICTS)}. A comment starts with a space and #"
        )
    unquoted_label = " ".join(label).strip("\"'")
    return Failure(_checked_id(case), label_as_word(unquoted_label), Verdict(verdict.lower()))


def _checked_id(text: str) -> str:
    """The id as a run spells it. Whether a probe, a tensor or a node exists, only a run shows."""
    if set(text) & set("*?["):
        raise InputError(f"{shortened(text, 200)} is a glob, but a line names one case")
    layer = text.partition("-")[0]
    is_from_users_file = layer in FAMILIES and _ID_FROM_USERS_FILE.search(text)
    if layer in DEVICE_LAYERS or is_from_users_file or text in _REFUSAL_IDS:
        return text
    try:
        return case_of(text).id
    except InputError as error:
        raise InputError(f"{shortened(text, 200)} names no case: {error}") from None
