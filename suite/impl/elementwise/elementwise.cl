// quantized_add and quantized_mul. With a and b less their zero points, and R a fixed-point stage:
//   in fixed point  y = z + R(a * 2^(L - 1) + R(b * 2^L))   or  z + R(a * b)
//   in floats       y = even((a * sa + b * sb) / s + z)     or  even(a * sa * (b * sb) / s + z)
// In a sum, a is the operand with the larger scale, whose multiplier is exactly a half.
//
//   MULTIPLIES  1 for the product, 0 for the sum
//   STAGE       FIXED_POINT or FLOAT. Or a cheaper form, which the host has found to give the same
//               for every pair of bytes: PLANE for a sum, LINE for a product
//   LEFT_SHIFT  L
//
// Codes are read as unsigned. Flipping the sign bit of a signed one adds a constant, which the
// host has added to its zero point too. A clamped code is stored as its low bits.

#include "storage.h"
#include "divide.h"

#define FIXED_POINT 1
#define FLOAT 2
#define PLANE 3
#define LINE 4

// R(v) = (((v << left) * multiplier + nudge) / 2^32 - away * (v < 0)) / 2^right, each floored.
typedef struct { int multiplier, left, right, away; long nudge; } Factor;

typedef struct {
  int a_zero, b_zero, zero_point, lowest, highest;
  uint sign_bits;  // of all codes in a word, if they are signed
  Factor of_b, of_result;
  int4 plane;  // the slopes for a and b, a constant, and a shift
  float2 line;  // a slope, and a nudge away from zero
  float a_scale, b_scale;
  Divisor scale;
} Constants;

#define MORE_ARGUMENTS , int8 codes, int8 factors, long2 nudges, int4 plane, float2 line, \
                       float4 scales
#define CONSTANTS                                                           \
  ((Constants){codes.s0, codes.s1, codes.s2, codes.s3, codes.s4, codes.s5,  \
               {factors.s0, factors.s1, factors.s2, factors.s3, nudges.s0}, \
               {factors.s4, factors.s5, factors.s6, factors.s7, nudges.s1}, \
               plane, line, scales.s0, scales.s1, divisor_of((floatv)scales.s2)})

INLINE intv clamped(intv steps, Constants c) {  // from the output's steps to its codes
  intv codes = MAX_OF(steps + c.zero_point, (intv)c.lowest);
  return MIN_OF(codes, (intv)c.highest);
}

#if STAGE == PLANE

INLINE intv codes_for(intv a, intv b, Constants c) {  // the constant includes the zero points
  return clamped((a * c.plane.s0 + c.plane.s2 + b * c.plane.s1) >> c.plane.s3, c);
}

#elif STAGE == LINE

INLINE intv codes_for(intv a, intv b, Constants c) {
  floatv product = small_to_float(a * b);
  floatv nudge = as_floatv((as_uintv(product) & SIGN_BIT) | as_uint(c.line.s1));
  floatv y = FMAX(product * c.line.s0 + nudge, (floatv)(float)(c.lowest - c.zero_point));
  y = FMIN(y, (floatv)(float)(c.highest - c.zero_point));
  return as_intv(y + (ROUNDING_MAGIC + c.zero_point));  // the code is in the low bits
}

#elif STAGE == FLOAT

INLINE intv codes_for(intv a, intv b, Constants c) {
  floatv a_real = small_to_float(a) * c.a_scale, b_real = small_to_float(b) * c.b_scale;
  floatv result = MULTIPLIES ? a_real * b_real : a_real + b_real;
  floatv y = quotient(result, c.scale) + (float)c.zero_point;
  y = FMIN(FMAX(y, (floatv)(float)c.lowest), (floatv)(float)c.highest);
  return as_intv(y + ROUNDING_MAGIC);  // rounds to even, and leaves the code in the low bits
}

#else

#if NATIVE_CLANG && defined(__AVX2__) && WIDTH == 16

// x86 multiplies the even lanes to 64 bits. Clang misses that instruction if a factor is constant.
INLINE int8 products_of_even_lanes(int8 v, int multiplier, long nudge) {
  long4 products;
  __asm__("vpmuldq %2, %1, %0" : "=x"(products) : "x"(v), "x"((int8)multiplier));
  return as_int8(products + nudge);
}

INLINE int8 eight_high_words(int8 v, int multiplier, long nudge) {
  int8 high = products_of_even_lanes(v.s11335577, multiplier, nudge);
  high.even = products_of_even_lanes(v, multiplier, nudge).odd;
  return high;
}

#endif

INLINE intv high_words(intv v, int multiplier, long nudge) {  // (v * multiplier + nudge) >> 32
#if NATIVE_CLANG && defined(__AVX2__) && WIDTH == 16
  return (intv)(eight_high_words(v.lo, multiplier, nudge),
                eight_high_words(v.hi, multiplier, nudge));
#else
  return CONVERT(int, (CONVERT(long, v) * multiplier + nudge) >> 32);
#endif
}

INLINE intv shifted_left(intv v, int bits) { return as_intv(as_uintv(v) << bits); }

INLINE intv scaled(intv shifted, Factor f) {  // R(v), from v << f.left
  return (high_words(shifted, f.multiplier, f.nudge) + (shifted >> 31) * f.away) >> f.right;
}

INLINE intv codes_for(intv a, intv b, Constants c) {
#if MULTIPLIES
  intv product = a * b;
  if (SRC_BITS > 8) {  // a product that would overflow the left shift saturates the output anyway
    intv most = INT_MAX >> c.of_result.left;
    product = MIN_OF(product, most);
    product = MAX_OF(product, ~most);
  }
  intv shifted = shifted_left(product, c.of_result.left);
#else  // both multipliers of a sum are below 1, so their `left` is 1
  intv b_term = scaled(shifted_left(b, LEFT_SHIFT + 1), c.of_b);
  intv shifted = shifted_left(a, LEFT_SHIFT) + shifted_left(b_term, 1);
#endif
  return clamped(scaled(shifted, c.of_result), c);
}

#endif

INLINE intv steps_of(SRC_WORDS words, uint sign_bits, int zero_point) {
  return codes_in(PASTE(as_, SRC_VECTOR)(words ^ sign_bits)) - (STAGE == PLANE ? 0 : zero_point);
}

INLINE dstv apply(SRC_WORDS a, SRC_WORDS b, Constants c) {
  intv a_steps = steps_of(a, c.sign_bits, c.a_zero), b_steps = steps_of(b, c.sign_bits, c.b_zero);
  return stored_codes(codes_for(a_steps, b_steps, c));
}

#include "zip.h"
