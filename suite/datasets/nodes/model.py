"""Reads the files that --model names, and makes a case of each node that a layer covers."""

import functools
import importlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from suite.datasets.case import Case
from suite.datasets.files import label_of, reading
from suite.datasets.files.paths import distinct_names, each_once
from suite.datasets.nodes.case import NodeCase, node_case
from suite.datasets.nodes.dimensions import Dimensions
from suite.datasets.nodes.graphs import NO_LAYER, NO_MATRIX, ON_FLOATS, ModelGraph
from suite.datasets.nodes.operations import with_arithmetic
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.blocks.operands import ARITHMETICS
from suite.runs.folder import Node

# Each kind of model has a module of that name here, and may need `pip install clquant[KIND]`.
_KINDS = ("onnx", "tflite", "gguf")
_COMMON_REASONS = NO_LAYER, ON_FLOATS, NO_MATRIX  # any model has nodes that are left out for these
_MOST_MULTIPLICATIONS = (1 << 63) - 1  # the largest count that a run's results can store


@dataclass(frozen=True)
class Model:
    path: Path
    name: str
    graph: ModelGraph
    dimensions: Dimensions
    cases: dict[int, NodeCase]  # by the node's position
    arithmetic: str  # that the user chose, if any

    @property
    def notes(self) -> Iterator[str]:
        if self.dimensions.assumed:
            yield f"{self.name}: {self.sizes_in_words}"
        if self.graph.note:
            yield f"{self.name}: {self.graph.note}"
        if self.path.suffix.lower() == ".gguf" and not self.arithmetic:
            yield (
                f"{self.name}: int8 arithmetic is assumed. For kernels in another, "
                "put :arithmetic=float16 or :arithmetic=float32 after the file's name"
            )

    @property
    def sizes_in_words(self) -> str:  # the shapes given to the inputs with dynamic dimensions
        sizes = self.dimensions.shapes.items()
        text = ", ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in sizes)
        return f"{text} (1 is assumed; --shape sets it)" if self.dimensions.assumed else text

    def timed_cases(self, admits: Callable[[Case], bool]) -> dict[int, NodeCase]:
        """For each selected node's position, the case to time. Nodes of equal work share one."""
        first_by_work: dict[Case, NodeCase] = {}  # a case's `work` omits its name and its values
        selected = ((at, case) for at, case in self.cases.items() if admits(case))
        return {at: first_by_work.setdefault(case.work, case) for at, case in selected}

    def nodes(self, admits: Callable[[Case], bool]) -> Iterator[Node]:
        timed_cases = self.timed_cases(admits)
        for at, node in enumerate(self.graph.nodes):
            case = self.cases[at].id if at in self.cases else ""
            timed = timed_cases[at].id if at in timed_cases else case
            count = node.multiplications
            if count is not None and not 0 <= count <= _MOST_MULTIPLICATIONS:
                count = None  # a run's results cannot store such a count, so it is called unknown
            yield Node(self.name, node.name, node.operator, case, timed, node.why_left_out, count)


def read_models(given: Sequence[Path], words: tuple[str, ...]) -> list[Model]:
    """Reads the models, each given as FILE[:arithmetic=NAME]. `words` are the values of --shape."""
    arithmetics = dict(map(_path_and_arithmetic, given))
    paths = each_once(arithmetics.keys())
    names, stem_counts = distinct_names(paths), Counter(path.stem for path in paths)
    models: list[Model] = []
    for path in paths:
        is_part_of_earlier_model = any(path in earlier.graph.other_files for earlier in models)
        if not is_part_of_earlier_model:
            # The label goes into case ids, so files of equal stems take their distinct names.
            label = names[path].replace("/", ".") if stem_counts[path.stem] > 1 else path.stem
            with reading(path):
                status = path.stat()
            version = status.st_mtime_ns, status.st_size  # so that `_model` caches no stale file
            models.append(_model(path, names[path], label, words, arithmetics[path], version))
    for option in models[0].dimensions.words:  # each --shape must be used by at least one model
        if not any(option in model.dimensions.used for model in models):
            inputs = models[0].dimensions.about_inputs()
            raise InputError(f"--shape {option} fits no input that is still open. {inputs}")
    return models


@functools.lru_cache(maxsize=8)
def _model(
    path: Path, name: str, label: str, words: tuple[str, ...], arithmetic: str, version: object
) -> Model:
    """Reads one model. `version` only keeps the cache from serving a file that has changed."""
    dimensions, reader = Dimensions(words), _reader_for(path)
    with reading(path):
        graph: ModelGraph = reader.graph_of(path, dimensions)
    cases = {
        at: node_case(with_arithmetic(node.operation, arithmetic), f"{label_of(label)}.{at}", path)
        for at, node in enumerate(graph.nodes)
        if node.operation
    }
    if not cases:
        raise InputError(f"{path} has nothing to judge: {_why_nothing(graph)}")
    offered = (LAYERS[case.layer].choices.get("arithmetic", ()) for case in cases.values())
    if arithmetic and not any(arithmetic in names for names in offered):
        raise InputError(f"{path} has no node whose layer takes the arithmetic {arithmetic}")
    return Model(path, name, graph, dimensions, cases, arithmetic)


def _path_and_arithmetic(given: Path) -> tuple[Path, str]:
    """Splits FILE:arithmetic=NAME. Without that option the arithmetic is empty."""
    path, option, arithmetic = str(given).partition(":arithmetic=")
    if option and arithmetic not in ARITHMETICS:
        raise InputError(f"--model {given}: the arithmetics are {', '.join(ARITHMETICS)}")
    return Path(path), arithmetic


def _reader_for(path: Path) -> ModuleType:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _KINDS or path.is_dir():
        hint = ". For tensors without a graph, use --tensors"
        raise InputError(f"--model {path}: a model is an .onnx, .tflite or .gguf file{hint}")
    try:
        return importlib.import_module(f"{__package__}.{kind}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"--model {path} needs the Python package {error.name}, which the extra "
            f"`{kind}` brings: pip install 'clquant[{kind}]', or '.[{kind}]' in a clone"
        ) from None


def _why_nothing(graph: ModelGraph) -> str:
    reasons = Counter(node.why_left_out for node in graph.nodes)
    if specific := [(why, n) for why, n in reasons.most_common() if why not in _COMMON_REASONS]:
        listed = "; ".join(f"{count:,} because {why}" for why, count in specific[:3])
        note = f". Also, {graph.note}" if graph.note else ""
        return f"all of its {len(graph.nodes):,} nodes are left out, {listed}{note}"
    if ON_FLOATS in reasons and not graph.has_codes:
        return "it is a float model. Quantize it first"
    uncovered = (node.operator for node in graph.nodes if node.why_left_out == NO_LAYER)
    operators = ", ".join(list(dict.fromkeys(uncovered))[:5]) or "it has none"
    if ON_FLOATS in reasons:
        return f"some of its nodes compute on floats, and no layer covers the others ({operators})"
    return f"no layer covers any of its operators ({operators})"
