// Quantizes x for int8.h, as quantized_step.h describes.

#include "../symm8/symm8.h"
#include "quantized_step.h"

kernel void KERNEL(const global float *x, ulong x_offset, global uint4 *steps, ulong count,
                   int zero, uint two_scales) {
  size_t first = get_global_id(0) * VECTORS;  // a work-item takes VECTORS steps
  for (size_t step = first; step < MIN_OF(first + VECTORS, count); step++) {
    const global float *from = x + x_offset + step * 32;
    bool is_aligned = !CPU_SHAPE && IS_ALIGNED(from, floatv);  // a CPU loads any address as fast
    floatv values[32 / WIDTH];
    UNROLLED (uint at = 0; at < 32 / WIDTH; at++, from += WIDTH)
      values[at] = is_aligned ? load_aligned(from) : LOAD(floatv, WIDTH, from);
    quantize_step(values, steps + step * 3, zero, two_scales);
  }
}
