// From a quotient to a code. Drivers disagree on NaN in `convert_*_sat`, and some are slow at
// `rint`, so neither is used.

#define HALF_EVEN 1
#define HALF_AWAY 2
#define TOWARD_ZERO 3

// No 16-bit code differs from its zero point by this much.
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
  // The addition itself rounds.
  if (rounding == HALF_EVEN)
    return as_intv(x + ROUNDING_MAGIC) + (zero_point - as_int(ROUNDING_MAGIC));
  // A full half would carry the float just below 0.5 up to 1.
  if (rounding == HALF_AWAY) x += as_floatv((as_uintv(x) & SIGN_BIT) | as_uint(0x1.fffffep-2f));
  return CONVERT(int, x) + zero_point;
}

#if DST_IS_CODES

// On x86 this becomes one saturating pack.
INLINE dstv saturated(intv codes) {
#if NATIVE_CLANG && DST_BITS < 8
  // As bytes, all lanes are clamped at once.
  codes = MIN_OF(codes, (intv)CHAR_MAX);
  char16 bytes = CONVERT(char, MAX_OF(codes, (intv)CHAR_MIN));
  bytes = MIN_OF(bytes, (char16)DST_MAX);
  return packed_bytes(as_uchar16(MAX_OF(bytes, (char16)DST_MIN)));
#else
  codes = MIN_OF(codes, (intv)DST_MAX);
  return stored_codes(MAX_OF(codes, (intv)DST_MIN));
#endif
}

// clamp(round(max(x, least)) + zero_point). `least` is whole, and stands in for a NaN.
// It lies within the output type only where there is no zero point.
INLINE dstv encode(floatv x, float least, floatv zero_point, int rounding) {
  // Clamping only the floats is fewer instructions on a GPU.
  if (!CPU_SHAPE && least >= DST_MIN) {
    x = FLOAT_MIN(FLOAT_MAX(x, (floatv)least), (floatv)DST_MAX);
    return stored_codes(code_of(x, 0, rounding));
  }
  if (!CPU_SHAPE && rounding == HALF_EVEN) {
    floatv sum = FLOAT_MAX(x + ROUNDING_MAGIC + zero_point, (floatv)(ROUNDING_MAGIC + DST_MIN));
    return stored_codes(as_intv(FLOAT_MIN(sum, (floatv)(ROUNDING_MAGIC + DST_MAX))));
  }
  x = FLOAT_MAX(x, (floatv)least);
  // The sum that rounds to even grows with `x` however large that is, which is all a clamp needs.
  if (rounding != HALF_EVEN) x = FLOAT_MIN(x, (floatv)BEYOND_ANY_CODE);
  return saturated(code_of(x, CONVERT(int, zero_point), rounding));
}

#endif
