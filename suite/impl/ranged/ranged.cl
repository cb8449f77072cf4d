// min_max:           (min, max) of each block, NaNs skipped
// range_quantize:    clamp(trunc((x - min) / (max - min) * 256)), NaN giving 0
// range_dequantize:  float(q) * ((max - min) / 255) + min
//
// Expects the macros of storage.h, divide.h and rows_or_map.h.

#include "storage.h"
#include "divide.h"

#define ENTRY_FLOATS 2
#define SYMMETRIC 0

INLINE float2 parameters_of(float2 range) { return range; }

#if DST_IS_CODES

#include "rounding.h"

typedef struct { floatv low; Divisor width; } Channel;

INLINE Channel channel_of(floatv low, floatv high, float4 constants) {
  // The magnitude only turns the -0 of (+0, -0) into +0.
  return (Channel){low, divisor_of(magnitude(high - low))};
}

INLINE dstv apply(floatv x, Channel channel) {
  floatv bin = quotient(x - channel.low, channel.width) * 256.0f;
  // No bin is above 256, so only NaN needs care before the conversion.
  if (CPU_SHAPE) return saturated(CONVERT(int, FLOAT_MAX(bin, (floatv)0.0f)));
  return encode(bin, 0.0f, 0.0f, TOWARD_ZERO);
}

#else

// This replaces the maximum, so that it is computed once and not in every lane.
#define SECOND_OF_PAIR(low, high) divide_by_odd((high) - (low), 255)

typedef struct { floatv low, step; } Channel;

INLINE Channel channel_of(floatv low, floatv step, float4 constants) {
  return (Channel){low, step};
}

INLINE dstv apply(floatv q, Channel channel) { return narrow(q * channel.step + channel.low); }

#endif

#include "rows_or_map.h"
