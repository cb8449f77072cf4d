"""matmul_blocks by PyTorch's int4 product for the CPU, on (code - 8) * scale + offset."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from suite.adapters.interface import Problem
from suite.adapters.peers.offers import as_matrix, block_parameters, levels_of, require_elements
from suite.adapters.peers.torch_case import Named, Tensor, TorchCase
from suite.errors import UnsupportedError
from suite.tensor.types import FLOAT32, bit_width, code_range

_BLOCK_SIZES = (32, 64, 128, 256)
_ROW_MULTIPLE, _ZERO_LEVEL = 16, 8


class BlocksProduct(TorchCase):
    form = "int4 product in float32"

    def __init__(self, problem: Problem, device: str) -> None:
        require_elements("torch's int4 product", problem)
        self._params, codes = block_parameters(problem), problem.call.inputs["codes"]
        if bit_width(codes.dtype) != 4 or problem.source.dtype != FLOAT32:
            raise UnsupportedError("torch's int4 product takes 4-bit codes, and float32")
        if self._params.block_size not in _BLOCK_SIZES or codes.shape[1] % self._params.block_size:
            raise UnsupportedError("torch's int4 product takes whole blocks of 32 to 256")
        super().__init__(problem, device)
        self.is_chain = bool(self._params.bias.any())

    def _activations(self, uploaded: Tensor) -> Tensor:
        return uploaded.view(as_matrix(uploaded.shape))

    def _weights(self, uploaded: Named) -> Named:
        params, codes = self._params, self._loaded_inputs["codes"]
        zero_levels = params.zero_points.astype(np.float64) - code_range(codes.dtype)[0]
        offsets = params.offsets + (_ZERO_LEVEL - zero_levels) * params.scales
        pairs = torch.tensor(np.stack([params.scales, offsets], axis=-1), dtype=torch.float32)
        spare_rows = -len(codes) % _ROW_MULTIPLE
        levels = functional.pad(torch.from_numpy(levels_of(codes)).int(), (0, 0, 0, spare_rows))
        return {
            "codes": torch._convert_weight_to_int4pack_for_cpu(levels, innerKTiles=1),
            "pairs": functional.pad(pairs.transpose(0, 1), (0, 0, 0, spare_rows)).contiguous(),
            "bias": torch.tensor(params.bias, dtype=torch.float32),
        }

    def _work(self) -> Sequence[Tensor]:
        x, codes, pairs, bias = (self._inputs[name] for name in ("x", "codes", "pairs", "bias"))
        y = torch._weight_int4pack_mm_for_cpu(x, codes, self._params.block_size, pairs)
        y = y[:, : len(bias)]
        return [y + bias if self.is_chain else y]
