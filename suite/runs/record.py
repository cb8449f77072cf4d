"""One result, as it is stored."""

import enum
import math
import statistics
from typing import Annotated, NamedTuple

import msgspec

VALIDATION, BENCHMARK = STAGES = ("validation", "benchmark")
# Records about the device itself have these in the place of a layer.
COPY_LAYER, ARITHMETIC_LAYER, PROBE_LAYER = DEVICE_LAYERS = ("copy", "arithmetic", "builtins")
# Groups of benchmark cases. Awkward cases have odd shapes, such as rows of 33, or rarer types.
REGULAR_GROUP, AWKWARD_GROUP = "regular", "awkward"
ORDINARY, EXTREME = "ordinary", "extreme"  # data; extreme values occur in no real model
# Symptoms. A cause that says how an output is wrong, and not why, is "SYMPTOM" or "SYMPTOM: PLACE".
WRONG_VALUES, NOT_FINITE, NEVER_WRITTEN = "wrong values", "NaN or infinite", "never written"
LOST_INPUTS = "inputs are lost"  # some input elements have no effect on the output
SYMPTOMS = (WRONG_VALUES, NOT_FINITE, NEVER_WRITTEN, LOST_INPUTS)
CANNOT_START = "cannot start"

# Limits on stored values, which msgspec checks on reading.
Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
_Stage = Annotated[str, msgspec.Meta(pattern=f"^({'|'.join(STAGES)})$")]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Sample = Annotated[float, msgspec.Meta(ge=1e-12, le=1e9)]
_Error = Annotated[float, msgspec.Meta(ge=0)]


class Verdict(enum.StrEnum):
    EXACT = "exact"
    PERMITTED = "permitted"
    FAIL = "fail"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"

    def fails(self, exact: bool = False) -> bool:
        if self is Verdict.PERMITTED:
            return exact
        return self not in (Verdict.EXACT, Verdict.UNSUPPORTED)


class Key(NamedTuple):
    stage: _Stage
    case: str
    impl: str
    round: Count = 0

    @property
    def in_any_round(self) -> "Key":  # the key with its round set to 0
        return self._replace(round=0)

    @property
    def layer(self) -> str:
        return self.case.partition("-")[0]


class KernelSizes(msgspec.Struct, frozen=True):
    entry: str
    options: tuple[str, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    seconds: _Seconds = 0.0  # the median of this launch alone; 0 where the device cannot tell


class Timing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    clock: str  # "device" or "wall"
    clock_note: str = ""  # why a device's own timer was not used
    samples_s: Annotated[tuple[_Sample, ...], msgspec.Meta(min_length=1)]
    wall_s: _Seconds  # the median of the same runs, as the host saw them
    bytes: Count  # the least that the layer must read and write
    footprint_bytes: Count  # all tensors, each once
    operations: Count = 0  # of a product: two for each multiply-add
    arithmetic: str = ""  # the type of those operations, such as "int8"
    build_s: _Seconds = 0.0
    first_run_s: _Seconds = 0.0
    upload_s: _Seconds = 0.0
    download_s: _Seconds = 0.0
    is_cold: bool = False  # the cache was evicted before each run
    kernels: tuple[KernelSizes, ...] = ()
    form: str = ""  # how a peer runs the layer, in its own words
    is_chain: bool = False  # that form is several operators in a row, with no compiler to fuse them

    @property
    def median_s(self) -> float:
        return statistics.median(self.samples_s)

    @property
    def gb_per_s(self) -> float:
        return self.bytes / self.median_s / 1e9


class RoundTrip(msgspec.Struct, frozen=True):
    """The error of a user's tensor, quantized and restored, over its finite elements."""

    tensor: str
    max_error: _Error
    rms_error: _Error
    signal_rms: _Error
    codes: str = ""  # describes the quantized type and layout, if the layer has several

    @property
    def signal_to_noise_db(self) -> float:
        return 20 * math.log10(self.signal_rms / self.rms_error) if self.rms_error else math.inf


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="record"):
    stage: _Stage
    case: str
    impl: str
    round: Count = 0
    verdict: Verdict
    group: str = ""  # of a benchmark case: "regular", "awkward" or a model's name
    series: str = ""  # the same for benchmark cases that differ only in size
    size: Count = 0  # of a benchmark case: the elements of its largest tensor
    input_digest: str = ""
    is_empty: bool = False  # the case has no output, so a pass shows nothing
    is_unavoidable: bool = False  # permitted, by rules that even `--exact` lets pass
    is_expected: bool = False  # a failure that the baseline has, or a known one of the driver
    elements: Count = 0
    mismatches: Count = 0
    max_error: _Error = 0.0  # among mismatches that are finite on both sides
    is_in_codes: bool = False  # the wrong outputs are quantized, so max_error counts codes
    nans: Count = 0  # wrong outputs that should have been finite
    infinities: Count = 0
    data: str = ""  # a failure's inputs: "ordinary", or "extreme" if no real model has such values
    traits: tuple[str, ...] = ()  # the case's path and options, in phrases
    arithmetics: tuple[str, ...] = ()  # the declared arithmetics that the result agrees with
    kernels: tuple[str, ...] = ()  # the OpenCL kernels that were launched for the case
    # These two come from the trace, so only bridges and Python files have them.
    made_kernels: tuple[str, ...] = ()  # those that the runtime has made since its previous record
    failed_in: tuple[str, ...] = ()  # of a failure: the kernels of the run that went wrong
    causes: tuple[str, ...] = ()
    likely_cause: str = ""  # an unconfirmed guess at the cause, where diagnosis found no sure one
    detail: str = ""  # the first line is a summary
    replay: str = ""  # the command line that runs this trial again
    timing: Timing | None = None
    at_s: _Seconds = 0.0  # when a copy-rate test ran, in seconds since the benchmark began
    round_trip: RoundTrip | None = None

    @property
    def key(self) -> Key:
        return Key(self.stage, self.case, self.impl, self.round)

    @property
    def layer(self) -> str:
        return self.key.layer

    def fails(self, exact: bool = False) -> bool:
        """With `exact`, a permitted difference fails too, unless its rule is exempt from that."""
        return self.verdict.fails(exact and not self.is_unavoidable)

    @property
    def ran(self) -> bool:
        """True for a stand-in too, whose record has the verdict UNSUPPORTED and a timing."""
        return self.verdict is not Verdict.UNSUPPORTED or self.timing is not None

    @property
    def is_evidence(self) -> bool:
        return self.ran and not self.is_empty  # a case without output cannot show a fault

    @property
    def ends_rounds(self) -> bool:
        return self.timing is None  # it failed or is unsupported, so it gets no further round

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]


def record_for(key: Key, verdict: Verdict, **fields: object) -> Record:
    return Record(**key._asdict(), verdict=verdict, **fields)  # type: ignore[arg-type]
