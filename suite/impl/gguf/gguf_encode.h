// `write_scale` and then `write_codes` make the block for 32 floats. With m the largest magnitude:
//
//   Q8_0   d = m / 127 as float16; then 32 of round_away(x * (1 / d))
//   Q4_0   d = (the first element of magnitude m) / -8 as float16; then nibbles of
//          min(trunc(x * (1 / d) + 8.5), 15)
//   MXFP4  e = floor(float32(log2 m)) + 125; then nibbles of the multiple of 2^(e - 128) among
//          0, 1, 2, 3, 4, 6, 8 and 12 that is nearest, the lower of two, and 8 for its sign
//
// Nibbles hold elements 0 to 15 low and 16 to 31 high. A block whose m is below 2^-120 or is not
// finite gets the codes of zeros. `write_scale` returns the factor that leads to the codes, or 0
// for such a block.

#include "divide.h"
#include "rounding.h"

#define LEAST_BITS as_uint(0x1p-120f)  // of the least m that gets ordinary codes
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
  return WIDE(greatest_uint)(doubled) >> 1;
}

// Whether m is finite and at least 2^-120. Below that, the unsigned difference wraps around.
INLINE bool is_ordinary(uint largest) { return largest - LEAST_BITS < INFINITY_BITS - LEAST_BITS; }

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
  // Times 2 would become a funnel shift, which Oclgrind lacks.
  intv rank = (places_after - LANE_NUMBERS) * 4 + as_intv(as_uintv(x) >> 31);
  return as_uintv(magnitude(x)) == largest ? rank : (intv)0;
}

INLINE intv codes_for(floatv x, float inverse) {
  return MIN_OF(CONVERT(int, x * inverse + 8.5f), (intv)15);
}

INLINE float write_scale(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to) {
  // Signed, the bits are greatest for the largest positive; unsigned, for the largest negative.
  // Where all have one sign, both find the same.
  intv as_signed = INT_MIN;
  uintv as_unsigned = 0;
  FOR_VECTORS(at, 32) {
    floatv x = floats_at(from + at);
    as_signed = MAX_OF(as_signed, as_intv(x));
    as_unsigned = MAX_OF(as_unsigned, as_uintv(x));
  }
  uint above = WIDE(greatest_int)(as_signed), below = WIDE(greatest_uint)(as_unsigned);
  uint found = (below & ~SIGN_BIT) > (above & ~SIGN_BIT) ? below : above;
  uint largest = found & ~SIGN_BIT, negative = found >> 31;
  // Both m and -m occur, so the earlier of them decides the sign.
  if ((above ^ below) == SIGN_BIT) {
    intv first = 0;
    FOR_VECTORS(at, 32) first = MAX_OF(first, precedence(floats_at(from + at), largest, 32 - at));
    negative = WIDE(greatest_int)(first) & 1;
  }
  uint sign = (negative ^ 1u) << 31;
  float size = as_float(largest) * 0.125f;
  put_scale(as_float(as_uint(size) | sign), largest, to);
  return is_ordinary(largest) ? as_float(as_uint(rounded_reciprocal(size)) | sign) : 0.0f;
}

#else

// The exponent byte, from the bits of m. Just below 2^n, a float32 log2 rounds up to n. That
// happens for `reach` floats: ln(2) times the power of two that lies below the log2's magnitude.
INLINE uint exponent_for(uint largest) {
  int n = (int)(largest >> 23) - 126;
  uint size = n > 0 ? n - 1 : -n;
  // 0xb1 / 256 is ln(2), and 135 is the exponent's bias plus those 8 bits.
  uint power = as_uint((float)size) >> 23, reach = size ? 0xb1u >> (135u - power) : 0u;
  return ((largest + reach) >> 23) - 2u;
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
  // The whole halves below the magnitude, so that ties go down.
  intv halves = CONVERT(int, as_floatv(as_uintv(FLOAT_MAX(size * 2.0f, (floatv)0.5f)) - 1u));
  intv fine = (halves + 1) >> 1, middle = (halves + 10) >> 2, coarse = (halves + 36) >> 3;
#endif
  fine = MIN_OF(fine, middle);
  coarse = MIN_OF(coarse, (intv)top);
  intv nibble = MIN_OF(fine, coarse);
  // A negative x gets the sign bit, 8, unless its nibble is zero.
  return nibble | (as_intv(x) >> 31 & (nibble + 7) & 8);
}

INLINE float write_scale(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to) {
  uint largest = largest_bits(from);
  if (!is_ordinary(largest)) {
    to[0] = largest < LEAST_BITS ? 0 : 255;
    return 0.0f;
  }
  // Only the 64 floats below a power of two can need the slower `exponent_for`.
  uint exponent = (largest & 0x7fffffu) < 0x7fffc0u ? (largest >> 23) - 2u : exponent_for(largest);
  to[0] = exponent;
  return as_float((255u - exponent) << 23);
}

#endif

// The codes end the block. In Q4_0, the nibble 8 stands for zero.
INLINE void write_codes(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to, float factor) {
  const uint bytes = 32 * CODE_BITS / 8, first = BLOCK_SIZE - bytes;
  if (as_uint(factor)) {
    FOR_VECTORS(at, bytes) {
      intv upper = CODE_BITS == 4 ? codes_for(floats_at(from + 16 + at), factor) : 0;
      put_bytes(codes_for(floats_at(from + at), factor) | upper << 4, to + first + at);
    }
  } else {
    FOR_VECTORS(at, bytes) put_bytes(ZERO == 8 ? 0x88 : 0, to + first + at);
  }
}
