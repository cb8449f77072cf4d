// Quantizes x for int8.h, in steps of 32 elements. Each step becomes three uint4: two of codes, and
// one of terms. x is scale * code. A weight is d * (level - zero) - minimum, where d is its block's
// scale and level is its stored integer. So a step's dot product is
//   scale * d * (dot(codes, levels) - zero * sum(codes)) - minimum * scale * sum(codes).
// The terms are the parts that depend on x alone. With `two_scales`, each 16 weights have a d.
// Weights have either a zero or a minimum.

#include "../symm8/symm8.h"

DEFINE_FOLD(sum_of, int, SUM_OF)
DEFINE_FOLD(largest_of, int, MAX_OF)

typedef union { WIDE(char) codes[32 / WIDTH]; uint4 chunks[3]; } QuantizedStep;

INLINE void load_whole_step(const global src_t *from, floatv values[32 / WIDTH]) {
  if (!CPU_SHAPE && IS_ALIGNED(from, srcv))  // a CPU loads any address as fast
    UNROLLED (uint n = 0; n < 32 / WIDTH; n++) values[n] = widen(load_aligned(from + n * WIDTH));
  else
    UNROLLED (uint n = 0; n < 32 / WIDTH; n++)
      values[n] = widen(LOAD(srcv, WIDTH, from + n * WIDTH));
}

INLINE QuantizedStep quantized_step(const floatv values[32 / WIDTH], int zero, bool two_scales) {
  // As bits, a NaN is the largest magnitude, and so reaches the outputs through the scale.
  intv largest = 0;
  UNROLLED (uint at = 0; at < 32 / WIDTH; at++)
    largest = MAX_OF(largest, as_intv(magnitude(values[at])));
  float scale = divide_by_odd(as_float(WIDE(largest_of)(largest)), 127);  // correctly rounded
  Divisor divisor = divisor_of((floatv)scale);
  QuantizedStep result;
  intv sums[2] = {0, 0};  // of the first 16 codes, and of the last 16
  UNROLLED (uint at = 0; at < 32 / WIDTH; at++) {
    intv codes = symmetric_codes(values[at], divisor);
    result.codes[at] = CONVERT(char, codes);
    sums[at * WIDTH / 16] += codes;
  }
  int first_sum = WIDE(sum_of)(sums[0]), second_sum = WIDE(sum_of)(sums[1]);
  int2 by_scale = (int2)(two_scales ? first_sum : first_sum + second_sum, second_sum);
  uint2 terms = zero ? as_uint2(-zero * by_scale) : as_uint2(scale * convert_float2(by_scale));
  result.chunks[2] = (uint4)(as_uint(scale), terms, 0u);
  return result;
}
