// min_max:           (min, max) of each block, NaNs skipped
// range_quantize:    clamp(trunc((x - min) / (max - min) * 256)), NaN giving 0
// range_dequantize:  float(q) * ((max - min) / 255) + min
//
//   REDUCE  1 to find the pairs (rows.h), 0 to read them from the table (map.h)
//   and the macros of those headers, vector.h, divide.h and rounding.h

#include "vector.h"
#include "divide.h"

#define PARAMETERS 2

INLINE float2 parameters_of(float2 range) { return range; }

#if DST_KIND == INTEGER

#include "rounding.h"

typedef struct { floatv low; Divisor width; } Channel;

INLINE Channel channel_of(floatv low, floatv high, float2 constants) {
  // The magnitude only turns the -0 of (+0, -0) into +0.
  Channel channel = {low, divisor_of(magnitude(high - low))};
  return channel;
}

INLINE dstv apply(floatv x, Channel channel) {
  floatv bin = quotient(x - channel.low, channel.width) * 256.0f;
  return encode(bin, 0.0f, 0, TOWARD_ZERO);
}

#else

INLINE float step_of(float width) { return divide_by_odd(width, 255); }
DEFINE_FOR_LANES(steps_of, step_of)

typedef struct { floatv low, step; } Channel;

INLINE Channel channel_of(floatv low, floatv high, float2 constants) {
  Channel channel = {low, steps_of(high - low)};
  return channel;
}

INLINE dstv apply(floatv q, Channel channel) { return narrow(q * channel.step + channel.low); }

#endif

#if REDUCE
#include "rows.h"
#else
#include "map.h"
#endif
