// The output stage: from sums with their bias to codes.
//
//   STAGE     NO_STAGE, FLOAT or FIXED_POINT. Or USUAL_FIXED_POINT, a cheaper form for multipliers
//             below a half and sums below 2^29
//   ANY_SUMS  defined if larger sums occur, which the host has found to saturate the output
//
// A table has three rows with an entry for each channel: the bias, the multiplier and `shifts`.
// In `shifts`, bits 0-7 are `right`, bits 8-15 are `left`, and bit 31 asks for double rounding. A
// fixed-point code is round(((sum << left) * multiplier / 2^31) / 2^(right + 1)) + zero point.
// `limits` holds the zero point, the least and the greatest code, and 1 for double rounding.
//
// Single rounding floors the product, and then rounds the shift, with ties up. Double rounding
// also rounds the product, and takes 1 off a negative one, to send ties away from zero.

#include "dot.h"

#define NO_STAGE 1
#define FLOAT 2
#define FIXED_POINT 3
#define USUAL_FIXED_POINT 4

typedef struct { uintv bias; intv multiplier, shifts; } Stage;

// (a * b + nudge) >> bits, for a nudge that is not negative, and 31 or 32 bits.
INLINE intv high_product(intv a, intv b, intv nudge, int bits) {
#if NATIVE_CLANG
  // x86 multiplies 32-bit lanes in 64-bit pairs, so the even and odd lanes are taken separately.
  typedef long Pairs __attribute__((ext_vector_type(WIDTH / 2)));
  const long low_half = 0xffffffff;  // the low 32 bits of a pair, which hold its even lane
  Pairs x = __builtin_astype(a, Pairs), y = __builtin_astype(b, Pairs);
  Pairs z = __builtin_astype(nudge, Pairs);
  Pairs even = (x << 32 >> 32) * (y << 32 >> 32) + (z & low_half);  // x << 32 >> 32 sign-extends
  Pairs odd = (x >> 32) * (y >> 32) + ((z >> 32) & low_half);
  // The 32 bits of each product go to its own half of the pair.
  return __builtin_astype(((even >> bits) & low_half) | ((odd << (32 - bits)) & ~low_half), intv);
#else
  return CONVERT(int, (CONVERT(long, a) * CONVERT(long, b) + CONVERT(long, nudge)) >> bits);
#endif
}

INLINE intv in_fixed_point(intv a, Stage stage) {
  intv right = stage.shifts & 31, left = (stage.shifts >> 8) & 31;
  intv twice = stage.shifts >> 31;  // all ones in the lanes that round twice, else zero
  intv most = (intv)INT_MAX >> left;  // sums outside [~most, most] would overflow the left shift
  a = MIN_OF(a, most);  // clamping them is harmless, as they saturate the output anyway
  a = as_intv(as_uintv(MAX_OF(a, ~most)) << as_uintv(left));
  intv first_half = twice & (1 << 30);  // 0.5 in the product's units, for the first rounding
  intv high = high_product(a, stage.multiplier, first_half, 31);
  intv halves = (high + ((a >> 31) & twice)) >> right;  // the result, in units of half a code
  return (halves + 1) >> 1;
}

// Four times the sum leaves one bit of the product's fraction in its high word. That is enough
// for the first rounding, so both roundings become one sum of 32 bits.
INLINE intv in_usual_fixed_point(intv a, Stage stage, int twice) {
#ifdef ANY_SUMS
  a = MIN_OF(a, (intv)((1 << 29) - 1));
  a = MAX_OF(a, (intv)(-(1 << 29)));
#endif
  a = as_intv(as_uintv(a) << 2);
  intv right = stage.shifts & 31;
  intv high = NATIVE_CLANG ? high_product(a, stage.multiplier, 0, 32) : mul_hi(a, stage.multiplier);
  intv tie_breaker = CPU_SHAPE ? (a >> 31) & (-2 * twice) : (a >> 31) * (2 * twice);
  return (high + (tie_breaker + (((intv)2 << right) + twice))) >> (right + 2);
}

// As `stored_codes`, for which NVIDIA's compiler spends a needless mask on every lane.
INLINE dstv low_bytes(intv codes) {
#if DOT == NVIDIA && !CPU_SHAPE && STAGE != NO_STAGE
  uint low = permuted(codes.s0, codes.s1, 0x40), high = permuted(codes.s2, codes.s3, 0x40);
  return as_uchar4(permuted(low, high, 0x5410));
#else
  return stored_codes(codes);
#endif
}

INLINE dstv apply_stage(Stage stage, uintv sums, int4 limits) {
  intv a = as_intv(sums + stage.bias);
#if STAGE == NO_STAGE
  return a;
#else
  int zero_point = limits.s0, lowest = limits.s1, highest = limits.s2;
#if STAGE == FLOAT
  floatv scaled = CONVERT(float, a) * as_floatv(stage.multiplier);
  scaled = FMAX(scaled, (floatv)(float)(lowest - zero_point));
  // Adding ROUNDING_MAGIC rounds to even, and leaves the integer in the sum's low bits. A float
  // that is too large for that has the bits of a large integer.
  intv codes = as_intv(scaled + ROUNDING_MAGIC) + (zero_point - as_int(ROUNDING_MAGIC));
#else
  intv codes = STAGE == FIXED_POINT ? in_fixed_point(a, stage)
                                    : in_usual_fixed_point(a, stage, /*twice=*/limits.s3);
  codes = MAX_OF(codes + zero_point, (intv)lowest);
#endif
  return low_bytes(MIN_OF(codes, (intv)highest));
#endif
}

INLINE Stage stage_at(const global uint *table, size_t row_length) {
  const global uintv *from = (const global uintv *)table;
  Stage stage = {from[0], 0, 0};
  if (STAGE != NO_STAGE) stage.multiplier = as_intv(from[row_length / WIDTH]);
  if (STAGE >= FIXED_POINT) stage.shifts = as_intv(from[2 * row_length / WIDTH]);
  return stage;
}
