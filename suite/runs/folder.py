"""The run folder: run.json says what was tested, results.jsonl what came of it."""

import gzip
import math
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from suite.errors import InputError
from suite.runs.device import DeviceInfo
from suite.runs.record import DEVICE_LAYERS, Count, Key, Record

FORMAT = 1
SETUP_FILE, RESULTS_FILE = "run.json", "results.jsonl"
# A finished run may have its results gzipped. It can then only be read.
ARCHIVE_FILE, MAX_ARCHIVE_BYTES = f"{RESULTS_FILE}.gz", 256 << 20
# If two drivers give a device the same folder name, the second goes into driver-N/.
REPEAT_PREFIX = "driver-"
# Lists, one on each line, the devices that a command has yet to run. It lies beside the runs.
UNREACHED_FILE = "unreached.txt"
DRIVER_LIBRARY = "the library of the driver"  # a key of Setup.digests
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError, EOFError, zlib.error)
_SHAPE = re.compile(r"(?<=-)(\d+(x\d+)*|scalar)(?=-|$)")
# A product's id holds the shape of x, which ends in K, and then N.
_PRODUCT = re.compile(r"(?<=-)(?P<rows>(\d+x)*)(?P<k>\d+)-n(?P<n>\d+)(?=-|$)")


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str  # the file's name
    name: str
    operator: str
    case: str = ""  # its validation case; empty if it was left out
    timed_case: str = ""  # its benchmark case, which equal nodes share
    why_left_out: str = ""
    multiplications: Count | None = None  # in one run of the model; None where that is unknown


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    suite_version: str
    suite_digest: str
    started: str
    complete: bool = False
    seed: int
    implementations: dict[str, str]  # a digest for each label
    driver_digest: str | None  # of the library given with --driver
    options: dict[str, dict[str, Any]]  # by stage
    system: str
    device: DeviceInfo
    environment: dict[str, str]
    # Runs of the first release lack these.
    name: str = ""  # from --name
    nodes: tuple[Node, ...] = ()  # from --model
    stages: tuple[str, ...] = ()  # all the stages that the command was asked to run
    offers: dict[str, tuple[str, ...]] = {}  # a label's layers; one not listed offers all
    digests: dict[str, str] = {}  # by name: of the user's files, packages, tuning and the driver
    # A digest of each loaded library, under the label of the user's code or under the key "driver".
    libraries: dict[str, dict[str, str]] = {}
    troubles: tuple[str, ...] = ()  # errors of the suite or the host, which left no verdict
    # By stage: lines on the failures that were expected, and on what changed since the baseline.
    expectations: dict[str, tuple[str, ...]] = {}

    def code_of(self, label: str) -> tuple[str | None, str | None]:
        """The digests of a label's code and, for `tuned` or `tuned:OPTIONS`, of its tuning."""
        tuning = self.digests.get("tuning") if label.partition(":")[0] == "tuned" else None
        return self.implementations.get(label), tuning


class _PlannedKeys(msgspec.Struct, frozen=True, tag="plan"):
    keys: list[Key]


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


@dataclass
class Run:
    folder: Path
    setup: Setup
    planned: list[Key]
    records: dict[Key, Record]
    # The devices that the same command was to run next, and never reached.
    unreached: list[str] = field(default_factory=list)

    @property
    def ended(self) -> frozenset[Key]:
        """The trials that get no further round, as keys with round 0."""
        return frozenset(key.in_any_round for key in self.records if self.records[key].ends_rounds)

    @property
    def missing(self) -> list[Key]:
        ended = self.ended
        unrecorded = (key for key in self.planned if key not in self.records)
        return [key for key in unrecorded if key.in_any_round not in ended]

    @property
    def unstarted_stages(self) -> list[str]:
        started_stages = self.setup.options.keys()  # a stage stores its options when it starts
        return [stage for stage in self.setup.stages if stage not in started_stages]

    @property
    def shortfall(self) -> str:
        """What keeps the run from being finished; empty if nothing does."""
        parts = [f"its {stage}" for stage in self.unstarted_stages]
        if missing := len(self.missing):
            parts.insert(0, f"{missing:,} of {len(self.planned):,} planned results")
        parts += [f"the run of {device}" for device in self.unreached]
        if parts:
            return f"it lacks {' and '.join(parts)}"
        return "" if self.setup.complete else "it was stopped before its end"

    def stage(self, name: str) -> list[Record]:
        keys = (key for key in self.planned if key.stage == name)
        return [self.records[key] for key in keys if key in self.records]  # in the plan's order

    def add_plan(self, keys: list[Key]) -> None:
        known = set(self.planned)
        if new := [key for key in keys if key not in known]:
            self._append(_PlannedKeys(new))
            self.planned += new

    def add(self, record: Record) -> None:
        self._append(record)
        self.records[record.key] = record

    def open_for_writing(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / RESULTS_FILE).open("a+b") as file:
            # A kill may have cut the last line off; the next must not be glued to it.
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        self.save_setup(complete=False, troubles=())

    def save_setup(self, **changes: Any) -> None:
        self.setup = msgspec.structs.replace(self.setup, **changes)
        draft = self.folder / f"{SETUP_FILE}.new"
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self.setup)) + b"\n")
        draft.replace(self.folder / SETUP_FILE)

    def _append(self, line: _PlannedKeys | Record) -> None:
        with (self.folder / RESULTS_FILE).open("ab") as file:
            file.write(msgspec.json.encode(line) + b"\n")


def folder_name(device: DeviceInfo) -> str:
    words = f"{device.full_name[:48]} {device.platform[:32]} {device.driver_version[:24]}"
    name = re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-") or "device"
    return f"{name}-{device.ordinal}" if device.ordinal else name


def run_folders(path: Path) -> list[Path]:
    if (path / SETUP_FILE).is_file():
        return [path]
    return sorted(file.parent for file in path.glob(f"*/{SETUP_FILE}"))


def read_runs(path: Path) -> list[Run]:
    """The runs in `path` or directly below it. Raises InputError if there is none."""
    places = [path, *sorted(path.glob(f"{REPEAT_PREFIX}*"))]  # these subfolders may hold runs too
    folders = dict.fromkeys(folder for place in places for folder in run_folders(place))
    if not folders:
        why = f"no {SETUP_FILE} is in it or in its folders" if path.is_dir() else "no such folder"
        raise InputError(f"{path} is no run folder: {why}")
    runs = [read_run(folder) for folder in folders]
    # A stopped command lists the devices that it never got to. They make the last run unfinished.
    if (note := path / UNREACHED_FILE).is_file():
        runs[-1].unreached = note.read_text(encoding="utf-8", errors="replace").splitlines()
    return runs


def is_archived(folder: Path) -> bool:
    return (folder / ARCHIVE_FILE).exists() and not (folder / RESULTS_FILE).exists()


def read_run(folder: Path) -> Run:
    file = folder / SETUP_FILE
    try:
        text = file.read_bytes()
        if (stored_format := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise InputError(f"{folder} has format {stored_format}, and needs a newer clquant")
        run = Run(folder, msgspec.json.decode(text, type=Setup), [], {})  # plan and records follow
        file = folder / (ARCHIVE_FILE if is_archived(folder) else RESULTS_FILE)
        results = _unpacked(file) if is_archived(folder) else file.read_bytes()
    except OSError as error:
        state = "is no run folder" if file.name == SETUP_FILE else "is damaged"
        raise InputError(f"{folder} {state}: {file.name}: {error.strerror or error}") from None
    except _UNREADABLE as error:
        raise InputError(f"{file} is damaged: {error}") from None

    decoder = msgspec.json.Decoder(_PlannedKeys | Record)
    # What follows the last line break is nothing, or a line that a kill cut off.
    for number, line in enumerate(results.split(b"\n")[:-1], 1):
        try:
            entry = decoder.decode(line)
        except _UNREADABLE as error:
            raise InputError(f"{file} is damaged in line {number}: {error}") from None
        if isinstance(entry, _PlannedKeys):
            run.planned += entry.keys
        else:
            run.records[entry.key] = entry
    if not any(record.series for record in run.records.values()):  # so it is of the first release
        run.records = {key: _upgraded(record) for key, record in run.records.items()}
    return run


def _unpacked(place: Path) -> bytes:
    with gzip.open(place) as file:
        if len(text := file.read(MAX_ARCHIVE_BYTES + 1)) > MAX_ARCHIVE_BYTES:
            raise InputError(f"{place} holds over {MAX_ARCHIVE_BYTES >> 20} MiB: unpack it first")
    return text


def _upgraded(record: Record) -> Record:
    """Fills in what a record of the first release lacks. Only here is a shape read from an id."""
    case, timing = record.case, record.timing
    if timing is None or record.layer in DEVICE_LAYERS:
        return record
    if product := _PRODUCT.search(case):
        m, k, n = _elements(product["rows"]), int(product["k"]), int(product["n"])
        # Cases that differ only in size share a series: "…-8x64-n32" is in "…-8xK-nN".
        series = _PRODUCT.sub(r"\g<rows>K-nN", case, count=1)
        size = max(m * k, k * n, m * n)
        timing = msgspec.structs.replace(timing, operations=2 * m * k * n, arithmetic="int8")
    elif match := _SHAPE.search(case):
        rank = match.group().count("x") + 1
        series = _SHAPE.sub(f"rank{rank}", case, count=1)  # "…-8x64" is in "…-rank2"
        size = _elements(match.group())
    else:
        return record
    return msgspec.structs.replace(record, series=series, size=size, timing=timing)


def _elements(shape: str) -> int:
    return math.prod(map(int, re.findall(r"\d+", shape)))
