// Decodes GGUF blocks, a vector at a time. An element is d * d_factor * level - m * m_factor, where
// d and m are the block's float16 scale and minimum. A format needs a branch in `codes_at` and
// `factors_at`, unless the last branch suits it. These macros come from its row in the table:
//
//   FORMAT_Q8_0, ...            the format's own is 1, and the others are undefined
//   BLOCK_ELEMENTS, BLOCK_SIZE  a block's elements and bytes
//   HAS_FACTORS, SUB_BLOCK      whether each sub-block has a factor, and a sub-block's elements
//   CODE_BITS, ZERO             a level is its unsigned code, or that entry of LEVELS, less ZERO
//   HAS_MINIMUM, D_AT, M_AT     whether there is an m, and the byte positions of d and m
//   HAS_EXPONENT                1 where d is 2^(e - 128), for the block's first byte e
//   SPREAD, SLICES              a block has parts, and a part has SLICES slices of SPREAD elements.
//                               The slices of a part lie in different bits of the same bytes
//
// The vector that (part, slice, at) names starts at element (part * SLICES + slice) * SPREAD + at.

#include "levels.h"

#define PARTS (BLOCK_ELEMENTS / SPREAD / SLICES)  // in a block

// The alignment that all blocks have, provided that the first one has it.
#define BLOCK_ALIGNMENT (BLOCK_SIZE % 2 ? 1 : BLOCK_SIZE % 4 ? 2 : 4)
#define UNALIGNED 1  // as an `alignment`, which is in bytes

INLINE WIDE(uchar) bytes_at(const global uchar *from, uint alignment) {
#if WIDTH == 4
  if (alignment == 4) return as_uchar4(*(const global uint *)from);
  if (alignment == 2) return as_uchar4(vload2(0, (const global ushort *)from));
#endif
  return LOAD(WIDE(uchar), WIDTH, from);
}

// The `bits` bits from `shift` on, in each byte.
INLINE intv fields_at(const global uchar *from, uint alignment, int shift, int bits) {
#if WIDTH == 4
  uint fields = as_uint(bytes_at(from, alignment)) >> shift & 0x01010101u * ((1 << bits) - 1);
  return CONVERT(int, as_uchar4(fields));
#else
  return CONVERT(int, bytes_at(from, alignment)) >> shift & ((1 << bits) - 1);
#endif
}

INLINE uint pair_at(const global uchar *from, uint alignment) {  // two bytes, the low one first
  return alignment > 1 ? *(const global ushort *)from : from[0] | from[1] << 8;
}

INLINE float half_at(const global uchar *from, uint alignment) {
  return from_half(pair_at(from, alignment));
}

// The codes are returned unsigned, so q8_0's have 128 added.
INLINE intv codes_at(const global uchar *block, uint alignment, uint part, uint slice, uint at) {
#if FORMAT_Q8_0
  return fields_at(block + 2 + slice * 16 + at, alignment, /*shift=*/0, /*bits=*/8) ^ 128;
#elif FORMAT_Q6_K
  // A part has 64 of the first 128 bytes: slices 0 and 1 in the low nibbles, 2 and 3 in the high.
  // It also has 32 of the next 64 bytes, with the top two bits of each slice's codes.
  return fields_at(block + part * 64 + slice % 2 * 32 + at, alignment, slice / 2 * 4, 4) +
         fields_at(block + 128 + part * 32 + at, alignment, slice * 2, 2) * 16;
#else
  // The low nibbles end the block. Fifth bits, where a format has them, come just before.
  const global uchar *nibbles = block + BLOCK_SIZE - BLOCK_ELEMENTS / 2;
  intv codes = fields_at(nibbles + part * SPREAD + at, alignment, slice * 4, 4);
#if FORMAT_Q5_K  // its 32 bytes of fifth bits follow 16 bytes of d, m and factors
  codes += fields_at(block + 16 + at, alignment, part * 2 + slice, 1) * 16;
#elif CODE_BITS == 5  // each slice has two bytes of fifth bits, one bit for each element
  codes += ((intv)(pair_at(nibbles - 4 + slice * 2, alignment) >> at) >> LANE_NUMBERS & 1) * 16;
#endif
  return codes;
#endif
}

// The factors of d and of m for this vector. A format without factors adds its m.
INLINE int2 factors_at(const global uchar *block, uint alignment, uint part, uint slice, uint at) {
#if FORMAT_Q6_K  // after 192 bytes of codes, an int8 for each 16 elements: 8 a part, 2 a slice
  return (int2)(as_char((block + 192 + part * 8 + at / 16)[slice * 2]), 0);
#elif FORMAT_IQ4_XS
  // 6-bit factors with 32 added: two bytes of high bit pairs, and then four of low nibbles.
  int low = block[4 + part / 2] >> part % 2 * 4 & 15;
  int high = pair_at(block + 2, alignment) >> part * 2 & 3;
  return (int2)(high * 16 + low - 32, 0);
#elif FORMAT_Q4_K || FORMAT_Q5_K
  // 12 bytes hold eight 6-bit factors of d and eight of m. A pair has a byte for each slice.
  const global uchar *packed = block + 4 + part % 2 * 2;
  uint scales = pair_at(packed, alignment), minima = pair_at(packed + 4, alignment);
  // The last four factors have their low nibbles here, and their top bits above the first four's.
  uint low_nibbles = pair_at(packed + 8, alignment);
  scales = part < 2 ? scales : (low_nibbles & 0x0f0f) | (scales >> 2 & 0x3030);
  minima = part < 2 ? minima : (low_nibbles >> 4 & 0x0f0f) | (minima >> 2 & 0x3030);
  return (int2)(scales >> slice * 8 & 63, minima >> slice * 8 & 63);
#else
  return (int2)(1, -1);
#endif
}

INLINE floatv decode(const global uchar *block, uint alignment, uint part, uint slice, uint at) {
  intv codes = codes_at(block, alignment, part, slice, at);
#if FORMAT_MXFP4
  uint exponent = block[0];
  Minifloat doubled = {.bits = 4, .digits = 1, .bias = 0, .largest = 7};  // 2 * float4_e2m1fn
  // Adding zero turns -0 into +0, as GGUF has it.
  floatv levels = from_minifloats(as_uintv(codes), doubled) + 0.0f;
#if KEEPS_SUBNORMALS
  // The bits of 2^(exponent - 128). That is subnormal below exponent 2: 0x200000 is 2^-128.
  return as_float(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23) * levels;
#else
  // The two least scales are subnormal, yet most of their products are not.
  float scale = as_float((exponent < 2 ? exponent + 1 : exponent - 1) << 23);
  return scale * (levels * (exponent < 2 ? 0.25f : 1.0f));
#endif
#else
#ifdef LEVELS
  // A code's upper two bits pick one of the table's words, and its lower two a byte of that.
  uint4 table = LEVELS;
  uintv low = (codes & 4) == 0 ? (uintv)table.s0 : (uintv)table.s1;
  uintv high = (codes & 4) == 0 ? (uintv)table.s2 : (uintv)table.s3;
  codes = as_intv((codes < 8 ? low : high) >> as_uintv((codes & 3) * 8) & 255u);
#endif
  int2 factors = factors_at(block, alignment, part, slice, at);
  floatv values = half_at(block + D_AT, alignment) * factors.s0 * small_to_float(codes - ZERO);
  return HAS_MINIMUM ? values - half_at(block + M_AT, alignment) * factors.s1 : values;
#endif
}
