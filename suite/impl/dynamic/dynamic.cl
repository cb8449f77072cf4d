// dynamic_quantize:  lo = min(0, min x), hi = max(0, max x), NaNs skipped
//                    s = (hi - lo) / 255, or 1 where they are equal
//                    z = round(clamp(-lo / s)), NaN giving 0
//                    clamp(round(x / s) + z), NaN giving z
//
// Expects the macros of storage.h, divide.h and rows_or_map.h.

#include "storage.h"
#include "divide.h"

#define ENTRY_FLOATS 2  // rows.h writes the pair (s, z) to its table of parameters
#define SYMMETRIC 0  // rows.h finds the minimum and the maximum

INLINE float2 parameters_of(float2 range) {
  float minus_lo = fabs(MIN_OF(range.x, 0.0f)), hi = MAX_OF(range.y, 0.0f);
  bool has_range = as_uint(hi + minus_lo) != 0;  // as floats, a subnormal may compare equal to zero
  // Both divisions are correctly rounded, which `/` need not be. `quotient` takes only vectors.
  float scale = has_range ? divide_by_odd(hi + minus_lo, 255) : 1.0f;
  float unrounded_z = quotient((floatv)minus_lo, divisor_of((floatv)scale)).s0;
  // Adding ROUNDING_MAGIC rounds to even, and leaves the integer in the low bits.
  int zero_point = as_int(MIN_OF(unrounded_z, 255.0f) + ROUNDING_MAGIC) - as_int(ROUNDING_MAGIC);
  return (float2)(scale, isnan(unrounded_z) ? 0.0f : (float)zero_point);
}

#if DST_IS_CODES

#include "rounding.h"

typedef struct { Divisor scale; floatv zero_point; } Channel;

INLINE Channel channel_of(floatv scale, floatv zero_point, float4 constants) {
  return (Channel){divisor_of(scale), zero_point};
}

INLINE dstv apply(floatv x, Channel channel) {
  floatv steps = nan_to_zero(quotient(x, channel.scale));  // 0 / 0 and inf / inf give NaN too
  return encode(steps, /*least=*/-BEYOND_ANY_CODE, channel.zero_point, HALF_EVEN);
}

// The launch that makes the codes also copies (s, z) from the kernel's `table` to the outputs.
#define MORE_ARGUMENTS \
  , global float *scale, ulong scale_offset, global uchar *zero_point, ulong zero_point_offset
#define FIRST_ITEM_EPILOGUE                      \
  scale[scale_offset] = table[table_offset]; \
  zero_point[zero_point_offset] = (uchar)table[table_offset + 1];

#endif

#include "rows_or_map.h"
