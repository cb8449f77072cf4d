// scale_factor_symm8:  s = max(abs(x)) / 127 for each row, NaNs skipped
// quantize_symm8:      clamp(round(x / s), -127, 127), NaN giving 0
//
//   REDUCE  1 to find the scales (rows.h), 0 to read them from the table (map.h)
//   and the macros of those headers, vector.h, divide.h and rounding.h

#include "vector.h"
#include "divide.h"

#define PARAMETERS 1

INLINE float2 parameters_of(float2 range) {
  float largest = -range.x > range.y ? -range.x : range.y;
  return (float2)divide_by_odd(fabs(largest), 127);
}

#if DST_KIND == INTEGER

#include "rounding.h"

typedef Divisor Channel;

INLINE Channel channel_of(floatv scale, floatv unused, float2 constants) {
  return divisor_of(scale);
}

INLINE dstv apply(floatv x, Channel scale) {
  return encode(nan_to_zero(quotient(x, scale)), -127.0f, 0, HALF_EVEN);
}

#endif

#if REDUCE
#include "rows.h"
#else
#include "map.h"
#endif
