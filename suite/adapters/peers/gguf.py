"""The `gguf` package's `quants`: llama.cpp's formats in NumPy. It allocates its own outputs."""

from collections.abc import Callable

import gguf
import numpy as np

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.peers.offers import require_offered
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.types import Array

FUNCTIONS = {"quantize_gguf": gguf.quants.quantize, "dequantize_gguf": gguf.quants.dequantize}


class Peer(Implementation):
    layers = tuple(FUNCTIONS)

    def prepare(self, problem: Problem) -> Prepared:
        require_offered("gguf", problem, FUNCTIONS)
        if not next(iter(problem.outputs.values())).size:
            raise UnsupportedError("gguf reshapes with -1, which fails for most empty tensors")
        function = np.errstate(all="ignore")(FUNCTIONS[problem.layer.name])
        kind = gguf.GGMLQuantizationType[problem.call.parameters["format"].upper()]

        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], list[Array]]:
            (source,) = inputs.values()
            return lambda: [function(source, kind)]

        return HostCase(problem, bind)
