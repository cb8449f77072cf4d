// Gives a product its x in whole steps, padded as padding.h says. With a destination of int8 they
// are quantized, and otherwise widened to float32. A work-item takes VECTORS steps.
//
//   IS_PADDED  0 if the rows are whole steps already

#include "quantized_step.h"
#include "padding.h"

INLINE void load_step(const global src_t *from, uint count, floatv values[32 / WIDTH]) {
  if (count == 32) {
    load_whole_step(from, values);
    return;
  }
  UNROLLED (uint n = 0; n < 32 / WIDTH; n++) {
    int lanes = (int)count - (int)(n * WIDTH);
    floatv loaded = lanes > 0 ? widen(load_part(from + n * WIDTH, lanes)) : (floatv)0.0f;
    values[n] = LANE_NUMBERS < lanes ? loaded : (floatv)0.0f;
  }
}

COMPILED_ONCE void prepare_steps(const global src_t *x, global uint4 *steps, index_t first,
                                 index_t end, uint row_steps, int zero, bool two_scales,
                                 uint4 padding) {
  for (index_t step = first; step < end; step++) {
    floatv values[32 / WIDTH];
#if IS_PADDED
    index_t row = step / row_steps;
    Elements elements = elements_of(step - row * row_steps, padding);
    load_step(x + (size_t)row * padding.s0 + elements.first, elements.count, values);
#else
    load_whole_step(x + (size_t)step * 32, values);
#endif
#if DST_IS_CODES
    QuantizedStep quantized = quantized_step(values, zero, two_scales);
    UNROLLED (uint at = 0; at < 3; at++) steps[(size_t)step * 3 + at] = quantized.chunks[at];
#else
    UNROLLED (uint n = 0; n < 32 / WIDTH; n++)
      STORE(floatv, WIDTH, values[n], (global float *)steps + (size_t)step * 32 + n * WIDTH);
#endif
  }
}

kernel void KERNEL(const global src_t *x, ulong x_offset, global uint4 *steps, ulong count,
                   int row_steps, int zero, int two_scales, uint4 padding) {
  size_t first = get_global_id(0) * VECTORS;
  prepare_steps(x + x_offset, steps, first, MIN_OF(first + VECTORS, count), row_steps, zero,
                two_scales, padding);
}
