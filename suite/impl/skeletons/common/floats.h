// The small float formats, to and from their bits. Narrowing is to nearest even.
//
//   CONVERTS_BFLOATS  1 where NVIDIA's instruction narrows two floats to bfloat16
//   CONVERTS_FLOAT8S  1 where it has such an instruction for float8 too

typedef WIDE(ushort) halvesv;
// The same bits, as a type that a GPU loads at once.
#if WIDTH == 4
typedef uint2 HalfWords;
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
#else
  // Every compiler that has dropped the built-in above has this float16 type instead.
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

// Rounds off the low 16 bits. The caller must clear them in a NaN, or a carry may make it zero.
INLINE halvesv to_bfloats(floatv x) {
  uintv bits = as_uintv(x);
  return CONVERT(ushort, (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

#endif

// A format of `bits` bits: a sign, an exponent with this bias, and `digits` of fraction. Codes
// above `largest` are infinite or NaN.
typedef struct { uint bits, digits, bias, largest; } Minifloat;

INLINE float least_normal_of(Minifloat format) { return as_float((128u - format.bias) << 23); }

INLINE floatv from_minifloats(uintv code, Minifloat format) {
  uint sign = 1u << (format.bits - 1u);
  uintv unsigned_code = code & (sign - 1u);
  uintv bits = (unsigned_code << (23u - format.digits)) + ((127u - format.bias) << 23);
  // `bits` gives every code a leading one, which a subnormal lacks. `as_subnormal` takes it off.
  // That is less than `as_normal` only for subnormal codes, so the minimum picks the right one.
  floatv as_normal = as_floatv(bits), as_subnormal = as_normal * 2.0f - least_normal_of(format);
  bits = as_uintv(FMIN(as_subnormal, as_normal));
  // Codes above `largest` get an exponent of all ones, which makes them infinite or NaN.
  if (format.largest < sign - 1u)
    bits |= as_uintv(as_intv(format.largest - unsigned_code) >> 31) & INFINITY_BITS;
  return as_floatv(bits | (code << (32u - format.bits) & SIGN_BIT));
}

// Magnitudes compare as their bits do. On floats, Clang would need a comparison and a blend.
#if NATIVE_CLANG
#define MAGNITUDE_MIN(a, b) as_floatv(MIN_OF(as_intv(a), as_intv(b)))
#define MAGNITUDE_MAX(a, b) as_floatv(MAX_OF(as_intv(a), as_intv(b)))
#else
#define MAGNITUDE_MIN FMIN
#define MAGNITUDE_MAX FMAX
#endif

// Rounds to codes, and saturates at `limit`, the largest code's value. Bits above a code are junk.
INLINE uintv to_minifloats(floatv x, Minifloat format, float limit) {
  uint sign = 1u << (format.bits - 1u), dropped = 23u - format.digits;
  floatv clamped = MAGNITUDE_MIN(magnitude(x), (floatv)limit);
  uintv binade = as_uintv(MAGNITUDE_MAX(clamped, (floatv)least_normal_of(format))) & INFINITY_BITS;
  // Floats near binade * 2^dropped are as far apart as the codes, so the addition rounds, and the
  // sum's low bits count those steps. The next line adds the codes of all lower binades.
  uintv steps = as_uintv(clamped + as_floatv(binade + (dropped << 23)));
  uintv code = steps + ((binade - as_uint(least_normal_of(format))) >> dropped);
  code |= as_uintv(x) >> (32u - format.bits) & sign;
  // A NaN becomes the code of all ones or, in a format without NaN, zero.
  uint all_ones = sign - 1u, for_nan = format.largest < all_ones ? all_ones : 0u;
  return as_intv(magnitude(x)) > (int)INFINITY_BITS ? (uintv)for_nan : code;
}

#if CONVERTS_FLOAT8S && DST_BITS == 8

// These saturate, and give a NaN the same code as `to_minifloats` does.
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
