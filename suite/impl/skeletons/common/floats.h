// The small float formats, to and from their bits. Narrowing is to nearest even.
//
//   CONVERTS_BFLOATS  1 where NVIDIA's instruction narrows two floats to bfloat16
//   CONVERTS_FLOAT8S  1 where it has such an instruction for float8 too

typedef WIDE(ushort) halvesv;
#if WIDTH == 4
typedef uint2 HalfWords;  // the bits of a `halvesv`, as a type that a GPU loads at once
#else
typedef halvesv HalfWords;
#endif

// PoCL's `vload_half` and `vstore_half` work through one lane at a time.
#if NATIVE_CLANG && defined(__F16C__) && WIDTH >= 8 && HAS_BUILTIN(__builtin_ia32_vcvtps2ph256)

#if WIDTH == 8
#define BY_EIGHTS(type, convert, v) convert(v)  // applies a conversion of 8 lanes to a whole vector
#else
#define BY_EIGHTS(type, convert, v) (type)(convert(v.lo), convert(v.hi))
#endif
#define EIGHT_FLOATS(bits) __builtin_ia32_vcvtph2ps256(as_short8(bits))
#define EIGHT_HALVES(x) as_ushort8(__builtin_ia32_vcvtps2ph256(x, 0))

INLINE floatv from_halves(halvesv bits) {
#if HAS_BUILTIN(__builtin_ia32_vcvtph2ps256)
  return BY_EIGHTS(floatv, EIGHT_FLOATS, bits);
#else  // every compiler that has dropped the built-in above has this float16 type instead
  typedef _Float16 Halves __attribute__((ext_vector_type(WIDTH)));
  return CONVERT(float, __builtin_astype(bits, Halves));
#endif
}
INLINE halvesv to_halves(floatv x) { return BY_EIGHTS(halvesv, EIGHT_HALVES, x); }
INLINE float from_half(ushort bits) { return from_halves((halvesv)bits).s0; }
INLINE ushort to_half(float x) { return to_halves((floatv)x).s0; }

#else

INLINE floatv from_halves(halvesv bits) { return WIDE(vload_half)(0, (const private half *)&bits); }
INLINE halvesv to_halves(floatv x) {
  halvesv bits;
  PASTE(WIDE(vstore_half), _rte)(x, 0, (private half *)&bits);
  return bits;
}
INLINE float from_half(ushort bits) { return vload_half(0, (const private half *)&bits); }
INLINE ushort to_half(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (private half *)&bits);
  return bits;
}

#endif

INLINE floatv from_bfloats(halvesv bits) { return as_floatv(CONVERT(uint, bits) << 16); }

#if CONVERTS_BFLOATS && WIDTH == 8

INLINE uint two_bfloats(float2 x) {
  uint bits;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x.hi), "f"(x.lo));
  return bits;
}
INLINE halvesv to_bfloats(floatv x) {
  return as_ushort8(
      (uint4)(two_bfloats(x.s01), two_bfloats(x.s23), two_bfloats(x.s45), two_bfloats(x.s67)));
}

#else

// Rounds off the low 16 bits. In a NaN those bits must be 0, or a carry may turn the NaN into zero.
INLINE halvesv to_bfloats(floatv x) {
  uintv bits = as_uintv(x);
  return CONVERT(ushort, (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

#endif

// A format of `bits` bits: a sign, an exponent with this bias, and `digits` bits of fraction.
// `largest` is the largest finite code. The least normal value is 2^(1 - bias).
typedef struct { uint bits, digits, bias, largest; } Minifloat;

INLINE float least_normal_of(Minifloat format) { return as_float((128u - format.bias) << 23); }

INLINE floatv from_minifloats(uintv code, Minifloat format) {
  uint all_ones = (1u << (format.bits - 1u)) - 1u;  // every bit but the sign
  uintv unsigned_code = code & all_ones;
  uint rebias = (127u - format.bias) << 23;
  floatv as_normal = as_floatv((unsigned_code << (23u - format.digits)) + rebias);
  // A subnormal code with fraction f means f * least_normal, but `as_normal` is (1 + f) / 2 times
  // least_normal. `as_subnormal` is below `as_normal` only for such codes, so FMIN picks correctly.
  floatv as_subnormal = as_normal * 2.0f - least_normal_of(format);
  uintv result = as_uintv(FMIN(as_subnormal, as_normal));
  intv is_special = as_intv(format.largest - unsigned_code) >> 31;  // all ones for infinity or NaN
  if (format.largest < all_ones) result |= as_uintv(is_special) & INFINITY_BITS;
  return as_floatv(result | ((code << (32u - format.bits)) & SIGN_BIT));
}

#if NATIVE_CLANG  // magnitudes compare as their bits do. Floats would need a comparison and a blend
#define MAGNITUDE_MIN(a, b) as_floatv(MIN_OF(as_intv(a), as_intv(b)))
#define MAGNITUDE_MAX(a, b) as_floatv(MAX_OF(as_intv(a), as_intv(b)))
#else
#define MAGNITUDE_MIN FMIN
#define MAGNITUDE_MAX FMAX
#endif

// Rounds to codes, and saturates at `limit`, the value of the code `format.largest`. The bits above
// a code are junk, left over from the exponent of `magic`.
INLINE uintv to_minifloats(floatv x, Minifloat format, float limit) {
  uint sign = 1u << (format.bits - 1u), dropped_bits = 23u - format.digits;
  floatv clamped = MAGNITUDE_MIN(magnitude(x), (floatv)limit);
  float least_normal = least_normal_of(format);
  uintv exponent_field = as_uintv(MAGNITUDE_MAX(clamped, (floatv)least_normal)) & INFINITY_BITS;
  // Floats near `magic` are as far apart as the codes near x. So adding it rounds x, and leaves the
  // code's significand, with its leading one, in the sum's low bits.
  floatv magic = as_floatv(exponent_field + (dropped_bits << 23));
  uintv significand = as_uintv(clamped + magic);
  // This is the code's exponent field less 1. A normal significand's leading one adds that 1 back.
  uintv code_exponent = (exponent_field - as_uint(least_normal)) >> dropped_bits;
  uintv code = (significand + code_exponent) | ((as_uintv(x) >> (32u - format.bits)) & sign);
  bool has_nan = format.largest < sign - 1u;  // the code of all ones is NaN, unless it is finite
  uint nan_code = has_nan ? sign - 1u : 0u;
  return as_intv(magnitude(x)) > (int)INFINITY_BITS ? (uintv)nan_code : code;
}

#if CONVERTS_FLOAT8S && DST_BITS == 8  // these saturate, and encode NaN as `to_minifloats` does

INLINE uint two_float8s(float2 x, Minifloat format) {
  ushort bits;
  if (format.digits == 3)
    __asm__("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(x.hi), "f"(x.lo));
  else
    __asm__("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(x.hi), "f"(x.lo));
  return bits;
}

INLINE WIDE(uchar) to_float8s(floatv x, Minifloat format) {
  union { floatv all; float4 quad[WIDTH / 4]; } from = {x};
  union { WIDE(uchar) all; uint word[WIDTH / 4]; } to;
  UNROLLED (uint at = 0; at < WIDTH / 4; at++)
    to.word[at] = two_float8s(from.quad[at].lo, format) |
                  two_float8s(from.quad[at].hi, format) << 16;
  return to.all;
}

#endif
