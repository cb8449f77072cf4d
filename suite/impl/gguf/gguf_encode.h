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
  uintv doubled = 0;  // the bits shifted left by one, which drops the sign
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

// Lets one maximum find the sign of the first element of magnitude m. Such an element's rank is
// 4 * (its distance from the block's end) + its sign bit, and all other elements rank 0.
// A factor of 2 would do, but compiles to a funnel shift instruction, which Oclgrind lacks.
INLINE intv rank_of(floatv x, uint m_bits, int elements_left) {
  intv rank = (elements_left - LANE_NUMBERS) * 4 + as_intv(as_uintv(x) >> 31);
  return as_uintv(magnitude(x)) == m_bits ? rank : (intv)0;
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
  uint m_bits = extreme & ~SIGN_BIT, is_negative = extreme >> 31;
  bool has_m_and_minus_m = (signed_max ^ unsigned_max) == SIGN_BIT;  // only the signs differ
  if (has_m_and_minus_m) {  // the earlier of the two decides the sign
    intv top_rank = 0;
    FOR_VECTORS(at, 32) top_rank = MAX_OF(top_rank, rank_of(floats_at(from + at), m_bits, 32 - at));
    is_negative = WIDE(greatest_int)(top_rank) & 1;  // bit 0 of a rank is the sign
  }
  uint d_sign = (is_negative ^ 1u) << 31;  // d = extreme / -8 has the opposite sign
  float abs_d = as_float(m_bits) * 0.125f;
  put_scale(as_float(as_uint(abs_d) | d_sign), m_bits, to);
  return is_ordinary(m_bits) ? as_float(as_uint(rounded_reciprocal(abs_d)) | d_sign) : 0.0f;
}

#else

// MXFP4's e, from the bits of m. A float32 log2 rounds up to n for the last few floats below 2^n.
// Each step down from 2^n to the next float lowers the log by 2^-24 / ln(2). The log rounds up from
// within 2^(p - 24), where p is the log's own exponent. So ln(2) * 2^p floats round up: below
// 2^100, p is 6 and they are 44. For just those, adding the count to m's bits raises its exponent.
INLINE uint exponent_for(uint m_bits) {
  int n = (int)(m_bits >> 23) - 126;  // m lies in [2^(n - 1), 2^n)
  uint whole_log = n > 0 ? n - 1 : -n;  // the whole part of |log2 m|
  uint p = (as_uint((float)whole_log) >> 23) - 127u;
  uint floats_rounded_up = whole_log ? 177u >> (8u - p) : 0u;  // 177 / 2^8 is ln(2)
  return ((m_bits + floats_rounded_up) >> 23) - 2u;  // the field adds 127 to the log, e only 125
}

// For a magnitude of u units, the nibble is the least of u, u / 2 + 2 and u / 4 + 4, rounded: the
// levels lie 1 apart up to 4, 2 apart up to 8, and then 4 apart. Only the result's low byte counts.
INLINE intv codes_for(floatv x, float to_units) {
  // `top` is the last nibble with a finite value. At the greatest scale, 2^125, 6 and 7 overflow.
  int top = to_units > 0x1p-125f ? 7 : 5;
  floatv u = magnitude(x) * to_units;
#if HAS_FMA
  // Adding ROUNDING_MAGIC rounds to a whole number. A slope just below 1 sends ties down.
  floatv slope = 0x1.fffffep-1f, whole = ROUNDING_MAGIC;
  intv fine = as_intv(vector_fma(u, slope, whole));
  intv middle = as_intv(vector_fma(u, slope * 0.5f, whole + 2.0f));
  intv coarse = as_intv(vector_fma(u, slope * 0.25f, whole + 4.0f));
  top += as_int(ROUNDING_MAGIC);  // the three above have these high bits, and are compared with it
#else
  // `halves` counts half units. It truncates the float just below 2u, which sends ties down.
  intv halves = CONVERT(int, as_floatv(as_uintv(FMAX(u * 2.0f, (floatv)0.5f)) - 1u));
  intv fine = (halves + 1) >> 1;  // u + 0.5, truncated
  intv middle = (halves + 10) >> 2;  // u / 2 + 2.5, truncated
  intv coarse = (halves + 36) >> 3;  // u / 4 + 4.5, truncated
#endif
  fine = MIN_OF(fine, middle);
  coarse = MIN_OF(coarse, (intv)top);
  intv nibble = MIN_OF(fine, coarse);  // the least of fine, middle, coarse and top
  // A negative x gets the sign bit, 8, unless its nibble is zero: only then is nibble + 7 below 8.
  return nibble | ((as_intv(x) >> 31) & (nibble + 7) & 8);
}

INLINE float write_scale(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to) {
  uint largest = largest_bits(from);  // the bits of m
  if (!is_ordinary(largest)) {
    to[0] = largest < LEAST_M ? 0 : 255;  // MXFP4's least scale, or its NaN
    return 0.0f;
  }
  uint mantissa = largest & 0x7fffffu;
  // log2 rounds up for at most 44 floats below a power of two, so 64 is a safe margin. For any
  // lower m, the exponent field is floor(log2 m) + 127, and the byte e, here `exponent`, is 2 less.
  bool is_far_below_power_of_two = mantissa < (1u << 23) - 64;
  uint exponent = is_far_below_power_of_two ? (largest >> 23) - 2u : exponent_for(largest);
  to[0] = exponent;
  return as_float((255u - exponent) << 23);  // 2^(128 - e), whose exponent field is 255 - e
}

#endif

INLINE void write_codes(const BLOCK_SPACE src_t *from, BLOCK_SPACE uchar *to, float factor) {
  const uint bytes = 32 * CODE_BITS / 8, first = BLOCK_SIZE - bytes;  // the codes end the block
  if (as_uint(factor) != 0) {  // `factor` is from `write_scale`: 0 if m is tiny or not finite
    FOR_VECTORS(at, bytes) {
      intv high_nibbles = CODE_BITS == 4 ? codes_for(floats_at(from + 16 + at), factor) : 0;
      put_bytes(codes_for(floats_at(from + at), factor) | (high_nibbles << 4), to + first + at);
    }
  } else {  // the block gets the codes of zeros, which in Q4_0 are nibbles of 8
    FOR_VECTORS(at, bytes) put_bytes(ZERO == 8 ? 0x88 : 0, to + first + at);
  }
}
