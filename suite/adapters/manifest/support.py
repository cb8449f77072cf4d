"""Which cases a manifest says that its kernel takes."""

import ast
from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from suite.adapters.interface import Problem, outline_of
from suite.adapters.manifest.expressions import evaluate
from suite.adapters.manifest.names import names_for
from suite.adapters.manifest.schema import (
    CHOICE_KEYS,
    Manifest,
    ManifestTable,
    Values,
    listed,
    type_named,
)
from suite.adapters.manifest.scope import Scope
from suite.datasets.case import Case
from suite.errors import InputError, UnsupportedError
from suite.reference.layer import Tensors
from suite.runs.device import DeviceInfo
from suite.tensor.info import info_of
from suite.tensor.packing import is_packed
from suite.tensor.types import FLOATS


def undeclared(table: ManifestTable, problem: Problem) -> Iterator[str]:
    """A reason for each type, option or rank of the case that the manifest does not list."""
    supports = table.supports
    given, arguments = problem.call.parameters, problem.layer.arguments.parameters
    source = problem.call.inputs[problem.layer.source]
    target = problem.outputs[problem.layer.result]
    for name, types in supports.types_by_input(problem.layer).items():
        if (dtype := problem.call.inputs[name].dtype) not in map(type_named, types):
            which = f".{name}" if isinstance(supports.input_types, dict) else ""
            yield f"supports.input_types{which} has no {dtype.name}"
    if supports.output_types and target.dtype not in map(type_named, supports.output_types):
        yield f"supports.output_types has no {target.dtype.name}"
    for name, key in CHOICE_KEYS.items():
        if name in arguments:
            value = str(given.get(name, arguments[name].default)).lower()
            key = "computes_in" if name == "arithmetic" and supports.computes_in else key
            if value not in map(str.lower, getattr(supports, key)):
                yield f"supports.{key} has no {value}"
    if "block_size" in given and not supports.blocks:
        yield "supports.blocks is not set"
    if "axis" in names_for(problem.layer):
        axis = given["axis"] % source.ndim if "axis" in given else None
        spellings = ["tensor"] if axis is None else ["any", axis, axis - source.ndim]
        if not any(spelling in supports.axes for spelling in spellings):
            yield f"supports.axes has no {'tensor' if axis is None else axis}"
    for name, storage in table.tensors.items():
        info = problem.outputs.get(name) or info_of(problem.call.inputs[name])
        if storage.axes and len(storage.axes) != len(info.shape):
            yield f"tensors.{name}.order is for {len(storage.axes)} axes"
        if is_packed(info):
            yield f"tensors.{name} cannot arrange {info.dtype.name}, which is packed flat"


class ManifestDeclaration:
    """Tells from a case alone how near it is to what the manifest takes."""

    def __init__(self, manifest: Manifest, device: DeviceInfo, seed: int) -> None:
        self._manifest, self._device, self._seed = manifest, device, seed
        self.layer, self._supports = manifest.table.layer, manifest.table.supports
        trees = [
            ast.parse(str(condition).strip(), mode="eval").body
            for condition in listed(self._supports.when)
        ]
        self._conditions = [ast.unparse(part) for tree in trees for part in _conjuncts(tree)]
        named = [ast.parse(str(expression).strip()) for expression in manifest.table.let.values()]
        nodes = [node for tree in (*trees, *named) for node in ast.walk(tree)]
        literals = map(_literal, nodes)
        self.literals: Sequence[object] = [literal for literal in literals if literal is not None]

    def distance(self, case: Case) -> int:
        """0 if the manifest takes the case, 1 if only its values are ruled out, and else more."""
        if unmet := self._unmet(case):
            return unmet + 1
        try:
            for draw in range(case.draws) if self._supports.values != Values() else ():
                require_values(self._supports.values, case.call(self._seed, draw).inputs)
        except UnsupportedError:
            return 1
        return 0

    def may_take_other_sizes(self, case: Case) -> bool:
        return not any(undeclared(self._manifest.table, outline_of(case)))

    def takes(self, case: Case) -> bool:
        """Whether the manifest declares the case. Its limits on values are not checked."""
        return not self._unmet(case)

    def _unmet(self, case: Case) -> int:
        """Counts the conditions from the first that fails on, since one may guard the next."""
        problem, left = outline_of(case), len(self._conditions)
        if reasons := list(undeclared(self._manifest.table, problem)):
            return left + len(reasons)
        try:
            values = Scope(self._manifest.table, problem, self._device).values
            for condition in self._conditions:
                if not evaluate(condition, values):
                    return left
                left -= 1
        except InputError:
            return max(left, 1)
        return 0


def _literal(node: ast.AST) -> object:
    if not isinstance(node, ast.Constant | ast.Tuple | ast.List):
        return None
    try:
        value = ast.literal_eval(node)
    except ValueError:
        return None
    return tuple(value) if isinstance(value, list) else value


def _conjuncts(tree: ast.expr) -> list[ast.expr]:
    is_and = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    return tree.values if is_and else [tree]  # type: ignore[attr-defined]


def require_values(limits: Values, inputs: Tensors) -> None:
    if limits == Values():
        return
    for name, tensor in inputs.items():
        if limits.of and name not in limits.of:
            continue
        with np.errstate(invalid="ignore"):
            x = tensor.astype(np.float32)
            least_normal = ml_dtypes.finfo(tensor.dtype).tiny if tensor.dtype in FLOATS else 0
            present = {
                "values outside min and max": ((x < limits.min) | (x > limits.max)).any(),
                "NaN": not limits.nan and np.isnan(x).any(),
                "infinities": not limits.infinity and np.isinf(x).any(),
                "subnormals": not limits.subnormals and ((x != 0) & (abs(x) < least_normal)).any(),
            }
        for what, found in present.items():
            if found:
                raise UnsupportedError(f"supports.values rules out {what}, which {name} holds")
