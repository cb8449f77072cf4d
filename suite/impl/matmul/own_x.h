// For few rows, a launch to quantize them would cost a GPU as much as the product. So the product
// takes the floats, and each work-group quantizes them for itself, into local memory.

#include "quantized_step.h"

INLINE void make_own_x(Product p, local uint4 *steps) {
  for (uint step = get_local_id(0); step < p.rows * p.steps; step += get_local_size(0)) {
    floatv values[32 / WIDTH];
    load_whole_step((const global src_t *)p.x + step * 32, values);
    QuantizedStep quantized = quantized_step(values, ZERO, /*two_scales=*/SUB_BLOCK == 16);
    UNROLLED (uint at = 0; at < 3; at++) steps[step * 3 + at] = quantized.chunks[at];
  }
}

INLINE XPointer own_row(Product p, local uint4 *steps, uint row) {
  return (XPointer)(steps + row * p.steps * 3);
}
