"""A family is a set of layers that share their code. `Family` lists all of their cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from suite.datasets.case import Case
from suite.datasets.covering import Space
from suite.datasets.files import StoredTensor
from suite.tensor.info import TensorInfo
from suite.tensor.types import Shape

SMOKE, QUICK, FULL, EXHAUSTIVE = TIERS = ("smoke", "quick", "full", "exhaustive")


@dataclass(frozen=True)
class Refusal:
    """A configuration that an operator's `validate` must refuse, with `word` in its reason."""

    layer: str
    name: str
    operator: str
    infos: tuple[TensorInfo, ...]
    word: str
    options: Mapping[str, object] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.layer}-refuses-{self.name}"


def refusal_maker(layer: str, operator: str, **usual_options: object) -> Callable[..., Refusal]:
    def refusal(name: str, word: str, *infos: TensorInfo, **options: object) -> Refusal:
        return Refusal(layer, name, operator, infos, word, usual_options | options)

    return refusal


@dataclass(frozen=True)
class Family:
    case_types: Mapping[str, type[Case]]  # by layer
    # By tier, the cases that it adds to the tiers before it.
    validation: Mapping[str, Callable[[], Iterable[Case]]]
    # The benchmark's sweep over sizes: the regular cases for an element count, a power of two.
    sweep: Callable[[int], Iterable[Case]]
    # By tier, a function from the sweep's largest element count to further cases to time.
    benchmark: Mapping[str, Callable[[int], Iterable[Case]]] = field(default_factory=dict)
    # By tier, what replaces `benchmark` on a GPU that needs large batches to be busy.
    large_gpu_benchmark: Mapping[str, Callable[[int], Iterable[Case]]] = field(default_factory=dict)
    # For --shape: cases of every kind, usual kinds first. The first of a kind is the one timed.
    of_shape: Callable[[Shape], Iterable[Case]] = lambda shape: ()
    of_tensor: Callable[[StoredTensor], Iterable[Case]] = lambda tensor: ()
    refusals: Sequence[Refusal] = ()
    # By layer, the lists of sizes and options whose combinations add cases to `quick` and `full`.
    spaces: Mapping[str, Space] = field(default_factory=dict)

    def benchmark_cases(self, tier: str, count: int, *, is_large_gpu: bool) -> Iterable[Case]:
        by_tier = {**self.benchmark, **self.large_gpu_benchmark} if is_large_gpu else self.benchmark
        return by_tier[tier](count) if tier in by_tier else ()


def tiers_up_to(tier: str) -> Sequence[str]:
    return TIERS[: TIERS.index(tier) + 1]
