// The output stage: from sums with their bias to codes.
//
//   STAGE  NO_STAGE, FIXED_POINT (double and single rounding) or FLOAT
//
// A table has three rows with an entry for each channel: the bias, the multiplier and `shifts`.
// The last holds a left shift in its first byte, a right shift in its second, and is negative
// where the product is rounded twice.

#define NO_STAGE 1
#define FIXED_POINT 2
#define FLOAT 3

typedef struct { uintv bias; intv multiplier, shifts; } Stage;

// (a * b + nudge) >> 31, for a nudge that is not negative.
INLINE intv high_product(intv a, intv b, intv nudge) {
#if NATIVE_CLANG
  // Even and odd lanes apart, which is how x86 multiplies, and needs no shuffles.
  typedef long Pairs __attribute__((ext_vector_type(WIDTH / 2)));
  Pairs x = __builtin_astype(a, Pairs), y = __builtin_astype(b, Pairs);
  Pairs z = __builtin_astype(nudge, Pairs);
  Pairs even = (x << 32 >> 32) * (y << 32 >> 32) + (z & 0xffffffff);  // x << 32 >> 32 sign-extends
  Pairs odd = (x >> 32) * (y >> 32) + (z >> 32 & 0xffffffff);
  // Both are shifted right by 31. The odd lanes then move up by 32, which makes 1 to the left.
  return __builtin_astype((even >> 31 & 0xffffffff) | (odd << 1 & ~0xffffffffL), intv);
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
  intv left = stage.shifts & 31, right = stage.shifts >> 8 & 31;
  intv twice = stage.shifts >> 31;  // all ones in the lanes that round twice, else zero
  // A sum that the left shift would overflow saturates the output anyway.
  intv most = (intv)INT_MAX >> left;  // and ~most is the least
  a = MIN_OF(a, most);
  a = as_intv(as_uintv(MAX_OF(a, ~most)) << as_uintv(left));
  intv high = high_product(a, stage.multiplier, twice & 1 << 30);  // the first rounding adds a half
  // This rounds high / 2^(right + 1), with ties up. Where it is the second rounding and `a` is
  // negative, 1 is subtracted first, which sends ties away from zero.
  intv codes = ((((high + (a >> 31 & twice)) >> right) + 1) >> 1) + zero_point;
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
