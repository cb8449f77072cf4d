// Decodes GGUF blocks, a vector at a time. An element is d * d_factor * level - m * m_factor, where
// d and m are the block's float16 scale and minimum. A format needs a branch in `codes_at` and
// `factors_at`, unless the last branch suits it. These macros come from its row in the table:
//
//   FORMAT_Q8_0, ...            the format's own is 1, and the others are undefined
//   BLOCK_ELEMENTS, BLOCK_SIZE  a block's elements and bytes
//   HAS_FACTORS, SUB_BLOCK      whether each sub-block has a factor, and a sub-block's elements
//   CODE_BITS, ZERO             a code's bits, and what levels.h adds to make a level unsigned
//   HAS_MINIMUM, D_AT, M_AT     whether there is an m, and the byte positions of d and m
//   HAS_EXPONENT                1 where d is 2^(e - 128), for the block's first byte e
//   HAS_FLOAT8S                 1 where each sub-block has its own d, in the block's first bytes
//   SPREAD, SLICES              a block has parts, and a part has SLICES slices of SPREAD elements.
//                               Q4_0 has 1 part of 2 slices: the low and high nibbles of 16 bytes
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

// Takes the `bits` bits from bit `shift` on out of each byte.
INLINE intv fields_at(const global uchar *from, uint alignment, int shift, int bits) {
#if WIDTH == 4  // four bytes fit one word, and so are shifted and masked at once
  uint shifted = as_uint(bytes_at(from, alignment)) >> shift;
  uint mask_in_each_byte = 0x01010101u * ((1 << bits) - 1);
  return CONVERT(int, as_uchar4(shifted & mask_in_each_byte));
#else
  return (CONVERT(int, bytes_at(from, alignment)) >> shift) & ((1 << bits) - 1);
#endif
}

INLINE uint pair_at(const global uchar *from, uint alignment) {  // a little-endian uint16
  return alignment > 1 ? *(const global ushort *)from : from[0] | from[1] << 8;
}

INLINE float half_at(const global uchar *from, uint alignment) {
  return from_half(pair_at(from, alignment));
}

INLINE intv codes_at(const global uchar *block, uint alignment, uint part, uint slice, uint at) {
#if FORMAT_Q8_0  // all codes are returned unsigned, so these int8 codes get 128 added
  return fields_at(block + 2 + slice * 16 + at, alignment, /*shift=*/0, /*bits=*/8) ^ 128;
#elif FORMAT_Q6_K
  // Bytes 0-127 hold the codes' low four bits, 64 bytes a part: slices 0 and 1 in the low nibbles,
  // 2 and 3 in the high. Bytes 128-191 hold the top two bits, 32 bytes a part, for all four slices.
  intv low = fields_at(block + part * 64 + (slice % 2) * 32 + at, alignment,
                       /*shift=*/(slice / 2) * 4, /*bits=*/4);
  return low + fields_at(block + 128 + part * 32 + at, alignment,
                         /*shift=*/slice * 2, /*bits=*/2) * 16;
#elif FORMAT_Q2_K  // from byte 16 on, a part has 32 bytes, with two bits for each slice
  return fields_at(block + 16 + part * 32 + at, alignment, /*shift=*/slice * 2, /*bits=*/2);
#elif FORMAT_Q3_K  // likewise from byte 32 on. Byte i has the third bits of each slice's element i
  intv low = fields_at(block + 32 + part * 32 + at, alignment, /*shift=*/slice * 2, /*bits=*/2);
  return low + fields_at(block + at, alignment, /*shift=*/part * 4 + slice, /*bits=*/1) * 4;
#elif FORMAT_Q1_0  // after the scale, a uint16 for each slice
  uint bits = pair_at(block + 2 + part * 4 + slice * 2, alignment) >> at;
  return ((intv)bits >> LANE_NUMBERS) & 1;  // lane i takes bit i
#elif FORMAT_NVFP4  // after four scales, a slice has 8 bytes: their low nibbles, and then the high
  const global uchar *nibbles = block + 4 + part * 16 + slice * 8;
#if WIDTH == 16
  int8 bytes = convert_int8(LOAD(uchar8, 8, nibbles));
  return (int16)(bytes & 15, bytes >> 4);
#else
  return fields_at(nibbles + at % 8, alignment, /*shift=*/at / 8 * 4, /*bits=*/4);
#endif
#else
  // The low nibbles end the block. Fifth bits, where a format has them, come just before.
  const global uchar *nibbles = block + BLOCK_SIZE - BLOCK_ELEMENTS / 2;
  intv codes = fields_at(nibbles + part * SPREAD + at, alignment, /*shift=*/slice * 4, /*bits=*/4);
#if FORMAT_Q5_K  // byte 16 + i holds the fifth bit of element i of all 8 slices, one bit for each
  codes += fields_at(block + 16 + at, alignment, /*shift=*/part * 2 + slice, /*bits=*/1) * 16;
#elif CODE_BITS == 5  // the 4 bytes before the nibbles hold a uint16 of fifth bits for each slice
  uint fifth_bits = pair_at(nibbles - 4 + slice * 2, alignment) >> at;
  codes += (((intv)fifth_bits >> LANE_NUMBERS) & 1) * 16;  // lane i takes bit i
#endif
  return codes;
#endif
}

// Returns (d_factor, m_factor) for this vector.
INLINE int2 factors_at(const global uchar *block, uint alignment, uint part, uint slice, uint at) {
#if FORMAT_Q6_K  // after 192 bytes of codes, an int8 for each 16 elements: 8 a part, 2 a slice
  return (int2)(as_char((block + 192 + part * 8 + at / 16)[slice * 2]), 0);
#elif FORMAT_Q2_K  // a byte for each 16 elements, with d's factor low and m's high
  int both = block[part * 8 + slice * 2 + at / 16];
  return (int2)(both & 15, both >> 4);
#elif FORMAT_Q3_K
  // 6-bit factors with 32 added. Bytes 96-103 have the low four bits, of part 0 in their low
  // nibbles and of part 1 in the high. Byte 104 + i has the top bits of factors i, i + 4, ...
  uint in_part = slice * 2 + at / 16;
  int low = (block[96 + in_part] >> (part * 4)) & 15;
  int high = (block[104 + in_part % 4] >> (part * 4 + in_part / 4 * 2)) & 3;
  return (int2)(high * 16 + low - 32, 0);
#elif FORMAT_IQ4_XS
  // 6-bit factors with 32 added: two bytes of high bit pairs, and then four of low nibbles.
  int low = (block[4 + part / 2] >> (part % 2 * 4)) & 15;
  int high = (pair_at(block + 2, alignment) >> (part * 2)) & 3;
  return (int2)(high * 16 + low - 32, 0);
#elif FORMAT_Q4_K || FORMAT_Q5_K
  // Each slice has a 6-bit factor of d and one of m. Both slices of a part are unpacked at once.
  //   bytes 4-7    bits 0-5: d's factors of parts 0, 1; bits 6-7: top two bits of those of 2, 3
  //   bytes 8-11   the same for m's factors
  //   bytes 12-15  low four bits of the factors of parts 2, 3: d's in bits 0-3, m's in bits 4-7
  const global uchar *packed = block + 4 + (part % 2) * 2;
  uint of_d = pair_at(packed, alignment), of_m = pair_at(packed + 4, alignment);
  uint nibbles = pair_at(packed + 8, alignment);
  of_d = part < 2 ? of_d : (nibbles & 0x0f0f) | ((of_d >> 2) & 0x3030);
  of_m = part < 2 ? of_m : ((nibbles >> 4) & 0x0f0f) | ((of_m >> 2) & 0x3030);
  return (int2)((of_d >> (slice * 8)) & 63, (of_m >> (slice * 8)) & 63);
#else
  return (int2)(1, -1);  // these formats add m, but `decode` subtracts m * m_factor, hence the -1
#endif
}

INLINE floatv decode(const global uchar *block, uint alignment, uint part, uint slice, uint at) {
  intv codes = codes_at(block, alignment, part, slice, at);
#if FORMAT_MXFP4
  uint exponent = block[0];  // the byte e
  // GGUF's levels are the float4_e2m1fn values doubled, which makes them integers.
  Minifloat doubled = {.bits = 4, .digits = 1, .bias = 0, .largest = 7};
  floatv levels = from_minifloats(as_uintv(codes), doubled) + 0.0f;  // turns -0 into GGUF's +0
#if KEEPS_SUBNORMALS
  // The scale, 2^(e - 128), has the exponent field e - 1. Below e = 2 it is a subnormal's one bit.
  return as_float(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23) * levels;
#else
  // Below e = 2, use 4 times the subnormal scale (exponent field e - 1 + 2) and 1/4 of the level.
  float scale = as_float((exponent < 2 ? exponent + 1 : exponent - 1) << 23);
  return scale * (levels * (exponent < 2 ? 0.25f : 1.0f));
#endif
#else
#ifdef LEVELS
  // A code's upper two bits pick one of the table's words, and its lower two a byte of that word.
  uint4 table = LEVELS;
  uintv low = (codes & 4) == 0 ? (uintv)table.s0 : (uintv)table.s1;
  uintv high = (codes & 4) == 0 ? (uintv)table.s2 : (uintv)table.s3;
  codes = as_intv(((codes < 8 ? low : high) >> as_uintv((codes & 3) * 8)) & 255u);
#endif
  floatv levels = small_to_float((codes << LEVEL_SHIFT) - ZERO);
#if HAS_FLOAT8S
  return float8_scales(plain_float8(block[part * SLICES + slice])) * levels;
#else
  int2 factors = factors_at(block, alignment, part, slice, at);
  floatv values = half_at(block + D_AT, alignment) * factors.s0 * levels;
  return HAS_MINIMUM ? values - half_at(block + M_AT, alignment) * factors.s1 : values;
#endif
#endif
}
