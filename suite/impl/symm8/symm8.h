// A row's symmetric scale, s = max(abs(x)) / 127, and its codes, clamp(round(x / s), -127, 127).

#include "storage.h"
#include "divide.h"
#include "rounding.h"

#define ENTRY_FLOATS 1  // rows.h writes one float for each row: its scale
#define SYMMETRIC 1  // rows.h finds a row's range as (0, the largest magnitude)

INLINE float2 parameters_of(float2 range) { return (float2)divide_by_odd(range.y, 127); }

INLINE intv symmetric_codes(floatv x, Divisor scale) {  // for a kernel whose output is not codes
  floatv quotients = FMAX(nan_to_zero(quotient(x, scale)), (floatv)-127.0f);
  return code_of(FMIN(quotients, (floatv)127.0f), /*zero_point=*/0, HALF_EVEN);
}

#if DST_IS_CODES

typedef Divisor Channel;

INLINE Channel channel_of(floatv scale, floatv unused, float4 constants) {
  return divisor_of(scale);
}

INLINE dstv apply(floatv x, Channel scale) {
  return encode(nan_to_zero(quotient(x, scale)), /*least=*/-127.0f, /*zero_point=*/0.0f, HALF_EVEN);
}

#endif
