"""Plans launches of the tiled product, product.h. Weights are packed in panels of columns. K is
walked in steps of 4-byte words, one tap (a position in a convolution's kernel) after the other."""

from collections.abc import Mapping, Sequence

import numpy as np

from suite.backend.launch import Argument, Launch, Local, Scratch, Tensor, Value
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import Dispatch, Kernel, Memory, launch_of, placed, values
from suite.impl.skeletons.product.choice import tiling_of
from suite.impl.skeletons.product.tiling import BYTES, SHORTS, Sizes, Tiling, native_width
from suite.impl.tuning import Target
from suite.tensor.types import INT8, INT32, Array, DType

# With fewer rows, reading twice the bytes takes what shorts.h saves. Fewer columns or terms waste
# its wide tile.
_ROWS_FOR_SHORTS, _SIDE_FOR_SHORTS = 48, 24


def plan_product(
    target: Target, kernel: Kernel, tiling: Tiling, x: Memory, weights: Scratch, *tables: Argument
) -> Launch:
    """Writes the tensor y. `tables` are the family's MORE_ARGUMENTS."""
    sizes, windows = tiling.sizes, tiling.sizes.windows
    pitch = sizes.groups * sizes.tap_bytes  # from one row or pixel of x to the next
    x_bytes = sizes.rows * pitch
    # With `rows_first`, consecutive work-groups keep one cached panel and take different rows of x.
    rows_first = not target.cpu_shape and weights.nbytes > x_bytes
    # The kernel's `sizes`. The first eight fill `Product` in operands.h; the rest go to `multiply`.
    numbers = [sizes.groups, sizes.columns, tiling.panels, tiling.steps, sizes.taps]
    numbers += [tiling.tap_length, sizes.tap_bytes, pitch, tiling.height, tiling.slices, rows_first]
    window_numbers = []
    if windows:  # the kernel divides n by each of the two sizes below as (n * inverse) >> 31
        inverses = (ceil_div(1 << 31, size) for size in (windows.kernel_width, tiling.tap_length))
        window_numbers = [*windows, *inverses]
    arguments = (
        *placed(x),
        weights,
        *placed(Tensor("y")),
        *([Local(tiling.local_bytes)] if tiling.local_bytes else []),
        *values(np.uint64, sizes.rows),
        as_uint_vector(numbers),
        as_uint_vector(window_numbers),
        *tables,
    )
    macros = {
        **dot_macros(target),
        "SKELETON": tiling.skeleton,
        "PANEL": tiling.panel,
        "STEP_WORDS": tiling.step_words,
        "USES_LOCAL": int(tiling.local_bytes > 0),
        "WINDOWS": int(windows is not None),
        "ROW_SUMS": kernel.macros.get("ROW_SUMS", 0),
        **tiling.macros,
    }
    largest_index = max(sizes.rows, tiling.work_groups)  # decides between 32 and 64 bits
    work = Dispatch(tiling.work_items, tiling.work_group_size, count=largest_index)
    return launch_of(target, kernel, macros, arguments, work)


def dot_macros(target: Target) -> Mapping[str, object]:
    # Intel's CPU runtime has cl_khr_integer_dot_product, but NATIVE is several times as fast.
    dot = "NATIVE" if target.cpu_shape and target.dot != "PORTABLE" else target.dot
    vnni = {f"CPU_HAS_{name.upper()}": 1 for name in target.device.cpu_vnni}
    return {"DOT": dot, "WIDTH": native_width(target), **vnni}


def as_uint_vector(numbers: Sequence[int]) -> Value:
    """One argument of OpenCL's vector type uint16, padded with zeros."""
    return Value(np.array([*numbers, *[0] * (16 - len(numbers))], np.uint32))


def _prefers_shorts(target: Target, sizes: Sizes) -> bool:
    is_wide = min(sizes.columns, sizes.taps * sizes.depth) >= _SIDE_FOR_SHORTS
    is_large = is_wide and sizes.rows >= _ROWS_FOR_SHORTS
    weight_count = sizes.groups * sizes.columns * sizes.taps * sizes.depth
    has_room = 4 * weight_count <= target.device.max_buffer_bytes  # for shorts, and their padding
    return target.has_x86_instructions and not target.has_vnni and is_large and has_room


class PackedBytes:
    """Packs the int8 or uint8 tensor `weights` into the panels that bytes.h or shorts.h reads."""

    def __init__(
        self, target: Target, sizes: Sizes, row_sums: bool = False, may_widen: bool = False
    ) -> None:
        self.as_shorts = may_widen and not row_sums and _prefers_shorts(target, sizes)
        self.tiling = tiling = tiling_of(
            target, SHORTS if self.as_shorts else BYTES, sizes, row_sums
        )
        self._target, self._sizes = target, sizes
        self._all_columns = sizes.groups * tiling.padded_columns  # of all groups, with padding
        self._words = tiling.steps * tiling.step_words  # in a column
        word_bytes = 8 if self.as_shorts else 4
        self.weights = Scratch("packed weights", self._all_columns * self._words * word_bytes)
        self.sums = Scratch("weight sums", self._all_columns * INT32.itemsize)  # of each column

    def offset_of(self, dtype: DType) -> int:
        """What the kernel adds to each code of an x of this type."""
        takes_signed = self.tiling.on_tensor_cores or self.as_shorts
        return 128 if dtype == INT8 and not takes_signed else 0

    def by_column(self, *arrays: Array) -> Array:
        """A table with a row for each array of per-channel 32-bit values, padded to panels."""
        sizes = self._sizes
        table = np.zeros((len(arrays), sizes.groups, self.tiling.padded_columns), np.uint32)
        for padded, array in zip(table, arrays, strict=True):
            padded[:, : sizes.columns] = array.view(np.uint32).reshape(sizes.groups, -1)
        return table

    def plan(self, dtype: DType) -> list[Launch]:
        """The launch of pack_bytes.cl, whose opening comment explains the scalar arguments."""
        sizes, tiling = self._sizes, self.tiling
        # `tap_length` counts chunks of 4 words on tensor cores, and steps otherwise.
        tap_words = tiling.tap_length * (4 if tiling.on_tensor_cores else tiling.step_words)
        column_sizes = self._all_columns, sizes.columns, tiling.padded_columns, tiling.panel
        k_sizes = self._words, sizes.taps, tap_words, sizes.depth
        sign_flip = 0 if dtype == INT8 else 128  # flipping this bit makes uint8 signed
        scalars = values(
            np.uint32, *column_sizes, *k_sizes, sign_flip, tiling.on_tensor_cores, self.as_shorts
        )
        arguments = *placed(Tensor("weights")), self.weights, self.sums, *scalars
        kernel = Kernel("skeletons/product/pack_bytes.cl", "pack_bytes")
        work = Dispatch(items=self._all_columns, group=32)
        return [launch_of(self._target, kernel, {}, arguments, work)]
