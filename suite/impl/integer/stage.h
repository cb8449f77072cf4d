// The output stage: from sums with their bias to codes.
//
//   STAGE  NO_STAGE, FLOAT, FIXED_POINT (double and single rounding), or AMPLIFYING, which is fixed
//          point where some channel's multiplier is a half or more
//
// A table has three rows with an entry for each channel: the bias, the multiplier and `shifts`.
// In `shifts`, bits 0-7 are `right`, bits 8-15 are `left`, and bit 31 asks for double rounding. A
// fixed-point code is round(((sum << left) * multiplier / 2^31) / 2^(right + 1)) + zero point.

#define NO_STAGE 1
#define FLOAT 2
#define FIXED_POINT 3
#define AMPLIFYING 4

typedef struct { uintv bias; intv multiplier, shifts; } Stage;

// Single rounding floors a * multiplier / 2^31, and then rounds the shift, with ties up. Double
// rounding also rounds the product, and takes 1 off a negative one, to send ties away from zero.
// `twice` is all ones in the lanes that round twice.
#if NATIVE_CLANG

// (a * b + nudge) >> 31, for a nudge that is not negative.
INLINE intv high_product(intv a, intv b, intv nudge) {
  // x86 multiplies 32-bit lanes in 64-bit pairs, so the even and odd lanes are taken separately.
  typedef long Pairs __attribute__((ext_vector_type(WIDTH / 2)));
  const long low_half = 0xffffffff;  // the low 32 bits of a pair, which hold its even lane
  Pairs x = __builtin_astype(a, Pairs), y = __builtin_astype(b, Pairs);
  Pairs z = __builtin_astype(nudge, Pairs);
  Pairs even = (x << 32 >> 32) * (y << 32 >> 32) + (z & low_half);  // x << 32 >> 32 sign-extends
  Pairs odd = (x >> 32) * (y >> 32) + ((z >> 32) & low_half);
  // Bits 31 to 62 of each product go to its own half of the pair.
  return __builtin_astype(((even >> 31) & low_half) | ((odd << 1) & ~low_half), intv);
}

INLINE intv rescaled(intv a, intv multiplier, intv right, intv twice) {
  intv high = high_product(a, multiplier, twice & (1 << 30)) + ((a >> 31) & twice);
  return ((high >> right) + 1) >> 1;
}

#else  // both roundings join one 64-bit sum, and a GPU makes that with its multipliers alone

#define LONG(v) CONVERT(long, v)

INLINE intv rescaled(intv a, intv multiplier, intv right, intv twice) {
  WIDE(long) halves = ((WIDE(long))(1L << 31) << LONG(right)) + LONG(twice & (1 << 30));
  intv is_negative = as_intv(as_uintv(a) >> 31);
  WIDE(long) nudge = LONG(is_negative) * LONG(twice & INT_MIN) + halves;
  return CONVERT(int, (LONG(a) * LONG(multiplier) + nudge) >> 32) >> right;
}

#endif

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
#if STAGE == AMPLIFYING
  intv left = (stage.shifts >> 8) & 31;
  intv most = (intv)INT_MAX >> left;  // sums outside [~most, most] would overflow the left shift
  a = MIN_OF(a, most);  // clamping them is harmless, as they saturate the output anyway
  a = as_intv(as_uintv(MAX_OF(a, ~most)) << as_uintv(left));
#endif
  intv codes = rescaled(a, stage.multiplier, stage.shifts & 31, stage.shifts >> 31) + zero_point;
  codes = MAX_OF(codes, (intv)lowest);
#endif
  return stored_codes(MIN_OF(codes, (intv)highest));
#endif
}

INLINE Stage stage_at(const global uint *table, size_t row_length) {
  const global uintv *from = (const global uintv *)table;
  Stage stage = {from[0], 0, 0};
  if (STAGE != NO_STAGE) stage.multiplier = as_intv(from[row_length / WIDTH]);
  if (STAGE >= FIXED_POINT) stage.shifts = as_intv(from[2 * row_length / WIDTH]);
  return stage;
}
