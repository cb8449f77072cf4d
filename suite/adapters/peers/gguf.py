"""The `gguf` package: llama.cpp's formats in NumPy. It allocates its own outputs."""

import gguf
import numpy as np

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.peers import offers
from suite.errors import UnsupportedError

GGUF_LAYERS = {"quantize_gguf": gguf.quants.quantize, "dequantize_gguf": gguf.quants.dequantize}


def gguf_type(problem: Problem) -> gguf.GGMLQuantizationType:
    """Raises UnsupportedError for a format that the installed package cannot decode."""
    name = problem.call.parameters["format"].upper()
    if not hasattr(gguf.quants, name):  # each codec is a class of that name
        raise UnsupportedError(f"the gguf package has no codec for {name}")
    return gguf.GGMLQuantizationType[name]


class GgufPackage(Implementation):
    layers = tuple(GGUF_LAYERS)

    def prepare(self, problem: Problem) -> Prepared:
        offers.require_offered("gguf", problem, GGUF_LAYERS)
        if not problem.result.size:
            raise UnsupportedError("gguf reshapes with -1, which fails for most empty tensors")
        function = np.errstate(all="ignore")(GGUF_LAYERS[problem.layer.name])
        kind, source = gguf_type(problem), problem.layer.source
        return HostCase(problem, lambda inputs, outputs: lambda: [function(inputs[source], kind)])
