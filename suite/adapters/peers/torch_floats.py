"""PyTorch's products in floats: on 4-bit weights, and the 16-bit stand-ins for other layers."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from suite.adapters.interface import Fault, Observed, Problem
from suite.adapters.peers.case import WRONG_STAND_IN
from suite.adapters.peers.offers import as_matrix, require_format
from suite.adapters.peers.torch_case import Named, Tensor, TorchCase
from suite.errors import UnsupportedError
from suite.reference.gguf.functions import dequantize_gguf
from suite.reference.gguf.operands import format_of
from suite.reference.integer.functions import operands_in
from suite.reference.integer.operands import Window
from suite.reference.matmul.functions import matmul_gguf
from suite.tensor.types import Array

_Q4_0, _Q4_0_ZERO_POINT = format_of("q4_0"), 8
_ROWS_AT_ONCE = 1024  # rows of weights unpacked at once; packed layouts interleave up to 64
_INT4_ROW_MULTIPLE = 16
_SAMPLED_LINES = 32  # a stand-in is checked on about so many rows and columns
# The error allowed, relative to the outputs' norm. Rounding to bfloat16 gives an eighth of it.
_STAND_IN_ERROR = 2.0**-5
_FLOAT16_DIVISOR = 256  # dividing the codes by this is exact, and keeps sums within float16


class StandIn(TorchCase):
    """A similar operator that is timed in a layer's place. A sample of its output is checked."""

    def __init__(self, problem: Problem, device: str) -> None:
        if not (problem.for_timing and problem.outputs["y"].size):
            raise UnsupportedError(self.stand_in)
        super().__init__(problem, device)

    @abc.abstractmethod
    def _actual_and_exact(self, y: Array) -> tuple[Array, Array]:
        """A part of the output, and what that is in exact arithmetic."""

    def read(self) -> Observed:
        y = self._results[0].float().cpu().numpy()
        got, wanted = (part.astype(np.float64) for part in self._actual_and_exact(y))
        faults = self._changed_inputs()
        is_close = np.linalg.norm(got - wanted) <= _STAND_IN_ERROR * np.linalg.norm(wanted)
        if not is_close:
            detail = f"y is further from the exact sums than rounding in {self.form} explains"
            faults.append(Fault(WRONG_STAND_IN, detail))
        return Observed({"y": y}, faults)


class HalfConvolution(StandIn):
    form = "float16 conv2d, channels last"
    stand_in = (
        "torch has no integer convolution with CUDA: "
        "cuDNN's in float16 is timed, which has no bias and no output stage"
    )

    def _weights(self, uploaded: Named) -> Named:
        self._operands = operands_in(self._loaded_inputs, self._problem.call.parameters)
        torch.backends.cudnn.benchmark = True
        centered = uploaded["weights"].half() - self._operands.parameters.weight_zero_point
        scaled = centered / _FLOAT16_DIVISOR
        return {"weights": scaled.permute(0, 3, 1, 2)}  # from OHWI to OIHW

    def _activations(self, uploaded: Tensor) -> Tensor:
        window = self._operands.window or Window()
        x = (uploaded.half() - self._operands.parameters.src_zero_point) / _FLOAT16_DIVISOR
        # conv2d pads opposite sides equally, so only what one side has in excess is added here.
        top, bottom, left, right = window.padding
        shared_h, shared_w = min(top, bottom), min(left, right)
        extra_h, extra_w = (top - shared_h, bottom - shared_h), (left - shared_w, right - shared_w)
        x = functional.pad(x, (0, 0, *extra_w, *extra_h))  # (before, after) for C, W and H
        # These are the stride, padding, dilation and groups that `_work` passes to conv2d.
        self._options = window.stride, (shared_h, shared_w), window.dilation, window.groups
        return x.contiguous().permute(0, 3, 1, 2)  # an NCHW view of memory that stays NHWC

    def _work(self) -> Sequence[Tensor]:
        # The None means that there is no bias.
        y = functional.conv2d(self._inputs["x"], self._inputs["weights"], None, *self._options)
        return [y.permute(0, 2, 3, 1)]  # back to NHWC

    def _actual_and_exact(self, y: Array) -> tuple[Array, Array]:
        operands = self._operands  # only the last image is checked, to save time
        last_image = replace(operands, x=operands.x[-1:], shape=(1, *operands.shape[1:]))
        # x and the weights were each divided by the divisor, so the sums shrink by its square.
        return y[-1:], last_image.sums / _FLOAT16_DIVISOR**2


class Int4Product(TorchCase):
    """PyTorch's int4 product. It takes q4_0's codes and scales, once they are packed its way."""

    form = "int4 product in float32"
    _dtype = torch.float32

    def __init__(self, problem: Problem, device: str) -> None:
        require_format("torch's int4 product", problem, _Q4_0.name)
        super().__init__(problem, device)

    def _activations(self, uploaded: Tensor) -> Tensor:
        return uploaded.view(as_matrix(uploaded.shape)).to(self._dtype)

    def _weights(self, uploaded: Named) -> Named:
        data = uploaded["data"]
        self._unpadded_n = len(data)
        missing_rows = -len(data) % _INT4_ROW_MULTIPLE
        data = functional.pad(data, (0, 0, 0, missing_rows))
        chunks = [(self._packed(codes), scales) for codes, scales in _q4_0_chunks(data)]
        code_chunks, scale_chunks = zip(*chunks, strict=True)
        block_scales = torch.cat(scale_chunks).t().to(self._dtype)  # [k / 32, n]
        # PyTorch wants a (scale, offset) pair for each block: [k / 32, n, 2].
        scales_and_offsets = torch.stack([block_scales, torch.zeros_like(block_scales)], dim=-1)
        return {"codes": torch.cat(code_chunks), "scales": scales_and_offsets.contiguous()}

    def _packed(self, codes: Tensor) -> Tensor:
        if not codes.is_cuda:
            return torch._convert_weight_to_int4pack_for_cpu(codes.int(), innerKTiles=1)
        # CUDA's packing takes 8, 4 or 2 tiles of 16 codes. A byte's high half is its first code.
        tiles = next(count for count in (8, 4, 2) if codes.shape[1] % (16 * count) == 0)
        pairs = (codes[:, ::2] << 4 | codes[:, 1::2]).contiguous()
        return torch._convert_weight_to_int4pack(pairs, tiles)

    def _work(self) -> Sequence[Tensor]:
        x, packed, scales = self._inputs["x"], self._inputs["codes"], self._inputs["scales"]
        product = torch._weight_int4pack_mm if x.is_cuda else torch._weight_int4pack_mm_for_cpu
        return [product(x, packed, _Q4_0.elements, scales)[:, : self._unpadded_n]]


class _BlockStandIn(StandIn):
    def _actual_and_exact(self, y: Array) -> tuple[Array, Array]:
        rows, columns = (np.s_[:: size // _SAMPLED_LINES + 1] for size in y.shape)  # evenly spaced
        x, data = self._loaded_inputs["x"], self._loaded_inputs["data"]
        format = self._problem.call.parameters["format"]
        return y[rows, columns], matmul_gguf(x.reshape(len(y), -1)[rows], data[columns], format)


class Int4StandIn(_BlockStandIn, Int4Product):
    form = "int4 product in bfloat16"
    stand_in = "torch's int4 product rounds x, the scales and the output to bfloat16"
    _dtype = torch.bfloat16


class DenseStandIn(_BlockStandIn):
    form = "float16 linear"
    stand_in = "torch:dense times float16 `linear` on weights that were dequantized beforehand"

    def _activations(self, uploaded: Tensor) -> Tensor:
        return uploaded.view(as_matrix(uploaded.shape)).half()

    def _weights(self, uploaded: Named) -> Named:
        data, format = uploaded["data"], self._problem.call.parameters["format"]
        if format == _Q4_0.name:  # on the device, which is much quicker
            chunks = [
                (codes.half() - _Q4_0_ZERO_POINT) * scales.repeat_interleave(_Q4_0.elements, dim=1)
                for codes, scales in _q4_0_chunks(data)
            ]
        else:
            chunks = [
                torch.from_numpy(dequantize_gguf(rows.cpu().numpy(), format)).to(data.device).half()
                for rows in data.split(_ROWS_AT_ONCE)
            ]
        return {"weights": torch.cat(chunks)}

    def _work(self) -> Sequence[Tensor]:
        return [functional.linear(self._inputs["x"], self._inputs["weights"])]


def _q4_0_chunks(data: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Unpacks q4_0 some rows at a time. Yields their codes, and each block's float16 scale."""
    for rows in data.split(_ROWS_AT_ONCE):
        blocks = rows.view(len(rows), -1, _Q4_0.nbytes)
        # A block is a 2-byte scale and 16 bytes, whose low halves hold the first 16 codes.
        codes = torch.cat([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], dim=-1)
        yield codes.flatten(1), blocks.view(torch.float16)[..., 0]
