"""A user's .py file that defines any of the layer functions, or `prepare_` and a layer's name."""

import copy
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import numpy as np

from suite.adapters.host import Bind, HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.rules import declared, judged_arithmetics
from suite.errors import InputError, UnsupportedError
from suite.reference import LAYERS
from suite.reference.layer import BATCHED_WEIGHTS, Rules, Tensors
from suite.tensor.types import FLOATS, INTEGERS

_DECLARATION, _PREPARE = "COMPUTES_IN", "prepare_"


class PythonFile(Implementation):
    """Imports the file into this process, so it belongs within an `Isolated`."""

    def __init__(self, path: Path, flushes_float16: bool = False) -> None:
        self._path = path
        name = f"clquant_implementation_{id(self)}"
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        self._module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # The file's folder goes last, so that a file in it cannot hide an installed package.
        sys.path.append(str(path.parent))
        loader.exec_module(self._module)
        functions = [name for name in dir(self._module) if callable(getattr(self._module, name))]
        self.layers = [name.removeprefix(_PREPARE) for name in functions]
        self._arithmetics = _arithmetics_of(getattr(self._module, _DECLARATION, {}), self.layers)
        self._flushes_float16 = flushes_float16
        self._previous_weights: Tensors = {}  # as the latest case passed them to the function

    def takes(self, arrangement: str) -> bool:
        has_opted_in = bool(getattr(self._module, "BATCHED_WEIGHTS", False))
        return arrangement == BATCHED_WEIGHTS and has_opted_in

    def prepare(self, problem: Problem) -> Prepared:
        layer = problem.layer
        function = getattr(self._module, layer.name, None)
        prepares = not callable(function)
        if prepares:
            function = getattr(self._module, _PREPARE + layer.name, None)
        if not callable(function):
            raise UnsupportedError(f"{self._path.name} defines no {layer.name}")
        # Taking block_size= is also how a function opts in to float codes and those under 8 bits.
        if "block_size" in layer.arguments.parameters and not _takes(function, "block_size"):
            types = {tensor.dtype for tensor in problem.tensors.values()}
            if not types.issubset(FLOATS + INTEGERS):
                raise UnsupportedError(
                    "the function takes no block_size=, so it gets only 8- and 16-bit integer codes"
                )

        arithmetics = self._arithmetics.get(layer.name, ())
        flushes = self._flushes_float16 and "float16" in arithmetics
        rules = Rules(flushes_float16=flushes, arithmetics=judged_arithmetics(arithmetics, problem))

        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], Any]:
            self._previous_weights = {name: inputs[name] for name in layer.constants}
            # Arguments go by position where they can, since the user may have other names for them.
            parameters = copy.deepcopy(dict(problem.call.parameters))
            bound = layer.arguments.bind(**inputs, **parameters)
            for keyword in bound.kwargs:
                if not _takes(function, keyword):
                    raise UnsupportedError(f"the function takes no {keyword}=")
            call = functools.partial(function, *bound.args, **bound.kwargs)
            return call if prepares else lambda: _results(call(), layer.outputs)

        # A case with the previous case's weights passes the function the very same arrays.
        kept = self._previous_weights if problem.keeps_weights else None
        case = (_PreparingCase if prepares else HostCase)(problem, bind, kept)
        case.rules = rules
        return case


class _PreparingCase(HostCase):
    """The user's function prepares, untimed, whenever the weights change. What it returns runs."""

    def __init__(self, problem: Problem, bind: Bind, kept: Tensors | None) -> None:
        super().__init__(problem, bind, kept)
        self._layer, self._prepare = problem.layer, self._work

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        layer, earlier = self._layer, self._loaded_inputs
        super().load(inputs, poison)
        if earlier and all(np.array_equal(inputs[name], earlier[name]) for name in layer.constants):
            return
        if not callable(run := self._prepare()):
            raise TypeError(f"{_PREPARE}{layer.name} must return the function that runs the layer")
        arguments = [self._inputs[name] for name in layer.inputs if name not in layer.constants]
        self._work = lambda: _results(run(*arguments), layer.outputs)


def _arithmetics_of(given: object, functions: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Reads COMPUTES_IN, which is a name, a list of names, or a dict of those by layer."""
    products = [
        name for name in functions if name in LAYERS and LAYERS[name].declarable_arithmetics
    ]
    by_layer = given if isinstance(given, dict) else dict.fromkeys(products, given)
    try:
        for layer in by_layer.keys() - LAYERS.keys():
            raise InputError(f"{layer!r} is no layer")
        return {
            layer: declared(names if isinstance(names, list | tuple | set) else [names], layer)
            for layer, names in by_layer.items()
        }
    except InputError as error:
        raise InputError(f"{_DECLARATION}: {error}") from None


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    accepted = inspect.signature(function).parameters
    kinds = [parameter.kind for parameter in accepted.values()]
    return keyword in accepted or inspect.Parameter.VAR_KEYWORD in kinds


def _results(result: Any, names: tuple[str, ...]) -> Sequence[Any]:
    if len(names) == 1:
        return [result]
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise TypeError(f"it must return ({', '.join(names)}), not this {type(result).__name__}")
    return result
