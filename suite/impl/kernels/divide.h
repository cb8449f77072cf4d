// Division that rounds correctly, whatever the driver's own `/` does.
//
//   SOFT_DIVIDE  0 where the build has -cl-fp32-correctly-rounded-divide-sqrt, else 1
//   HAS_FMA      0 where `fma` is emulated, which is slow to run and very slow to compile
//
// `quotient` is for codes. It is correctly rounded where its magnitude lies in [2^-16, 2^20];
// outside, it is only as good as a code can tell. `divide_by_odd` is right for every float.

// A CPU has a divider for whole vectors. A GPU spends ten instructions on each exact quotient,
// and three with a reciprocal that is worked out once.
#define BY_RECIPROCAL (SOFT_DIVIDE || (!CPU_SHAPE && HAS_FMA))

// Lanes mostly share their parameters, and a GPU would divide for each of them again.
INLINE floatv lanewise_quotient(floatv x, floatv d) {
#if !CPU_SHAPE
  // Spelled out, and not by `all`, so that the compiler sees through it.
  union { uintv all; uint lane[WIDTH]; } apart;
  apart.all = (as_uintv(x) ^ as_uint(x.s0)) | (as_uintv(d) ^ as_uint(d.s0));
  uint differences = 0;
#pragma unroll
  for (uint lane = 0; lane < WIDTH; lane++) differences |= apart.lane[lane];
  if (!differences) return x.s0 / d.s0;
#endif
  return x / d;
}

#if !BY_RECIPROCAL

typedef floatv Divisor;
INLINE Divisor divisor_of(floatv d) { return d; }
INLINE floatv quotient(floatv x, Divisor d) { return x / d; }

#else

typedef struct {
  floatv shift;       // a power of two that keeps every residual a normal number
  floatv value;       // the divisor times `shift`
  floatv reciprocal;  // of `value`; correctly rounded where HAS_FMA
} Divisor;

// `d` is not negative. It may be zero, infinite or NaN.
INLINE Divisor divisor_of(floatv d) {
  Divisor divisor;
  uintv bits = as_uintv(d);
  divisor.shift = bits < as_uint(0x1p-60f) ? (floatv)0x1p90f
                : bits > as_uint(0x1p60f)  ? (floatv)0x1p-90f
                                           : (floatv)1.0f;
  floatv value = divisor.value = d * divisor.shift;
  floatv rough = divisor.reciprocal = lanewise_quotient(1.0f, value);

#if SOFT_DIVIDE && HAS_FMA
  // One Newton step leaves the driver's reciprocal on one of the two floats around the true
  // one. Their residuals are exact, and the smaller marks the nearer float.
  floatv near = fused(fused(-rough, value, (floatv)1.0f), rough, rough);
  floatv residual = fused(-near, value, (floatv)1.0f);
  floatv other = as_floatv(as_intv(near) + (residual > 0.0f ? (intv)1 : (intv)-1));
  floatv other_residual = fused(-other, value, (floatv)1.0f);
  floatv nearest = magnitude(other_residual) < magnitude(residual) ? other : near;

  intv ordinary = (bits != 0u) & (bits < INFINITY_BITS);
  divisor.reciprocal = ordinary ? nearest : rough;
#endif
  return divisor;
}

#if HAS_FMA

// With a correctly rounded reciprocal, one correction by the residual rounds correctly.
INLINE floatv corrected(floatv estimate, floatv shifted, Divisor d) {
  return fused(fused(-estimate, d.value, shifted), d.reciprocal, estimate);
}

#else

// Divides the significands. Their rough quotient is a few units off, so its remainder is small
// and right even modulo 2^32. A quotient of normal numbers is never a tie.
INLINE floatv corrected(floatv estimate, floatv shifted, Divisor d) {
  uintv top_bits = as_uintv(magnitude(shifted)), bottom_bits = as_uintv(d.value);
  uintv top = (top_bits & 0x7fffffu) | 0x800000u, bottom = (bottom_bits & 0x7fffffu) | 0x800000u;
  uintv below_one = top < bottom ? (uintv)1u : (uintv)0u;
  top <<= below_one;
  uintv rough = CONVERT(uint, CONVERT(float, top) / CONVERT(float, bottom) * 0x1p23f) - 8u;
  uintv remainder = (top << 23) - rough * bottom;
  uintv significand = rough + (2u * remainder + bottom) / (2u * bottom);
  uintv exponent = (top_bits >> 23) - (bottom_bits >> 23) + 126u - below_one;
  uintv bits = ((exponent << 23) + significand) | (as_uintv(shifted) & SIGN_BIT);
  return magnitude(estimate) > 0x1p-20f ? as_floatv(bits) : estimate;
}

#endif

INLINE floatv quotient(floatv x, Divisor d) {
  floatv shifted = x * d.shift, estimate = shifted * d.reciprocal;
  return magnitude(estimate) < 0x1p21f ? corrected(estimate, shifted, d) : estimate;
}

// clamp(x / d, low, high), to an ulp at the bounds. Clamping first rules out every overflow.
// `x` is not NaN, and `d` is finite and above zero.
INLINE floatv quotient_within(floatv x, Divisor d, floatv low, floatv high) {
  floatv shifted = LOWER(HIGHER(x * d.shift, low * d.value), high * d.value);
  return corrected(shifted * d.reciprocal, shifted, d);
}

#endif

#if !SOFT_DIVIDE

INLINE floatv divide_by_odd(floatv x, uint odd) { return lanewise_quotient(x, (float)odd); }

#else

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
