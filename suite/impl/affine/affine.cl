// quantize:    clamp(round(x / s) + z), or x / s rounded to a small float and saturated
// dequantize:  float(q - z) * s
// requantize:  quantize(dequantize(q))
//
// The types choose the layer. An entry of the table is (s, z). For requantize the constants are
// the source's scale and zero point.
//
//   ROUNDING    HALF_EVEN, HALF_AWAY or TOWARD_ZERO
//   MULTIPLIER  1 where requantize multiplies by src_scale alone: the host has folded s into it
//   and the macros of storage.h, divide.h and map.h

#include "storage.h"

#define ENTRY_FLOATS 1  // the table has all scales, and then any zero points: no pairs

#if DST_IS_CODES

#include "divide.h"
#include "rounding.h"

typedef struct { Divisor scale; floatv zero_point; float src_scale, src_zero_point; } Channel;

INLINE Channel channel_of(floatv scale, floatv zero_point, float4 constants) {
  return (Channel){divisor_of(scale), zero_point, constants.s0, constants.s1};
}

#if DST_KIND == MINIFLOAT

INLINE dstv apply(floatv x, Channel channel) {
  Minifloat format = {DST_BITS, DST_DIGITS, DST_BIAS, DST_LARGEST};
#if CONVERTS_FLOAT8S && DST_BITS == 8
  return to_float8s(quotient(x, channel.scale), format);
#else
  return stored_codes(as_intv(to_minifloats(quotient(x, channel.scale), format, DST_MAX)));
#endif
}

#else

INLINE dstv apply(floatv x, Channel channel) {
  floatv zero = channel.zero_point;
#if SRC_KIND == INTEGER
  x = (x - channel.src_zero_point) * channel.src_scale;
  // The host keeps x within BEYOND_ANY_CODE, so a CPU can skip the float clamp of `encode`.
  if (MULTIPLIER && CPU_SHAPE) return saturated(code_of(x, CONVERT(int, zero), ROUNDING));
  if (MULTIPLIER) return encode(x, -BEYOND_ANY_CODE, zero, ROUNDING);
#else
  x = nan_to_zero(x);
#endif
#if BY_RECIPROCAL
  // A quarter beyond the last code still rounds to it, in every mode.
  floatv steps = quotient_within(x, channel.scale, DST_MIN - 0.25f - zero, DST_MAX + 0.25f - zero);
  return stored_codes(code_of(steps, CONVERT(int, zero), ROUNDING));
#else
  return encode(quotient(x, channel.scale), -BEYOND_ANY_CODE, zero, ROUNDING);
#endif
}

#endif

#else

typedef struct { floatv scale, zero_point; } Channel;

INLINE Channel channel_of(floatv scale, floatv zero_point, float4 constants) {
  return (Channel){scale, zero_point};
}

// Only integer codes have a zero point. For up to 16 bits, subtracting it as a float is exact.
INLINE dstv apply(floatv q, Channel channel) {
  if (SRC_KIND == INTEGER) q -= channel.zero_point;
  return narrow(q * channel.scale);
}

#endif

#include "map.h"
