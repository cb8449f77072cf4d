// quantize:    clamp(round(x / s) + z)
// dequantize:  float(q - z) * s
// requantize:  quantize(dequantize(q))
//
// The types choose the layer. The table holds (s, z) for each channel; `constants` holds
// requantize's source scale and zero point.
//
//   ROUNDING  HALF_EVEN, HALF_AWAY or TOWARD_ZERO
//   and the macros of vector.h, divide.h, rounding.h and map.h

#include "vector.h"

#define PARAMETERS 2

#if DST_KIND == INTEGER

#include "divide.h"
#include "rounding.h"

typedef struct {
  Divisor scale;
  intv zero_point;
  float src_scale, src_zero_point;
} Channel;

INLINE Channel channel_of(floatv scale, floatv zero_point, float2 constants) {
  Channel channel = {divisor_of(scale), CONVERT(int, zero_point), constants.s0, constants.s1};
  return channel;
}

INLINE dstv apply(floatv x, Channel channel) {
#if SRC_KIND == INTEGER
  x = (x - channel.src_zero_point) * channel.src_scale;
#else
  x = nan_to_zero(x);
#endif
#if BY_RECIPROCAL
  // A quarter beyond the last code still rounds to it, in every mode.
  floatv zero = CONVERT(float, channel.zero_point);
  floatv steps = quotient_within(x, channel.scale, DST_MIN - 0.25f - zero, DST_MAX + 0.25f - zero);
  return CONVERT(DST_TYPE, code_of(steps, channel.zero_point, ROUNDING));
#else
  return encode(quotient(x, channel.scale), -BEYOND_ANY_CODE, channel.zero_point, ROUNDING);
#endif
}

#else

typedef struct { floatv scale, zero_point; } Channel;

INLINE Channel channel_of(floatv scale, floatv zero_point, float2 constants) {
  Channel channel = {scale, zero_point};
  return channel;
}

// Codes of 16 bits subtract exactly as floats.
INLINE dstv apply(floatv q, Channel channel) {
  return narrow((q - channel.zero_point) * channel.scale);
}

#endif

#include "map.h"
