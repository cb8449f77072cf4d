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
  // Some compilers fold the comparison away.
  return isnan(x) ? (floatv)0.0f : x;
#endif
}

// round(x) + zero_point, for `x` within BEYOND_ANY_CODE.
INLINE intv code_of(floatv x, intv zero_point, int rounding) {
  // Floats near 1.5 * 2^23 are one apart, so the addition itself rounds.
  if (rounding == HALF_EVEN) return as_intv(x + 0x1.8p23f) + (zero_point - as_int(0x1.8p23f));
  // A full half would carry the float just below 0.5 up to 1.
  if (rounding == HALF_AWAY) x += as_floatv((as_uintv(x) & SIGN_BIT) | as_uint(0x1.fffffep-2f));
  return CONVERT(int, x) + zero_point;
}

// clamp(round(max(x, least)) + zero_point). `least` is whole, and stands in for a NaN.
// It lies within the output type only where there is no zero point.
INLINE dstv encode(floatv x, float least, intv zero_point, int rounding) {
  x = HIGHER(x, (floatv)least);
  // Where the floats alone can be clamped, that is fewer instructions on a GPU.
  if (!CPU_SHAPE && least >= DST_MIN)
    return CONVERT(DST_TYPE, code_of(LOWER(x, (floatv)DST_MAX), 0, rounding));
  // The sum that rounds to even grows with `x` however large that is, which is all a clamp needs.
  if (rounding != HALF_EVEN) x = LOWER(x, (floatv)BEYOND_ANY_CODE);
  intv codes = code_of(x, zero_point, rounding);
  // On x86 these two and the conversion become one saturating pack.
  codes = codes < DST_MAX ? codes : (intv)DST_MAX;
  codes = codes > DST_MIN ? codes : (intv)DST_MIN;
  return CONVERT(DST_TYPE, codes);
}
