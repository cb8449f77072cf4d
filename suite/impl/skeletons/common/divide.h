// Division that rounds correctly, whatever the driver's own `/` does.
//
//   SOFT_DIVIDE       0 where the build has -cl-fp32-correctly-rounded-divide-sqrt, else 1
//   HAS_FMA           0 where `fma` is emulated, which is slow to run and very slow to compile
//   BY_DOUBLES        1 to divide in doubles: for a CPU without exact division or FMA
//   KEEPS_SUBNORMALS  0 where the device may flush them
//
// `quotient` is for values that become codes. It is correctly rounded for magnitudes in [2^-19,
// 2^20]. Others round to zero or saturate anyway. `divide_by_odd` is right for every float.

// BY_RECIPROCAL is 1 where `quotient` multiplies by a reciprocal and corrects the result. A GPU
// then spends three instructions and not ten, which pays if the whole tensor has one scale (WHOLE).
#define BY_RECIPROCAL ((SOFT_DIVIDE && !BY_DOUBLES) || (!CPU_SHAPE && HAS_FMA && LAYOUT == WHOLE))

// x / odd. An odd divisor below 256 leaves no ties, and keeps the shifted significand in 32 bits.
INLINE float divide_by_odd(float x, uint odd) {
#if (SOFT_DIVIDE || !CPU_SHAPE) && HAS_FMA && KEEPS_SUBNORMALS
  // The residual is exact. A GPU's own exact division would branch, which delays later loads.
  float reciprocal = 1.0f / odd, estimate = x * reciprocal;
  return isinf(x) ? x : fma(fma(-estimate, (float)odd, x), reciprocal, estimate);
#elif !SOFT_DIVIDE
  return x / (float)odd;
#else
  // In integers, so that subnormal results round correctly too.
  uint bits = as_uint(x) & ~SIGN_BIT, exponent = max(bits >> 23, 1u);
  uint significand = bits - ((exponent - 1u) << 23);

  // Shift the significand left as far as the quotient still fits 24 bits: by the bit length of
  // `odd`, or one less. A subnormal result limits the shift, since its exponent cannot go lower.
  uint longest = 32u - clz(odd);
  uint shift = min(significand < odd << (24u - longest) ? longest : longest - 1u, exponent - 1u);

  uint dividend = significand << shift, whole = dividend / odd;
  uint rounded = whole + (2u * (dividend - whole * odd) > odd);
  uint result = (((exponent - shift - 1u) << 23) + rounded) | (as_uint(x) & SIGN_BIT);
  float quotient = bits < INFINITY_BITS ? as_float(result) : x;
  // Callers divide by this result, so it must be zero if the device flushes it. These two products
  // give zero there, and change nothing on a device that keeps subnormals after all.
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
  uint significand = exponent ? fraction | 0x800000u : fraction << 1;  // a subnormal d is >= 2^-127
  // 2^47 over a 24-bit significand is the reciprocal's 24-bit significand, here rounded.
  uint nearest = ((1ul << 47) + significand / 2) / significand;
  // The result's exponent field is 253 - exponent. The leading one of `nearest` adds the last 1.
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
  floatv prescale;    // a power of two for both operands, which keeps residuals normal numbers
  floatv value;       // the divisor times `prescale`
  floatv reciprocal;  // of `value`; correctly rounded where HAS_FMA
} Divisor;

INLINE floatv prescale_for(floatv d) {  // 2^90 for a tiny d, 2^-90 for a huge one, else 1
  floatv prescale = as_uintv(d) > as_uint(0x1p60f) ? (floatv)0x1p-90f : (floatv)1.0f;
  return as_uintv(d) < as_uint(0x1p-60f) ? (floatv)0x1p90f : prescale;
}

INLINE floatv reciprocals_of(floatv d) {
  floatv rough = 1.0f / d;
#if SOFT_DIVIDE && HAS_FMA
  // One Newton step leaves the driver's reciprocal on one of the two floats around the true
  // one. Their residuals are exact, and the smaller marks the nearer float.
  floatv one = 1.0f, refined = vector_fma(vector_fma(-rough, d, one), rough, rough);
  floatv residual = vector_fma(-refined, d, one);
  intv direction = as_intv(residual) >> 31 | 1;  // -1 for a negative residual, else 1
  floatv next = as_floatv(as_intv(refined) + direction);
  floatv nearest = magnitude(vector_fma(-next, d, one)) < magnitude(residual) ? next : refined;
  // Zero, infinity and NaN keep the driver's reciprocal.
  rough = as_uintv(d) - 1u < INFINITY_BITS - 1u ? nearest : rough;
#endif
  return rough;
}

// A GPU computes the lanes one by one. In these layouts all lanes share a scale, so it needs one.
#if !CPU_SHAPE && (LAYOUT == WHOLE || LAYOUT == RUNS)
#define IN_LANES(v) ((floatv)(v).s0)
#else
#define IN_LANES(v) (v)
#endif

// `d` is not negative. It may be zero, infinite or NaN.
INLINE Divisor divisor_of(floatv d) {
  Divisor divisor;
  divisor.prescale = IN_LANES(prescale_for(d));
  divisor.value = d * divisor.prescale;
#if !KEEPS_SUBNORMALS
  // The device would flush a subnormal d. Its bits count units of 2^-149, or 2^-59 once prescaled.
  floatv from_bits = CONVERT(float, as_intv(d)) * 0x1p-59f;
  divisor.value = as_uintv(d) < 0x800000u ? from_bits : divisor.value;
#endif
  divisor.reciprocal = IN_LANES(reciprocals_of(divisor.value));
  return divisor;
}

#if HAS_FMA

// With a correctly rounded reciprocal, one correction by the residual rounds correctly.
INLINE floatv corrected(floatv estimate, floatv scaled_x, Divisor d) {
  return vector_fma(vector_fma(-estimate, d.value, scaled_x), d.reciprocal, estimate);
}

#else

// Divides the significands. Their rough quotient is a few units off, so its remainder is small
// and right even modulo 2^32. A quotient of normal numbers is never a tie.
INLINE floatv corrected(floatv estimate, floatv scaled_x, Divisor d) {
  uintv top_bits = as_uintv(magnitude(scaled_x)), bottom_bits = as_uintv(d.value);
  uintv top = (top_bits & 0x7fffffu) | 0x800000u, bottom = (bottom_bits & 0x7fffffu) | 0x800000u;
  // 1 if top < bottom: the fractions then borrow from bit 23. Oclgrind would turn a `<` into 255.
  uintv below_one = ((top_bits - bottom_bits) ^ top_bits ^ bottom_bits) >> 23 & 1u;
  top <<= below_one;
  floatv inverse = 1.0f / CONVERT(float, as_intv(bottom));
  // Taking 16 off puts it below the true quotient, so the remainder is not negative.
  uintv rough = as_uintv(CONVERT(int, CONVERT(float, as_intv(top)) * 0x1p23f * inverse)) - 16u;
  uintv remainder = (top << 23) - rough * bottom;
  // Dividing integers is slow. In floats, this is the remainder's rounded quotient, or one less.
  uintv missing = as_uintv(CONVERT(int, CONVERT(float, as_intv(remainder)) * inverse));
  // The last term is 1 where the remainder that is left exceeds half of `bottom`. The exponent's
  // bias is 126 and not 127, since the significand's leading one adds 1.
  uintv significand = rough + missing + ((bottom - 2u * (remainder - missing * bottom)) >> 31);
  uintv exponent = (top_bits >> 23) - (bottom_bits >> 23) + 126u - below_one;
  uintv bits = ((exponent << 23) + significand) | (as_uintv(scaled_x) & SIGN_BIT);
  return magnitude(estimate) > 0x1p-20f ? as_floatv(bits) : estimate;  // tiny ones round to zero
}

#endif

INLINE floatv quotient(floatv x, Divisor d) {  // a huge estimate saturates, so needs no correction
  floatv scaled_x = x * d.prescale, estimate = scaled_x * d.reciprocal;
  return magnitude(estimate) < 0x1p21f ? corrected(estimate, scaled_x, d) : estimate;
}

// clamp(x / d, low, high), to an ulp at the bounds. Clamping first rules out every overflow.
// `x` is not NaN, and `d` is finite and above zero.
INLINE floatv quotient_within(floatv x, Divisor d, floatv low, floatv high) {
  floatv scaled_x = FMIN(FMAX(x * d.prescale, low * d.value), high * d.value);
  return corrected(scaled_x * d.reciprocal, scaled_x, d);
}

#endif
