// Division that rounds correctly, whatever the driver's own `/` does.
//
//   SOFT_DIVIDE       0 where the build has -cl-fp32-correctly-rounded-divide-sqrt, else 1
//   HAS_FMA           0 where `fma` is emulated, which is slow to run and very slow to compile
//   BY_DOUBLES        1 on a CPU that has neither, but has doubles
//   KEEPS_SUBNORMALS  0 where the device may flush them
//
// `quotient` is for codes. It is correctly rounded where its magnitude lies in [2^-19, 2^20];
// outside, it is only as good as a code can tell. `divide_by_odd` is right for every float.

// A CPU has a divider for whole vectors. A GPU spends ten instructions on each exact quotient,
// and three with a reciprocal, which pays where many elements share it.
#define BY_RECIPROCAL ((SOFT_DIVIDE && !BY_DOUBLES) || (!CPU_SHAPE && HAS_FMA && LAYOUT == WHOLE))

// x / odd. An odd divisor below 256 leaves no ties, and keeps the shifted significand in 32 bits.
INLINE float divide_by_odd(float x, uint odd) {
#if (SOFT_DIVIDE || !CPU_SHAPE) && HAS_FMA && KEEPS_SUBNORMALS
  // The residual is exact. A GPU's own exact division has a branch that later loads wait behind.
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
  float quotient = bits < INFINITY_BITS ? as_float(result) : x;
  // A device that flushes a subnormal operand must not be handed one as a scale. These two
  // products give zero there, and change nothing on a device that keeps subnormals after all.
  bool may_flush = !KEEPS_SUBNORMALS && (result & INFINITY_BITS) == 0;
  return may_flush ? quotient * 0x1p24f * 0x1p-24f : quotient;
#endif
}

// 1 / d, for d from 2^-127 to 2^125.
INLINE float rounded_reciprocal(float d) {
#if !SOFT_DIVIDE
  return 1.0f / d;
#else
  uint exponent = as_uint(d) >> 23, fraction = as_uint(d) & 0x7fffffu;
  uint significand = exponent ? fraction | 0x800000u : fraction << 1;
  // 2^47 over a 24-bit significand is the reciprocal's 24-bit significand, here rounded.
  uint nearest = ((1ul << 47) + significand / 2) / significand;
  return as_float(((252u - exponent) << 23) + nearest);
#endif
}

#if BY_DOUBLES

// A quotient of floats lies further from any tie than two roundings of doubles can move it.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef WIDE(double) Divisor;
INLINE Divisor divisor_of(floatv d) { return 1.0 / CONVERT(double, d); }
INLINE floatv quotient(floatv x, Divisor d) { return CONVERT(float, CONVERT(double, x) * d); }

#elif !BY_RECIPROCAL

typedef floatv Divisor;
INLINE Divisor divisor_of(floatv d) { return d; }
INLINE floatv quotient(floatv x, Divisor d) { return x / d; }

#else

typedef struct {
  floatv shift;       // a power of two that keeps every residual a normal number
  floatv value;       // the divisor times `shift`
  floatv reciprocal;  // of `value`; correctly rounded where HAS_FMA
} Divisor;

INLINE floatv shifts_for(floatv d) {  // 2^90 for a tiny d, 2^-90 for a huge one, else 1
  floatv shift = as_uintv(d) > as_uint(0x1p60f) ? (floatv)0x1p-90f : (floatv)1.0f;
  return as_uintv(d) < as_uint(0x1p-60f) ? (floatv)0x1p90f : shift;
}

INLINE floatv reciprocals_of(floatv d) {
  floatv rough = 1.0f / d;
#if SOFT_DIVIDE && HAS_FMA
  // One Newton step leaves the driver's reciprocal on one of the two floats around the true
  // one. Their residuals are exact, and the smaller marks the nearer float.
  floatv one = 1.0f, near = vector_fma(vector_fma(-rough, d, one), rough, rough);
  floatv residual = vector_fma(-near, d, one);
  floatv other = as_floatv(as_intv(near) + (as_intv(residual) >> 31 | 1));
  floatv nearest = magnitude(vector_fma(-other, d, one)) < magnitude(residual) ? other : near;
  // Zero, infinity and NaN keep the driver's reciprocal.
  rough = as_uintv(d) - 1u < INFINITY_BITS - 1u ? nearest : rough;
#endif
  return rough;
}

// A GPU computes the lanes one by one. Where all are equal, IN_LANES makes it compute only one.
#if !CPU_SHAPE && (LAYOUT == WHOLE || LAYOUT == RUNS)
#define IN_LANES(v) ((floatv)(v).s0)
#else
#define IN_LANES(v) (v)
#endif

// `d` is not negative. It may be zero, infinite or NaN.
INLINE Divisor divisor_of(floatv d) {
  Divisor divisor;
  divisor.shift = IN_LANES(shifts_for(d));
  divisor.value = d * divisor.shift;
#if !KEEPS_SUBNORMALS
  // A subnormal's bits count in steps of 2^-149, so it can be shifted without being an operand.
  floatv counted = CONVERT(float, as_intv(d)) * 0x1p-59f;
  divisor.value = as_uintv(d) < 0x800000u ? counted : divisor.value;
#endif
  divisor.reciprocal = IN_LANES(reciprocals_of(divisor.value));
  return divisor;
}

#if HAS_FMA

// With a correctly rounded reciprocal, one correction by the residual rounds correctly.
INLINE floatv corrected(floatv estimate, floatv shifted, Divisor d) {
  return vector_fma(vector_fma(-estimate, d.value, shifted), d.reciprocal, estimate);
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
  floatv inverse = 1.0f / CONVERT(float, as_intv(bottom));
  // Taking 16 off puts it below the true quotient, so the remainder is not negative.
  uintv rough = as_uintv(CONVERT(int, CONVERT(float, as_intv(top)) * 0x1p23f * inverse)) - 16u;
  uintv remainder = (top << 23) - rough * bottom;
  // Dividing integers is slow. In floats, this is the remainder's rounded quotient, or one less.
  uintv more = as_uintv(CONVERT(int, CONVERT(float, as_intv(remainder)) * inverse));
  uintv significand = rough + more + ((bottom - 2u * (remainder - more * bottom)) >> 31);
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
  floatv shifted = FLOAT_MIN(FLOAT_MAX(x * d.shift, low * d.value), high * d.value);
  return corrected(shifted * d.reciprocal, shifted, d);
}

#endif
