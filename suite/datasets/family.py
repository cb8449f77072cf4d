"""A family is the layers that belong together. It lists their cases."""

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


@dataclass(frozen=True)
class Family:
    case_types: Mapping[str, type[Case]]  # by layer
    # By tier, the cases that it adds to the tiers before it.
    validation: Mapping[str, Callable[[], Iterable[Case]]]
    # The benchmark's sweep over sizes: regular cases of so many elements, a power of two.
    sweep: Callable[[int], Iterable[Case]]
    # By tier, what the benchmark adds at the sweep's largest size. Each case names its group.
    benchmark: Mapping[str, Callable[[int], Iterable[Case]]] = field(default_factory=dict)
    # Takes its place on a GPU that needs large batches to be busy.
    large_gpu_benchmark: Mapping[str, Callable[[int], Iterable[Case]]] | None = None
    # Cases of every kind, the usual kinds first. The first of each kind is the one to time.
    of_shape: Callable[[Shape], Iterable[Case]] = lambda shape: ()
    of_tensor: Callable[[StoredTensor], Iterable[Case]] = lambda tensor: ()
    refusals: Sequence[Refusal] = ()
    # By layer, the axes from which `quick` and `full` get further cases.
    spaces: Mapping[str, Space] = field(default_factory=dict)
    # For a case on a user's tensor, others on the same weights that meet every path and option.
    around_tensor: Callable[[Case], Iterable[Case]] = lambda case: ()

    def benchmark_cases(self, tier: str, count: int, *, is_large_gpu: bool) -> Iterable[Case]:
        by_tier = (is_large_gpu and self.large_gpu_benchmark) or self.benchmark
        return by_tier[tier](count) if tier in by_tier else ()


def tiers_up_to(tier: str) -> Sequence[str]:
    return TIERS[: TIERS.index(tier) + 1]
