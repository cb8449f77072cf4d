"""The `gguf` package's `quants`: llama.cpp's formats in NumPy. It allocates its own outputs."""

import gguf
import numpy as np

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.peers.offers import require_offered
from suite.errors import UnsupportedError

FUNCTIONS = {"quantize_gguf": gguf.quants.quantize, "dequantize_gguf": gguf.quants.dequantize}


def type_of(problem: Problem) -> gguf.GGMLQuantizationType:
    return gguf.GGMLQuantizationType[problem.call.parameters["format"].upper()]


class GgufPackage(Implementation):
    layers = tuple(FUNCTIONS)

    def prepare(self, problem: Problem) -> Prepared:
        require_offered("gguf", problem, FUNCTIONS)
        if not problem.result.size:
            raise UnsupportedError("gguf reshapes with -1, which fails for most empty tensors")
        function = np.errstate(all="ignore")(FUNCTIONS[problem.layer.name])
        kind, source = type_of(problem), problem.layer.source
        return HostCase(problem, lambda inputs, outputs: lambda: [function(inputs[source], kind)])
