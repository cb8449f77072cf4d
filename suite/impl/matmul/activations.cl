// Quantizes x for int8.h, in steps of 32 elements. Each becomes 32 codes and a uint4, `block_info`:
//   s0  the scale
//   s1  -zero times the sum of the codes; of the first 16, if `two_scales`
//   s2  -zero times the sum of the last 16
//   s3  the scale times the sum of the codes
// `zero` is the offset in the weights' levels, which s1 and s2 cancel. s3 multiplies the weights'
// minimum. `two_scales` is set where the weights have a scale for each 16 elements.

#include "../symm8/symm8.h"

DEFINE_FOLD(sum_of, int, SUM_OF)
DEFINE_FOLD(largest_of, int, MAX_OF)

INLINE void quantize_step(const global float *x, global uint4 *to, int zero, bool two_scales) {
  floatv values[32 / WIDTH];
  // As bits, a NaN is the largest magnitude, and so reaches the outputs through the scale.
  intv largest = 0;
  UNROLLED (uint at = 0; at < 32 / WIDTH; at++) {
    bool is_aligned = !CPU_SHAPE && IS_ALIGNED(x, floatv);  // a CPU loads any address as fast
    values[at] = is_aligned ? load_aligned(x + at * WIDTH) : LOAD(floatv, WIDTH, x + at * WIDTH);
    largest = MAX_OF(largest, as_intv(magnitude(values[at])));
  }
  float scale = divide_by_odd(as_float(WIDE(largest_of)(largest)), 127);  // an exactly rounded /
  Divisor divisor = divisor_of((floatv)scale);
  union { dstv codes[32 / WIDTH]; uint4 chunks[2]; } step;
  intv sums[2] = {0, 0};
  UNROLLED (uint at = 0; at < 32 / WIDTH; at++) {
    step.codes[at] = apply(values[at], divisor);  // symm8.h: divides, rounds and clamps
    sums[at * WIDTH / 16] += CONVERT(int, step.codes[at]);
  }
  int first_sum = WIDE(sum_of)(sums[0]), second_sum = WIDE(sum_of)(sums[1]);
  to[0] = step.chunks[0];
  to[1] = step.chunks[1];
  to[2] = (uint4)(as_uint(scale), -zero * (two_scales ? first_sum : first_sum + second_sum),
                  -zero * second_sum, as_uint(scale * (first_sum + second_sum)));
}

// A work-item takes VECTORS steps.
kernel void KERNEL(const global float *x, ulong x_offset, global uint4 *steps, ulong count,
                   int zero, uint two_scales) {
  size_t first = get_global_id(0) * VECTORS;
  for (size_t step = first; step < MIN_OF(first + VECTORS, count); step++)
    quantize_step(x + x_offset + step * 32, steps + step * 3, zero, two_scales);
}
