// The output stage: from sums with their bias to codes.
//
//   STAGE  NO_STAGE, FIXED_POINT (double and single rounding) or FLOAT
//
// A table has three rows with an entry for each channel: the bias, the multiplier and `shifts`.
// In `shifts`, bits 0-7 are `left`, bits 8-15 are `right`, and bit 31 asks for double rounding. A
// fixed-point code is round(((sum << left) * multiplier / 2^31) / 2^(right + 1)) + zero point.

#define NO_STAGE 1
#define FIXED_POINT 2
#define FLOAT 3

typedef struct { uintv bias; intv multiplier, shifts; } Stage;

// (a * b + nudge) >> 31, for a nudge that is not negative.
INLINE intv high_product(intv a, intv b, intv nudge) {
#if NATIVE_CLANG
  // x86 multiplies 32-bit lanes in 64-bit pairs, so the even and odd lanes are taken separately.
  typedef long Pairs __attribute__((ext_vector_type(WIDTH / 2)));
  const long low_half = 0xffffffff;  // the low 32 bits of a pair, which hold its even lane
  Pairs x = __builtin_astype(a, Pairs), y = __builtin_astype(b, Pairs);
  Pairs z = __builtin_astype(nudge, Pairs);
  Pairs even = (x << 32 >> 32) * (y << 32 >> 32) + (z & low_half);  // x << 32 >> 32 sign-extends
  Pairs odd = (x >> 32) * (y >> 32) + ((z >> 32) & low_half);
  // Bits 31 to 62 of each product go to its own half of the pair.
  return __builtin_astype(((even >> 31) & low_half) | ((odd << 1) & ~low_half), intv);
#else
  return CONVERT(int, (CONVERT(long, a) * CONVERT(long, b) + CONVERT(long, nudge)) >> 31);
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
  scaled = FMIN(scaled, (floatv)(float)(highest - zero_point));
  // Adding ROUNDING_MAGIC rounds to even, and leaves the integer in the sum's low bits.
  return stored_codes(as_intv(scaled + ROUNDING_MAGIC) + (zero_point - as_int(ROUNDING_MAGIC)));
#else
  intv left = stage.shifts & 31, right = (stage.shifts >> 8) & 31;
  intv twice = stage.shifts >> 31;  // all ones in the lanes that round twice, else zero
  intv most = (intv)INT_MAX >> left;  // sums outside [~most, most] would overflow the left shift
  a = MIN_OF(a, most);  // clamping them is harmless, as they saturate the output anyway
  a = as_intv(as_uintv(MAX_OF(a, ~most)) << as_uintv(left));
  // Single rounding floors the product, and rounds only in `codes`, with ties up. Double rounding
  // also rounds the product, and then takes 1 off a negative one, to send ties away from zero.
  intv first_half = twice & (1 << 30);  // 0.5 in the product's units, for the first rounding
  intv high = high_product(a, stage.multiplier, first_half);  // (a * multiplier + first_half) >> 31
  intv tie_breaker = (a >> 31) & twice;  // -1 for a negative sum that rounds twice, else 0
  intv halves = (high + tie_breaker) >> right;  // the result, in units of half a code
  intv codes = ((halves + 1) >> 1) + zero_point;
  codes = MAX_OF(codes, (intv)lowest);
  return stored_codes(MIN_OF(codes, (intv)highest));
#endif
#endif
}

INLINE Stage stage_at(const global uint *table, size_t row_length) {
  const global uintv *from = (const global uintv *)table;
  Stage stage = {from[0], 0, 0};
  if (STAGE != NO_STAGE) stage.multiplier = as_intv(from[row_length / WIDTH]);
  if (STAGE == FIXED_POINT) stage.shifts = as_intv(from[2 * row_length / WIDTH]);
  return stage;
}
