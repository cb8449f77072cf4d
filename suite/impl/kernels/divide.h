// Division that rounds correctly, whatever the driver's own `/` does.
//
//   SOFT_DIVIDE  0 where the build has -cl-fp32-correctly-rounded-divide-sqrt, else 1
//   HAS_FMA      0 where `fma` is emulated, which is slow to run and very slow to compile
//   KEEPS_SUBNORMALS  0 where the device may flush them
//
// `quotient` is for codes. It is correctly rounded where its magnitude lies in [2^-19, 2^20];
// outside, it is only as good as a code can tell. `divide_by_odd` is right for every float.
//
// Parameters are worked out as scalars, once for all lanes where those agree.

// A CPU has a divider for whole vectors. A GPU spends ten instructions on each exact quotient,
// and three with a reciprocal, which pays where many elements share it.
#define BY_RECIPROCAL (SOFT_DIVIDE || (!CPU_SHAPE && HAS_FMA && LAYOUT == WHOLE))

// Spelled out, and not by `all`, so that the compiler sees through it.
INLINE bool lanes_agree(floatv x) {
  Lanes lanes = {x};
  uint differences = 0;
#pragma unroll
  for (uint i = 1; i < WIDTH; i++) differences |= as_uint(lanes.lane[i]) ^ as_uint(x.s0);
  return !differences;
}

#define DEFINE_FOR_LANES(name, scalar_function)                                  \
  INLINE floatv name(floatv x) {                                                 \
    if (lanes_agree(x)) return (floatv)scalar_function(x.s0);                    \
    Lanes lanes = {x};                                                           \
    _Pragma("unroll")                                                            \
    for (uint i = 0; i < WIDTH; i++) lanes.lane[i] = scalar_function(lanes.lane[i]); \
    return lanes.all;                                                            \
  }

// An odd divisor below 256 leaves no ties, and keeps the shifted significand within 32 bits.
INLINE float divide_by_odd(float x, uint odd) {
#if !SOFT_DIVIDE && !CPU_SHAPE && HAS_FMA && KEEPS_SUBNORMALS
  // A GPU's exact division has a branch, which later loads would have to wait behind.
  float reciprocal = 1.0f / odd, estimate = x * reciprocal;
  return isinf(x) ? x : fma(fma(-estimate, (float)odd, x), reciprocal, estimate);
#elif !SOFT_DIVIDE
  return x / (float)odd;
#else
  // In integers, so that subnormal results round correctly too.
  uint bits = as_uint(x) & ~SIGN_BIT, exponent = max(bits >> 23, 1u);
  uint significand = bits - ((exponent - 1u) << 23);

  // The longest shift that keeps the quotient within 24 bits and its exponent in range.
  uint longest = 32u - clz(odd);
  uint shift = min(significand < odd << (24u - longest) ? longest : longest - 1u, exponent - 1u);

  uint dividend = significand << shift, whole = dividend / odd;
  uint rounded = whole + (2u * (dividend - whole * odd) > odd);
  uint result = (((exponent - shift - 1u) << 23) + rounded) | (as_uint(x) & SIGN_BIT);
  return bits < INFINITY_BITS ? as_float(result) : x;
#endif
}

// 1 / d, for d from 2^-127 to 2^125.
INLINE float rounded_reciprocal(float d) {
#if !SOFT_DIVIDE
  return 1.0f / d;
#else
  uint exponent = as_uint(d) >> 23, fraction = as_uint(d) & 0x7fffffu;
  uint significand = exponent ? fraction | 0x800000u : fraction << 1;
  return as_float(((252u - exponent) << 23) + (uint)(((1ul << 47) + significand / 2) / significand));
#endif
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

INLINE float shift_for(float d) {
  return as_uint(d) < as_uint(0x1p-60f) ? 0x1p90f : as_uint(d) > as_uint(0x1p60f) ? 0x1p-90f : 1.0f;
}

INLINE float reciprocal_of(float d) {
  float rough = 1.0f / d;
#if SOFT_DIVIDE && HAS_FMA
  // One Newton step leaves the driver's reciprocal on one of the two floats around the true
  // one. Their residuals are exact, and the smaller marks the nearer float.
  float near = fma(fma(-rough, d, 1.0f), rough, rough), residual = fma(-near, d, 1.0f);
  float other = as_float(as_int(near) + (residual > 0.0f ? 1 : -1));
  float nearest = fabs(fma(-other, d, 1.0f)) < fabs(residual) ? other : near;
  if (as_uint(d) != 0u && as_uint(d) < INFINITY_BITS) return nearest;
#endif
  return rough;
}

DEFINE_FOR_LANES(shifts_for, shift_for)
DEFINE_FOR_LANES(reciprocals_of, reciprocal_of)

// `d` is not negative. It may be zero, infinite or NaN.
INLINE Divisor divisor_of(floatv d) {
  Divisor divisor;
  divisor.shift = shifts_for(d);
  divisor.value = d * divisor.shift;
  divisor.reciprocal = reciprocals_of(divisor.value);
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
  // top < bottom, as the borrow into the exponents: Oclgrind turns a comparison's 1 into 255.
  uintv below_one = ((top_bits - bottom_bits) ^ top_bits ^ bottom_bits) >> 23 & 1u;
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
