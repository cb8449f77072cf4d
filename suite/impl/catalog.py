"""The lists of the tuned layers and of their launch parameters. A new family is entered here."""

import functools
from pathlib import Path

from suite.digests import digest_of, file_digest, folder_digest
from suite.impl.affine import LAYERS as AFFINE
from suite.impl.dynamic import LAYERS as DYNAMIC
from suite.impl.gguf import LAYERS as GGUF
from suite.impl.hybrid import LAYERS as HYBRID
from suite.impl.hybrid.plans import HybridParameters
from suite.impl.integer.functions import LAYERS as INTEGER
from suite.impl.integer.plans import DepthwiseParameters
from suite.impl.matmul import LAYERS as MATMUL
from suite.impl.ranged import LAYERS as RANGED
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import BuildParameters
from suite.impl.skeletons.product.tiling import ProductParameters
from suite.impl.skeletons.rows import RowParameters
from suite.impl.symm8 import LAYERS as SYMM8

TUNED_LAYERS = {
    layer.name: layer
    for layer in (*AFFINE, *DYNAMIC, *GGUF, *HYBRID, *INTEGER, *MATMUL, *RANGED, *SYMM8)
}
DESIGNS = {name: layer.design for name, layer in TUNED_LAYERS.items()}
# The tuner tries settings in this order. Those of the build matter least.
PARAMETERS = (
    MapParameters,
    RowParameters,
    ProductParameters,
    HybridParameters,
    DepthwiseParameters,
    BuildParameters,
)

_IMPL = Path(__file__).parent


@functools.cache
def layer_digest(name: str) -> str:
    """Changes with the layer's own kernels and plans, and with those that all layers share."""
    folders = (*TUNED_LAYERS[name].folders, "skeletons/common")
    planning = file_digest(_IMPL / "skeletons/planning.py")
    return digest_of([planning, *(folder_digest(_IMPL / folder) for folder in folders)])
