"""A user's .py file that defines any of the layer functions."""

import copy
import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.rules import declared, judged_arithmetics
from suite.errors import InputError, UnsupportedError
from suite.reference import LAYERS
from suite.reference.layer import Rules, Tensors
from suite.tensor.types import FLOATS, INTEGERS

_DECLARATION = "COMPUTES_IN"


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
        self.layers = [name for name in dir(self._module) if callable(getattr(self._module, name))]
        self._arithmetics = _arithmetics_of(getattr(self._module, _DECLARATION, {}), self.layers)
        self._flushes_float16 = flushes_float16
        self._previous_weights: Tensors = {}  # as the latest case passed them to the function

    def prepare(self, problem: Problem) -> Prepared:
        layer = problem.layer
        function = getattr(self._module, layer.name, None)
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

        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], Sequence[Any]]:
            self._previous_weights = {name: inputs[name] for name in layer.constants}
            # Arguments go by position where they can, since the user may have other names for them.
            parameters = copy.deepcopy(dict(problem.call.parameters))
            bound = layer.arguments.bind(**inputs, **parameters)
            for keyword in bound.kwargs:
                if not _takes(function, keyword):
                    raise UnsupportedError(f"the function takes no {keyword}=")
            return lambda: _results(function(*bound.args, **bound.kwargs), layer.outputs)

        # A case with the previous case's weights passes the function the very same arrays.
        case = HostCase(problem, bind, self._previous_weights if problem.keeps_weights else None)
        case.rules = rules
        return case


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
