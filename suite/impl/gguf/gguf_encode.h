// `write_scale` and then `write_codes` make the block for 32 floats. With m the largest magnitude:
//
//   Q8_0   d = m / 127 as float16; then 32 of round_away(x * (1 / d))
//   Q4_0   d = (the first element of magnitude m) / -8 as float16; then nibbles of
//          min(trunc(x * (1 / d) + 8.5), 15)
//   MXFP4  the byte e = floor(float32(log2 m)) + 125, so that m is 8 to 16 units of 2^(e - 128);
//          then nibbles. Each is the index of the level nearest to |x| in those units, among 0, 1,
//          2, 3, 4, 6, 8 and 12. Ties go down, and a negative x adds 8
//
// Nibbles hold elements 0 to 15 low and 16 to 31 high. A block whose m is below 2^-120 or is not
// finite gets the codes of zeros. `write_scale` returns 1 / d (for MXFP4, 1 / the unit), or 0 for
// such a block.

#include "divide.h"
#include "rounding.h"

#define LEAST_M as_uint(0x1p-120f)  // the least m that gets ordinary codes, as bits
#define HALF_NAN 0x7e00  // the bits of a float16 NaN

// A block is read twice, from the cache or from local memory; holding it would cost registers.
#if CPU_SHAPE
#define BLOCK_SPACE global  // stream.h has `floats_at` for it
#else
#define BLOCK_SPACE local
INLINE floatv floats_at(const local src_t *from) {
  return widen(PASTE(as_, SRC_VECTOR)(*(const local SRC_WORDS *)from));
}
#endif

#define FOR_VECTORS(at, count) UNROLLED (uint at = 0; at < count; at += WIDTH)

DEFINE_FOLD(greatest_int, int, MAX_OF)
DEFINE_FOLD(greatest_uint, uint, MAX_OF)

// The bits of a block's largest magnitude. Compared as integers, a NaN is the largest of all.
INLINE uint largest_bits(const BLOCK_SPACE src_t *from) {
  // The shift to the left drops the sign.
  uintv doubled = 0;
  FOR_VECTORS(at, 32) doubled = MAX_OF(doubled, as_uintv(floats_at(from + at)) << 1);
  return WIDE(greatest_uint)(doubled) >> 1;  // the maximum over the lanes
}

// Whether m is finite and at least 2^-120. Below that, the unsigned difference wraps around.
INLINE bool is_ordinary(uint largest) { return largest - LEAST_M < INFINITY_BITS - LEAST_M; }

INLINE void put_bytes(intv bytes, BLOCK_SPACE uchar *to) {
  STORE(WIDE(uchar), WIDTH, CONVERT(uchar, bytes), to);
}

INLINE void put_scale(float scale, uint largest, BLOCK_SPACE uchar *to) {
  ushort bits = largest < INFINITY_BITS ? to_half(scale) : HALF_NAN;
  to[0] = bits & 255;
  to[1] = bits >> 8;
}

#if FORMAT_Q8_0

INLINE float write_scale(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to) {
  uint largest = largest_bits(from);
  float scale = divide_by_odd(as_float(largest), 127);
  put_scale(scale, largest, to);
  return is_ordinary(largest) ? rounded_reciprocal(scale) : 0.0f;
}

INLINE intv codes_for(floatv x, float inverse) { return code_of(x * inverse, 0, HALF_AWAY); }

#elif FORMAT_Q4_0

// Ranks the elements of magnitude `largest`: earlier ones rank higher, and negative ones are odd.
INLINE intv precedence(floatv x, uint largest, int places_after) {
  // The sign is bit 0. Times 2 in place of 4 would compile to a funnel shift, which Oclgrind lacks.
  intv rank = (places_after - LANE_NUMBERS) * 4 + as_intv(as_uintv(x) >> 31);
  return as_uintv(magnitude(x)) == largest ? rank : (intv)0;
}

INLINE intv codes_for(floatv x, float inverse) {
  return MIN_OF(CONVERT(int, x * inverse + 8.5f), (intv)15);
}

INLINE float write_scale(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to) {
  // Compared as ints, the greatest bits are those of the largest positive x. As uints, they are
  // those of the most negative x. Where all x have one sign, both give the largest magnitude.
  intv as_signed = INT_MIN;
  uintv as_unsigned = 0;
  FOR_VECTORS(at, 32) {
    floatv x = floats_at(from + at);
    as_signed = MAX_OF(as_signed, as_intv(x));
    as_unsigned = MAX_OF(as_unsigned, as_uintv(x));
  }
  uint signed_max = WIDE(greatest_int)(as_signed), unsigned_max = WIDE(greatest_uint)(as_unsigned);
  uint extreme = (unsigned_max & ~SIGN_BIT) > (signed_max & ~SIGN_BIT) ? unsigned_max : signed_max;
  uint largest = extreme & ~SIGN_BIT, negative = extreme >> 31;
  // Both m and -m occur, so the earlier of them decides the sign.
  if ((signed_max ^ unsigned_max) == SIGN_BIT) {
    intv first = 0;
    FOR_VECTORS(at, 32) first = MAX_OF(first, precedence(floats_at(from + at), largest, 32 - at));
    negative = WIDE(greatest_int)(first) & 1;
  }
  uint sign = (negative ^ 1u) << 31;  // d = extreme / -8 has the opposite sign
  float size = as_float(largest) * 0.125f;  // the magnitude of d
  put_scale(as_float(as_uint(size) | sign), largest, to);
  return is_ordinary(largest) ? as_float(as_uint(rounded_reciprocal(size)) | sign) : 0.0f;
}

#else

// MXFP4's e, from the bits of m. For the last `reach` floats below 2^n, a float32 log2 rounds up to
// n. They are those whose log2 is within half an ulp of n: ln(2) * 2^floor(log2(size)) floats.
INLINE uint exponent_for(uint largest) {
  int n = (int)(largest >> 23) - 126;  // m lies in [2^(n - 1), 2^n)
  uint size = n > 0 ? n - 1 : -n;  // the whole part of |log2 m|
  // 0xb1 / 256 is ln(2), and 135 is the exponent's bias plus those 8 bits.
  uint power = as_uint((float)size) >> 23, reach = size ? 0xb1u >> (135u - power) : 0u;
  return ((largest + reach) >> 23) - 2u;  // a float's exponent has a bias of 127, and e one of 125
}

// Levels lie 1 apart up to 4, 2 apart up to 8, and 4 apart up to 12. So a nibble is the least of
// three linear functions of the magnitude, rounded.
// Only the result's low byte counts.
INLINE intv codes_for(floatv x, float to_units) {
  // The last nibble whose value is finite. At the greatest scale, 2^125, nibbles 6 and 7 overflow.
  int top = to_units > 0x1p-125f ? 7 : 5;
  floatv size = magnitude(x) * to_units;
#if HAS_FMA
  // A slope just short of its value sends ties down, and the sum rounds only once.
  floatv slope = 0x1.fffffep-1f, whole = ROUNDING_MAGIC;
  intv fine = as_intv(vector_fma(size, slope, whole));
  intv middle = as_intv(vector_fma(size, slope * 0.5f, whole + 2.0f));
  intv coarse = as_intv(vector_fma(size, slope * 0.25f, whole + 4.0f));
  top += as_int(ROUNDING_MAGIC);
#else
  // The count of whole halves strictly below the magnitude, so that ties go down. The next line is
  // size, size / 2 + 2 and size / 4 + 4, each plus 1/2 and truncated.
  intv halves = CONVERT(int, as_floatv(as_uintv(FMAX(size * 2.0f, (floatv)0.5f)) - 1u));
  intv fine = (halves + 1) >> 1, middle = (halves + 10) >> 2, coarse = (halves + 36) >> 3;
#endif
  fine = MIN_OF(fine, middle);
  coarse = MIN_OF(coarse, (intv)top);
  intv nibble = MIN_OF(fine, coarse);
  // A negative x gets the sign bit, 8, unless its nibble is zero: only then is nibble + 7 below 8.
  return nibble | (as_intv(x) >> 31 & (nibble + 7) & 8);
}

INLINE float write_scale(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to) {
  uint largest = largest_bits(from);
  if (!is_ordinary(largest)) {
    to[0] = largest < LEAST_M ? 0 : 255;  // MXFP4's least scale, or its NaN
    return 0.0f;
  }
  // e is m's exponent field less 2, unless log2 rounds up: at most 64 floats below a power of two.
  uint exponent = (largest & 0x7fffffu) < 0x7fffc0u ? (largest >> 23) - 2u : exponent_for(largest);
  to[0] = exponent;
  return as_float((255u - exponent) << 23);  // 2^(128 - e)
}

#endif

// The codes end the block. In Q4_0, the nibble 8 stands for zero.
INLINE void write_codes(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to, float factor) {
  const uint bytes = 32 * CODE_BITS / 8, first = BLOCK_SIZE - bytes;
  if (as_uint(factor)) {  // 0 marks a block that gets the codes of zeros
    FOR_VECTORS(at, bytes) {
      intv upper = CODE_BITS == 4 ? codes_for(floats_at(from + 16 + at), factor) : 0;
      put_bytes(codes_for(floats_at(from + at), factor) | upper << 4, to + first + at);
    }
  } else {
    FOR_VECTORS(at, bytes) put_bytes(ZERO == 8 ? 0x88 : 0, to + first + at);
  }
}
