// quantized_add and quantized_mul. With a and b less their zero points, and R a fixed-point stage:
//   in fixed point  y = z + R(a * 2^(L - 1) + R(b * 2^L))   or  z + R(a * b)
//   in floats       y = even((a * sa + b * sb) / s + z)     or  even(a * sa * (b * sb) / s + z)
// In a sum, a is the operand with the larger scale, whose multiplier is exactly a half.
//
//   MULTIPLIES  1 for the product, 0 for the sum
//   IN_FLOATS   1 for the float stage
//   LEFT_SHIFT  L
//
// Codes are read as unsigned. Flipping the sign bit of a signed one adds a constant, which the
// host has added to its zero point too. A clamped code is stored as its low bits.

#include "storage.h"
#include "divide.h"

// R(v) = (((v << left) * multiplier + nudge) / 2^32 - away * (v < 0)) / 2^right, each floored.
typedef struct { int multiplier, left, right, away; long nudge; } Factor;

typedef struct {
  int a_zero, b_zero, zero_point, lowest, highest;
  src_t sign_bit;
  Factor of_b, of_result;
  float a_scale, b_scale;
  Divisor scale;
} Constants;

#define MORE_ARGUMENTS , int8 codes, int8 factors, long2 nudges, float4 scales
#define CONSTANTS                                                           \
  ((Constants){codes.s0, codes.s1, codes.s2, codes.s3, codes.s4, codes.s5,  \
               {factors.s0, factors.s1, factors.s2, factors.s3, nudges.s0}, \
               {factors.s4, factors.s5, factors.s6, factors.s7, nudges.s1}, \
               scales.s0, scales.s1, divisor_of((floatv)scales.s2)})

#if IN_FLOATS

INLINE intv codes_for(intv a, intv b, Constants c) {
  floatv a_real = small_to_float(a) * c.a_scale, b_real = small_to_float(b) * c.b_scale;
  floatv y = quotient(MULTIPLIES ? a_real * b_real : a_real + b_real, c.scale) + (float)c.zero_point;
  y = FMIN(FMAX(y, (floatv)(float)c.lowest), (floatv)(float)c.highest);
  return as_intv(y + ROUNDING_MAGIC);  // rounds to even, and leaves the code in the low bits
}

#else

INLINE intv high_words(intv v, int multiplier, long nudge) {  // (v * multiplier + nudge) >> 32
#if NATIVE_CLANG
  // x86 multiplies 32-bit lanes in 64-bit pairs, so the even and odd lanes are taken separately.
  typedef long Pairs __attribute__((ext_vector_type(WIDTH / 2)));
  Pairs pairs = __builtin_astype(v, Pairs), factor = __builtin_astype((intv)multiplier, Pairs) >> 32;
  Pairs even = (pairs << 32 >> 32) * factor + nudge, odd = (pairs >> 32) * factor + nudge;
  intv high;
  high.even = __builtin_astype(even, intv).odd;
  high.odd = __builtin_astype(odd, intv).odd;
  return high;
#else
  return CONVERT(int, (CONVERT(long, v) * multiplier + nudge) >> 32);
#endif
}

INLINE intv shifted_left(intv v, int bits) { return as_intv(as_uintv(v) << bits); }

INLINE intv scaled(intv shifted, Factor f) {  // R(v), from v << f.left
  return (high_words(shifted, f.multiplier, f.nudge) + ((shifted >> 31) & -f.away)) >> f.right;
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
  intv codes = scaled(shifted, c.of_result) + c.zero_point;
  codes = MAX_OF(codes, (intv)c.lowest);
  return MIN_OF(codes, (intv)c.highest);
}

#endif

INLINE intv steps_of(srcv codes, src_t sign_bit, int zero_point) {
  SRC_WORDS words = PASTE(as_, SRC_WORDS)(codes) ^ PASTE(as_, SRC_WORDS)((srcv)sign_bit);
  return codes_in(PASTE(as_, SRC_VECTOR)(words)) - zero_point;
}

INLINE dstv apply(srcv a, srcv b, Constants c) {
  intv a_steps = steps_of(a, c.sign_bit, c.a_zero), b_steps = steps_of(b, c.sign_bit, c.b_zero);
  return stored_codes(codes_for(a_steps, b_steps, c));
}

#include "zip.h"
