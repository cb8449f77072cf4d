// From a quotient to a code. Drivers disagree on NaN in `convert_*_sat`, and some are slow at
// `rint`, so neither is used.
//
//   DST_MIN, DST_MAX  the range of the output type

#define HALF_EVEN 1
#define HALF_AWAY 2
#define TOWARD_ZERO 3

// Every 16-bit code and zero point lie closer together than this.
#define BEYOND_ANY_CODE 0x1p17f

INLINE floatv nan_to_zero(floatv x) {
#if NATIVE_CLANG
  return x == x ? x : (floatv)0.0f;
#else
  // By its bits: some compilers fold the comparison away.
  return as_intv(magnitude(x)) > (int)INFINITY_BITS ? (floatv)0.0f : x;
#endif
}

// clamp(round(max(x, least)) + zero_point). `least` is whole, and `x` is not NaN.
INLINE dstv encode(floatv x, float least, intv zero_point, int rounding) {
  x = x > least ? x : (floatv)least;
  intv codes;
  if (rounding == HALF_EVEN) {
    // Floats near 1.5 * 2^23 are one apart, so the addition itself rounds. Further up their
    // bits still grow with their value, which is all that the clamp needs.
    codes = as_intv(x + 0x1.8p23f) + (zero_point - as_int(0x1.8p23f));
  } else {
    x = x < BEYOND_ANY_CODE ? x : (floatv)BEYOND_ANY_CODE;
    // A full half would carry the float just below 0.5 up to 1.
    if (rounding == HALF_AWAY) x += as_floatv((as_uintv(x) & SIGN_BIT) | as_uint(0x1.fffffep-2f));
    codes = CONVERT(int, x) + zero_point;
  }
  codes = codes < DST_MAX ? codes : (intv)DST_MAX;
  codes = codes > DST_MIN ? codes : (intv)DST_MIN;
  return CONVERT(DST_TYPE, codes);
}
