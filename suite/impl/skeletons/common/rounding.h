// From a quotient to a code. Drivers disagree on NaN in `convert_*_sat`, and some are slow at
// `rint`, so neither is used.

#define HALF_EVEN 1
#define HALF_AWAY 2
#define TOWARD_ZERO 3

#define BEYOND_ANY_CODE 0x1p17f  // no 16-bit code differs from its zero point by this much

INLINE floatv nan_to_zero(floatv x) {
  if (NATIVE_CLANG) return x == x ? x : (floatv)0.0f;  // there, `isnan` may be a library call
  return isnan(x) ? (floatv)0.0f : x;  // other compilers may fold x == x away
}

// round(x) + zero_point. It is exact for `x` within BEYOND_ANY_CODE.
INLINE intv code_of(floatv x, intv zero_point, int rounding) {
  // Floats near ROUNDING_MAGIC are 1 apart. So the sum is rounded, and its bits count integers.
  if (rounding == HALF_EVEN)
    return as_intv(x + ROUNDING_MAGIC) + (zero_point - as_int(ROUNDING_MAGIC));
  // Adds just under 0.5, with x's sign. Exactly 0.5 would round 0.49999997 up to 1.
  if (rounding == HALF_AWAY) x += as_floatv((as_uintv(x) & SIGN_BIT) | as_uint(0x1.fffffep-2f));
  return CONVERT(int, x) + zero_point;  // the conversion rounds toward zero
}

#if DST_IS_CODES

INLINE dstv saturated(intv codes) {  // on x86 this becomes one saturating pack
#if NATIVE_CLANG && DST_BITS < 8  // the codes are narrowed to bytes, to clamp all lanes at once
  codes = MIN_OF(codes, (intv)CHAR_MAX);
  char16 bytes = CONVERT(char, MAX_OF(codes, (intv)CHAR_MIN));
  bytes = MIN_OF(bytes, (char16)DST_MAX);
  return packed_bytes(as_uchar16(MAX_OF(bytes, (char16)DST_MIN)));
#else
  codes = MIN_OF(codes, (intv)DST_MAX);
  return stored_codes(MAX_OF(codes, (intv)DST_MIN));
#endif
}

// round(x) + zero_point, clamped to the codes. A NaN gets the lowest code allowed. Callers pass
//   either the lowest code allowed as `least`, and a `zero_point` of 0, which is then not added,
//   or -BEYOND_ANY_CODE as `least`, which allows all codes from DST_MIN on, and any `zero_point`.
INLINE dstv encode(floatv x, float least, floatv zero_point, int rounding) {
  bool least_is_code = least >= DST_MIN;
  if (!CPU_SHAPE && least_is_code) {  // a GPU clamps floats in fewer instructions than integers
    x = FMIN(FMAX(x, (floatv)least), (floatv)DST_MAX);
    return stored_codes(code_of(x, 0, rounding));
  }
  if (!CPU_SHAPE && rounding == HALF_EVEN) {  // ROUNDING_MAGIC puts the code in the sum's low bits
    floatv sum = FMAX(x + ROUNDING_MAGIC + zero_point, (floatv)(ROUNDING_MAGIC + DST_MIN));
    return stored_codes(as_intv(FMIN(sum, (floatv)(ROUNDING_MAGIC + DST_MAX))));
  }
  x = FMAX(x, (floatv)least);
  // Converting a huge x to int is undefined. HALF_EVEN needs no upper clamp: `code_of` then reads
  // the float's bits without converting, and a huge float's bits are a huge int, which saturates.
  if (rounding != HALF_EVEN) x = FMIN(x, (floatv)BEYOND_ANY_CODE);
  return saturated(code_of(x, CONVERT(int, zero_point), rounding));
}

#endif
