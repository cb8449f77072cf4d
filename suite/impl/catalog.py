"""The lists of the tuned layers and of their launch parameters. A new layer is entered here."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from suite.digests import digest_of, file_digest, folder_digest
from suite.impl import (
    affine,
    blocks,
    dynamic,
    elementwise,
    gguf,
    hybrid,
    integer,
    matmul,
    ranged,
    symm8,
)
from suite.impl.integer.depthwise import DepthwiseParameters
from suite.impl.matmul.activations import ActivationParameters
from suite.impl.runtime.design import Design
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import BuildParameters
from suite.impl.skeletons.product.tiling import ProductParameters
from suite.impl.skeletons.rows import RowParameters


@dataclass(frozen=True)
class TunedLayer:
    design: Callable[..., Design]  # like `kernel_for`, it takes the reference function's arguments
    folders: tuple[str, ...]  # under impl/, with its kernels and plans; they make up its digest
    # The names of the kernels that are tuned separately, and which of them takes a call.
    kernels: tuple[str, ...] = ()
    kernel_for: Callable[..., str] = lambda **arguments: ""


_MAP_DIR, _ROWS_DIR, _PRODUCT_DIR = "skeletons/map", "skeletons/rows", "skeletons/product"
PRODUCTS = {  # the layers that have weights
    "hybrid_fully_connected": TunedLayer(hybrid.design, ("hybrid", "symm8", "skeletons")),
    "quantized_fully_connected": TunedLayer(
        integer.product_from_arguments, ("integer", _PRODUCT_DIR)
    ),
    "quantized_conv2d": TunedLayer(
        integer.convolution_from_arguments,
        ("integer", _PRODUCT_DIR),
        kernels=("dense", "depthwise"),
        kernel_for=integer.convolution_kernel,
    ),
    "matmul_gguf": TunedLayer(
        matmul.design,
        ("matmul", "gguf", "symm8", _PRODUCT_DIR),
        ("int8", "float"),
        matmul.kernel_for,
    ),
    "matmul_gguf_experts": TunedLayer(
        matmul.experts_design,
        ("matmul", "gguf", "symm8", _PRODUCT_DIR),
        ("int8", "float"),
        matmul.kernel_for,
    ),
    "matmul_blocks": TunedLayer(
        blocks.design,
        ("blocks", "matmul", "symm8", _PRODUCT_DIR),
        ("int8", "float"),
        blocks.kernel_for,
    ),
}
TUNED_LAYERS = {
    "quantize": TunedLayer(affine.quantize_design, ("affine", _MAP_DIR)),
    "dequantize": TunedLayer(affine.dequantize_design, ("affine", _MAP_DIR)),
    "requantize": TunedLayer(affine.requantize_design, ("affine", _MAP_DIR)),
    "dynamic_quantize": TunedLayer(dynamic.design, ("dynamic", _ROWS_DIR, _MAP_DIR)),
    "quantize_gguf": TunedLayer(gguf.quantize_design, ("gguf", _MAP_DIR, _ROWS_DIR)),
    "dequantize_gguf": TunedLayer(gguf.dequantize_design, ("gguf", _MAP_DIR, _ROWS_DIR)),
    **PRODUCTS,
    "rescale": TunedLayer(integer.rescale_from_arguments, ("integer", _MAP_DIR)),
    **{
        name: TunedLayer(functools.partial(elementwise.design, name), ("elementwise", _MAP_DIR))
        for name in ("quantized_add", "quantized_mul")
    },
    "min_max": TunedLayer(ranged.min_max_design, ("ranged", _ROWS_DIR, _MAP_DIR)),
    "range_quantize": TunedLayer(ranged.quantize_design, ("ranged", _ROWS_DIR, _MAP_DIR)),
    "range_dequantize": TunedLayer(ranged.dequantize_design, ("ranged", _ROWS_DIR, _MAP_DIR)),
    "scale_factor_symm8": TunedLayer(symm8.scale_factor_design, ("symm8", _ROWS_DIR, _MAP_DIR)),
    "quantize_symm8": TunedLayer(symm8.quantize_design, ("symm8", _ROWS_DIR, _MAP_DIR)),
}
DESIGNS = {name: layer.design for name, layer in TUNED_LAYERS.items()}
PARAMETERS = (  # the tuner tries settings in this order; those of the build matter least
    MapParameters,
    RowParameters,
    ProductParameters,
    hybrid.HybridParameters,
    ActivationParameters,
    DepthwiseParameters,
    BuildParameters,
)

_IMPL = Path(__file__).parent


@functools.cache
def layer_digest(name: str) -> str:
    """A digest of the layer's own kernels and plans, and of those that all layers share."""
    folders = (*TUNED_LAYERS[name].folders, "skeletons/common")
    planning = file_digest(_IMPL / "skeletons/planning.py")
    return digest_of([planning, *(folder_digest(_IMPL / folder) for folder in folders)])
