// Division that rounds correctly, whatever the driver's own `/` does.
//
//   SOFT_DIVIDE       0 where the build has -cl-fp32-correctly-rounded-divide-sqrt, else 1
//   HAS_FMA           0 where `fma` is emulated, which is slow to run and very slow to compile
//   BY_DOUBLES        1 to divide in doubles: for a CPU without exact division or FMA
//   KEEPS_SUBNORMALS  0 where the device may flush them
//
// `quotient` is for values that become codes. It is correctly rounded for magnitudes in [2^-19,
// 2^20]. Others round to zero or saturate anyway. `divide_by_odd` is right for every float.

// `quotient` can multiply by a reciprocal and correct the result. That replaces an inexact `/`. It
// is also faster on a GPU, at three instructions and not ten, if the whole tensor has one scale.
#define NEEDS_RECIPROCAL (SOFT_DIVIDE && !BY_DOUBLES)
#define RECIPROCAL_IS_FASTER (!CPU_SHAPE && HAS_FMA && LAYOUT == WHOLE)
#define BY_RECIPROCAL (NEEDS_RECIPROCAL || RECIPROCAL_IS_FASTER)

#define LEADING_ONE 0x800000u  // a normal float's implicit bit, just above its 23 bits of fraction
// A float's bits. A normal significand's leading one adds back the 1 that is taken off `exponent`.
#define FLOAT_BITS(exponent, significand) ((((exponent) - 1u) << 23) + (significand))

// x / odd. An odd divisor below 256 leaves no ties, and keeps the shifted significand in 32 bits.
INLINE float divide_by_odd(float x, uint odd) {
#if (SOFT_DIVIDE || !CPU_SHAPE) && HAS_FMA && KEEPS_SUBNORMALS
  // The residual is exact. A GPU's own exact division would branch, which delays later loads.
  float reciprocal = 1.0f / odd, estimate = x * reciprocal;
  return isinf(x) ? x : fma(fma(-estimate, (float)odd, x), reciprocal, estimate);
#elif !SOFT_DIVIDE
  return x / (float)odd;
#else  // the division is done in integers, so that subnormal results round correctly too
  uint bits = as_uint(x) & ~SIGN_BIT, exponent = max(bits >> 23, 1u);
  uint significand = bits - FLOAT_BITS(exponent, 0u);  // with a leading one, unless x is subnormal
  // The full shift is by odd's length in bits. It fits if (significand << odd_bits) / odd < 2^24.
  uint odd_bits = 32u - clz(odd);
  bool full_shift_fits = significand < (odd << (24u - odd_bits));
  uint wanted_shift = full_shift_fits ? odd_bits : odd_bits - 1u;
  uint shift = min(wanted_shift, exponent - 1u);  // the result's exponent cannot go below 1
  uint dividend = significand << shift, whole = dividend / odd, remainder = dividend - whole * odd;
  uint rounded = whole + (2u * remainder > odd);
  uint result = FLOAT_BITS(exponent - shift, rounded) | (as_uint(x) & SIGN_BIT);
  float quotient = bits < INFINITY_BITS ? as_float(result) : x;
  // Callers divide by this result, so it must be zero if the device flushes it. Scaling a subnormal
  // result (exponent bits of 0) up and back gives zero on such a device, and is exact on others.
  bool may_flush = !KEEPS_SUBNORMALS && (result & INFINITY_BITS) == 0;
  return may_flush ? quotient * 0x1p24f * 0x1p-24f : quotient;
#endif
}

INLINE float rounded_reciprocal(float d) {  // 1 / d, for d from 2^-127 to 2^125
  if (!SOFT_DIVIDE) return 1.0f / d;
  uint exponent = as_uint(d) >> 23, fraction = as_uint(d) % LEADING_ONE;
  // A subnormal d is at least 2^-127, so one shift gives it a leading one, at an exponent of 0.
  uint significand = exponent > 0 ? fraction | LEADING_ONE : fraction << 1;
  // d = significand * 2^(exponent - 150), where 150 is the bias, 127, plus 23 bits of fraction. So
  // 1 / d has the 24-bit significand 2^47 / significand, and the biased exponent 253 - exponent.
  uint nearest = ((1ul << 47) + significand / 2) / significand;
  return as_float(FLOAT_BITS(253u - exponent, nearest));
}

#if BY_DOUBLES

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
// Multiplying by a double reciprocal errs too little to change which float the quotient rounds to.
typedef WIDE(double) Divisor;  // holds 1 / d
INLINE Divisor divisor_of(floatv d) { return 1.0 / CONVERT(double, d); }
INLINE floatv quotient(floatv x, Divisor d) { return CONVERT(float, CONVERT(double, x) * d); }

#elif !BY_RECIPROCAL  // `quotient` uses the driver's own `/`, which is exact here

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

INLINE floatv reciprocals_of(floatv d) {  // `d` is not negative
  floatv rough = 1.0f / d;
  if (!SOFT_DIVIDE || !HAS_FMA) return rough;  // it is exact already, or cannot be refined
  // One Newton step gives one of the two floats around the true reciprocal. The sign of its
  // residual tells where the other one lies, and the smaller residual marks the nearer float.
  floatv one = 1.0f, refined = vector_fma(vector_fma(-rough, d, one), rough, rough);
  floatv residual = vector_fma(-refined, d, one);
  intv direction = (as_intv(residual) >> 31) | 1;  // -1 if `refined` is too large, else 1
  floatv other = as_floatv(as_intv(refined) + direction);
  floatv nearest = magnitude(vector_fma(-other, d, one)) < magnitude(residual) ? other : refined;
  intv is_positive_finite = as_uintv(d) - 1u < INFINITY_BITS - 1u;  // zero wraps around
  return is_positive_finite ? nearest : rough;
}

// Where all lanes have the same scale, a GPU computes only lane 0 and broadcasts it.
#if !CPU_SHAPE && (LAYOUT == WHOLE || LAYOUT == RUNS)
#define ONCE_IF_SHARED(v) ((floatv)(v).s0)
#else
#define ONCE_IF_SHARED(v) (v)
#endif

INLINE Divisor divisor_of(floatv d) {  // `d` is not negative. It may be zero, infinite or NaN
  Divisor divisor;
  divisor.prescale = ONCE_IF_SHARED(prescale_for(d));
  divisor.value = d * divisor.prescale;
#if !KEEPS_SUBNORMALS  // the device would flush a subnormal d, so d * prescale is built from bits
  floatv from_bits = CONVERT(float, as_intv(d)) * 0x1p-59f;  // d's unit, 2^-149, times 2^90
  divisor.value = as_uintv(d) < as_uint(FLT_MIN) ? from_bits : divisor.value;
#endif
  divisor.reciprocal = ONCE_IF_SHARED(reciprocals_of(divisor.value));
  return divisor;
}

#if HAS_FMA  // with a correctly rounded reciprocal, one correction by the residual rounds correctly

INLINE floatv corrected(floatv estimate, floatv scaled_x, Divisor d) {
  return vector_fma(vector_fma(-estimate, d.value, scaled_x), d.reciprocal, estimate);
}

#else  // without FMA

// Computes round(top * 2^23 / bottom) for the two significands, which is never a tie.
INLINE floatv corrected(floatv estimate, floatv scaled_x, Divisor d) {
  uintv top_bits = as_uintv(magnitude(scaled_x)), bottom_bits = as_uintv(d.value);
  uintv top = top_bits % LEADING_ONE | LEADING_ONE;
  uintv bottom = bottom_bits % LEADING_ONE | LEADING_ONE;
  // a ^ b ^ (a - b) has a 1 in each bit that was borrowed from. Bit 23 lies above the fractions.
  uintv borrows = (top_bits - bottom_bits) ^ top_bits ^ bottom_bits;
  uintv below_one = (borrows >> 23) & 1u;  // 1 if top < bottom; Oclgrind gets a plain `<` wrong
  top <<= below_one;
  // Floats give the quotient to within a few units. With 16 taken off, it is surely too small.
  floatv inverse = 1.0f / CONVERT(float, as_intv(bottom));
  uintv rough = as_uintv(CONVERT(int, CONVERT(float, as_intv(top)) * 0x1p23f * inverse)) - 16u;
  uintv remainder = (top << 23) - rough * bottom;  // both terms wrap, but their difference fits
  // `missing` is off by one only if the quotient is almost an integer, which `rounded` still finds.
  uintv missing = as_uintv(CONVERT(int, CONVERT(float, as_intv(remainder)) * inverse));
  uintv whole = rough + missing, left_over = remainder - missing * bottom;
  uintv rounded = whole + ((bottom - 2u * left_over) >> 31);  // adds 1 if left_over > bottom / 2
  // 126 is the bias, 127, less the 1 that the leading one of `rounded` adds to the exponent.
  uintv exponent = (top_bits >> 23) - (bottom_bits >> 23) + 126u - below_one;
  uintv bits = ((exponent << 23) + rounded) | (as_uintv(scaled_x) & SIGN_BIT);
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
