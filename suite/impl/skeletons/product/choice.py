"""Chooses a product's skeleton, and so its tiling."""

from suite.impl.skeletons.product.local_tiles import through_local_memory
from suite.impl.skeletons.product.tiles import in_registers
from suite.impl.skeletons.product.tiling import FEW_ROWS, FLOATS, ProductParameters, Sizes, Tiling
from suite.impl.skeletons.product.warps import on_tensor_cores
from suite.impl.tuning import Target


def tiling_of(target: Target, operands: str, sizes: Sizes, row_sums: bool = False) -> Tiling:
    settings, tiling = target.parameters(ProductParameters), None
    suits_tensor_cores = operands != FLOATS and sizes.rows > FEW_ROWS
    if suits_tensor_cores and target.has_tensor_cores and settings.tensor_cores:
        tiling = on_tensor_cores(target, operands, sizes)
    elif settings.local_tiles:
        tiling = through_local_memory(target, operands, sizes)
    return tiling or in_registers(target, operands, sizes, row_sums)
