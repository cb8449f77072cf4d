// quantize:    clamp(round(x / s) + z), or x / s rounded to a small float and saturated
// dequantize:  float(q - z) * s
// requantize:  quantize(dequantize(q))
//
// The types choose the layer. Each channel has its own s and z. For requantize, `constants` holds
// the source's scale and zero point.
//
//   ROUNDING    HALF_EVEN, HALF_AWAY or TOWARD_ZERO
//   MULTIPLIER  1 where the host passes src_scale / s as src_scale, so requantize need not divide
//   and the macros of storage.h, divide.h and map.h

#include "storage.h"

#define ENTRY_FLOATS 1  // map.h reads s from an array of scales, and z from a second array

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

// `code_of` rounds and adds the zero point. `stored_codes` packs, and `saturated` clamps and packs.
// `encode` does all of these; with `least` at -BEYOND_ANY_CODE, it allows every code of the type.
INLINE dstv apply(floatv x, Channel channel) {
  floatv zero = channel.zero_point;
#if SRC_KIND == INTEGER  // requantize starts by dequantizing
  x = (x - channel.src_zero_point) * channel.src_scale;
#else
  x = nan_to_zero(x);
#endif
#if MULTIPLIER && CPU_SHAPE  // x is already divided by s, and is too small to overflow an int
  return saturated(code_of(x, CONVERT(int, zero), ROUNDING));
#elif MULTIPLIER  // x is already divided by s
  return encode(x, /*least=*/-BEYOND_ANY_CODE, zero, ROUNDING);
#elif BY_RECIPROCAL  // divide.h multiplies by 1 / s, and can clamp the quotient as it does so
  // That clamp may be off by an ulp. With a margin of 1/4, it still rounds to the last code.
  floatv lowest = DST_MIN - 0.25f - zero, highest = DST_MAX + 0.25f - zero;
  floatv clamped = quotient_within(x, channel.scale, lowest, highest);
  return stored_codes(code_of(clamped, CONVERT(int, zero), ROUNDING));
#else
  return encode(quotient(x, channel.scale), /*least=*/-BEYOND_ANY_CODE, zero, ROUNDING);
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
