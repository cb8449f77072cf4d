// `encode_block` writes the block for 32 floats. With m the largest magnitude:
//
//   Q8_0   d = m / 127 as float16; then 32 of round_away(x * (1 / d))
//   Q4_0   d = (the first element of magnitude m) / -8 as float16; then nibbles of
//          min(trunc(x * (1 / d) + 8.5), 15)
//   MXFP4  e = floor(float32(log2 m)) + 125; then nibbles of the multiple of 2^(e - 128) among
//          0, 1, 2, 3, 4, 6, 8 and 12 that is nearest, the lower of two, and 8 for its sign
//
// Nibbles hold elements 0 to 15 low and 16 to 31 high. A block whose m is below 2^-120 or is not
// finite gets the codes of zeros.

#include "divide.h"
#include "rounding.h"

#if CPU_SHAPE
#define BLOCK_SPACE global
#else
#define BLOCK_SPACE local
#endif

#define LEAST_BITS as_uint(0x1p-120f)
#define HALF_NAN 0x7e00

DEFINE_FOLD(greatest_int, int, GREATER)
DEFINE_FOLD(greatest_uint, uint, GREATER)

// Compared as integers, a NaN is the largest of all.
INLINE uint largest_bits(floatv early, floatv late) {
  return greatest_int16(GREATER(as_intv(magnitude(early)), as_intv(magnitude(late))));
}

INLINE bool is_ordinary(uint largest) { return largest - LEAST_BITS < INFINITY_BITS - LEAST_BITS; }

INLINE void put_bytes(intv bytes, BLOCK_SPACE uchar *to) {
  STORE(uchar16, 16, CONVERT(uchar, bytes), to);
}

INLINE void put_scale(float scale, uint largest, BLOCK_SPACE uchar *to) {
  ushort bits = largest < INFINITY_BITS ? to_half(scale) : HALF_NAN;
  to[0] = bits & 255;
  to[1] = bits >> 8;
}

#if FORMAT == Q8_0

INLINE void encode_block(floatv early, floatv late, BLOCK_SPACE uchar *to) {
  uint largest = largest_bits(early, late);
  float scale = divide_by_odd(as_float(largest), 127);
  put_scale(scale, largest, to);
  if (is_ordinary(largest)) {
    float inverse = rounded_reciprocal(scale);
    put_bytes(code_of(early * inverse, 0, HALF_AWAY), to + 2);
    put_bytes(code_of(late * inverse, 0, HALF_AWAY), to + 18);
  } else {
    put_bytes(0, to + 2);
    put_bytes(0, to + 18);
  }
}

#elif FORMAT == Q4_0

// Grows toward the block's start, for the elements of magnitude `largest`; odd for negative ones.
INLINE intv precedence(floatv x, uint largest, int places_after) {
  intv rank = (places_after - LANE_NUMBERS) * 2 + as_intv(as_uintv(x) >> 31);
  return as_uintv(magnitude(x)) == largest ? rank : (intv)0;
}

INLINE intv nibbles_of(floatv x, float inverse) {
  return LESSER(CONVERT(int, x * inverse + 8.5f), (intv)15);
}

INLINE void encode_block(floatv early, floatv late, BLOCK_SPACE uchar *to) {
  // Signed, the bits are greatest for the largest positive; unsigned, for the largest negative.
  // Where all have one sign, both find the same.
  uint above = greatest_int16(GREATER(as_intv(early), as_intv(late)));
  uint below = greatest_uint16(GREATER(as_uintv(early), as_uintv(late)));
  uint found = (below & ~SIGN_BIT) > (above & ~SIGN_BIT) ? below : above;
  uint largest = found & ~SIGN_BIT, negative = found >> 31;
  if ((above ^ below) == SIGN_BIT) {
    intv first = precedence(early, largest, 32), second = precedence(late, largest, 16);
    negative = greatest_int16(GREATER(first, second)) & 1;
  }
  uint sign = (negative ^ 1u) << 31;
  float size = as_float(largest) * 0.125f;
  put_scale(as_float(as_uint(size) | sign), largest, to);
  if (is_ordinary(largest)) {
    float inverse = as_float(as_uint(rounded_reciprocal(size)) | sign);
    put_bytes(nibbles_of(early, inverse) | nibbles_of(late, inverse) << 4, to + 2);
  } else {
    put_bytes(0x88, to + 2);
  }
}

#else

// Just below 2^n, log2 rounds up to n: for ln(2) times as many floats as the power of two that
// lies below the logarithm's magnitude.
INLINE uint exponent_for(uint largest) {
  int n = (int)(largest >> 23) - 126;
  uint size = n > 0 ? n - 1 : -n;
  uint power = as_uint((float)size) >> 23, reach = size ? 0xb1u >> (135u - power) : 0u;
  return ((largest + reach) >> 23) - 2u;
}

// Three lines lead from a magnitude to its nibble: one to 4, one to 8, and one to 12.
// `top` is the last nibble whose value is finite. Only the result's low byte counts.
INLINE intv nibbles_of(floatv x, float to_units, int top) {
  floatv size = magnitude(x) * to_units;
#if HAS_FMA
  // A slope just short of its value sends ties down, and the sum rounds only once.
  floatv slope = 0x1.fffffep-1f, whole = WHOLE_NUMBERS;
  intv fine = as_intv(fused(size, slope, whole));
  intv middle = as_intv(fused(size, slope * 0.5f, whole + 2.0f));
  intv coarse = as_intv(fused(size, slope * 0.25f, whole + 4.0f));
  top += as_int(WHOLE_NUMBERS);
#else
  // The whole halves below the magnitude, so that ties go down.
  intv halves = CONVERT(int, as_floatv(as_uintv(HIGHER(size * 2.0f, (floatv)0.5f)) - 1u));
  intv fine = (halves + 1) >> 1, middle = (halves + 10) >> 2, coarse = (halves + 36) >> 3;
#endif
  fine = LESSER(fine, middle);
  coarse = LESSER(coarse, (intv)top);
  intv nibble = LESSER(fine, coarse);
  return nibble | (as_intv(x) >> 31 & (nibble + 7) & 8);
}

INLINE void encode_block(floatv early, floatv late, BLOCK_SPACE uchar *to) {
  uint largest = largest_bits(early, late);
  if (is_ordinary(largest)) {
    uint exponent = to[0] = exponent_for(largest);
    float to_units = as_float((255u - exponent) << 23);
    int top = exponent < 253 ? 7 : 5;
    put_bytes(nibbles_of(early, to_units, top) | nibbles_of(late, to_units, top) << 4, to + 1);
  } else {
    to[0] = largest < LEAST_BITS ? 0 : 255;
    put_bytes(0, to + 1);
  }
}

#endif
