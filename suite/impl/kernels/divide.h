// Division that rounds correctly, whatever the driver's own `/` does.
//
//   SOFT_DIVIDE  0 where the build has -cl-fp32-correctly-rounded-divide-sqrt, else 1
//
// `quotient` is for codes. It is correctly rounded where its magnitude lies in [2^-16, 2^20];
// outside, it is only as good as a code can tell. `divide_by_odd` is right for every float.

#if !SOFT_DIVIDE

typedef floatv Divisor;
INLINE Divisor divisor_of(floatv d) { return d; }
INLINE floatv quotient(floatv x, Divisor d) { return x / d; }
INLINE floatv divide_by_odd(floatv x, uint odd) { return x / (float)odd; }

#else

typedef struct {
  floatv shift;       // a power of two that keeps every residual below a normal number
  floatv value;       // the divisor times `shift`
  floatv reciprocal;  // of `value`, correctly rounded
} Divisor;

// `d` is not negative. It may be zero, infinite or NaN.
INLINE Divisor divisor_of(floatv d) {
  Divisor divisor;
  uintv bits = as_uintv(d);
  divisor.shift = bits < as_uint(0x1p-60f) ? (floatv)0x1p90f
                : bits > as_uint(0x1p60f)  ? (floatv)0x1p-90f
                                           : (floatv)1.0f;
  floatv value = divisor.value = d * divisor.shift;

  // One Newton step leaves the driver's reciprocal on one of the two floats around the true
  // one. Their residuals are exact, and the smaller marks the nearer float.
  floatv rough = 1.0f / value;
  floatv near = fused(fused(-rough, value, (floatv)1.0f), rough, rough);
  floatv residual = fused(-near, value, (floatv)1.0f);
  floatv other = as_floatv(as_intv(near) + (residual > 0.0f ? (intv)1 : (intv)-1));
  floatv other_residual = fused(-other, value, (floatv)1.0f);
  floatv nearest = magnitude(other_residual) < magnitude(residual) ? other : near;

  intv ordinary = (bits != 0u) & (bits < INFINITY_BITS);
  divisor.reciprocal = ordinary ? nearest : rough;
  return divisor;
}

// With a correctly rounded reciprocal, one correction by the residual rounds correctly.
INLINE floatv quotient(floatv x, Divisor d) {
  floatv shifted = x * d.shift;
  floatv estimate = shifted * d.reciprocal;
  floatv corrected = fused(fused(-estimate, d.value, shifted), d.reciprocal, estimate);
  return as_uintv(magnitude(estimate)) < as_uint(0x1p21f) ? corrected : estimate;
}

// In integers, so that subnormal results round correctly too. An odd divisor below 256 leaves
// no ties, and keeps the shifted significand within 32 bits.
INLINE floatv divide_by_odd(floatv x, uint odd) {
  uintv bits = as_uintv(magnitude(x));
  uintv exponent = bits < 0x800000u ? (uintv)1u : bits >> 23;
  uintv significand = bits - ((exponent - 1u) << 23);

  // The longest shift that keeps the quotient within 24 bits and its exponent in range.
  uint longest = 32u - clz(odd);
  uintv shift = significand < (odd << (24u - longest)) ? (uintv)longest : (uintv)(longest - 1u);
  shift = shift < exponent ? shift : exponent - 1u;

  uintv dividend = significand << shift;
  uintv whole = dividend / odd;
  uintv rounded = 2u * (dividend - whole * odd) > odd ? whole + 1u : whole;
  uintv result = (((exponent - shift - 1u) << 23) + rounded) | (as_uintv(x) & SIGN_BIT);
  return bits < INFINITY_BITS ? as_floatv(result) : x;
}

#endif
