// min_max:           (min, max) of each block, NaNs skipped
// range_quantize:    clamp(trunc((x - min) / (max - min) * 256)), NaN giving 0
// range_dequantize:  float(q) * ((max - min) / 255) + min
//
// Expects the macros of storage.h, divide.h and rows_or_map.h.

#include "storage.h"
#include "divide.h"

#define ENTRY_FLOATS 2  // the table of parameters has a pair for each block
#define SYMMETRIC 0  // rows.h finds the minimum and the maximum

INLINE float2 parameters_of(float2 range) { return range; }  // rows.h stores (min, max) as it is

#if DST_IS_CODES

#include "rounding.h"

typedef struct { floatv low; Divisor width; } Channel;  // what `apply` needs for one block

INLINE Channel channel_of(floatv low, floatv high, float4 constants) {
  return (Channel){low, divisor_of(magnitude(high - low))};  // `magnitude` only turns -0 into +0
}

INLINE dstv apply(floatv x, Channel channel) {
  floatv bin = quotient(x - channel.low, channel.width) * 256.0f;
  // No bin is above 256, so a CPU can convert first and clamp the integers. FMAX turns NaN into 0.
  if (CPU_SHAPE) return saturated(CONVERT(int, FMAX(bin, (floatv)0.0f)));
  return encode(bin, /*least=*/0.0f, /*zero_point=*/0.0f, TOWARD_ZERO);
}

#else

// map.h passes this to `channel_of` as `step`. So it is computed once, and not in every lane.
#define SECOND_OF_PAIR(low, high) divide_by_odd((high) - (low), 255)

typedef struct { floatv low, step; } Channel;

INLINE Channel channel_of(floatv low, floatv step, float4 constants) {
  return (Channel){low, step};
}

INLINE dstv apply(floatv q, Channel channel) { return narrow(q * channel.step + channel.low); }

#endif

#include "rows_or_map.h"
