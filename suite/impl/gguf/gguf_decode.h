// A block's elements, a vector at a time. d and dmin are float16.
//
//   Q8_0   d, 32 signed bytes: q * d
//   Q4_0   d, 16 bytes with elements 0 to 15 low and 16 to 31 high: d * (q - 8)
//   MXFP4  e, 16 such bytes: 2^(e - 128) * twice the float4_e2m1fn q
//   Q4_K   d, dmin, 12 bytes of 6-bit scales and minima for 8 groups of 32, and 32 bytes for
//          each two groups: (d * scale) * q - dmin * minimum
//   Q6_K   128 bytes of low nibbles, 64 of high bit pairs, 16 signed scales for groups of 16,
//          and d: (d * scale) * (q - 32)
//
// A block is made of parts, in which TURNS elements that lie SPREAD apart share their bytes.

#define PARTS (BLOCK_ELEMENTS / SPREAD / TURNS)

// What every block's start is a multiple of, if the first block's is.
#define BLOCK_ALIGNMENT (FORMAT == Q4_K ? 4 : FORMAT == MXFP4 ? 1 : 2)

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

INLINE uint pair_at(const global uchar *from, uint alignment) {
  return alignment > 1 ? *(const global ushort *)from : from[0] | from[1] << 8;
}

INLINE float half_at(const global uchar *from, uint alignment) {
  return from_half(pair_at(from, alignment));
}

// The vector from element (part * TURNS + turn) * SPREAD + at.
INLINE floatv decode(const global uchar *block, uint alignment, uint part, uint turn, uint at) {
#if FORMAT == Q8_0
  intv q = CONVERT(int, WIDE(as_char)(bytes_at(block + 2 + turn * 16 + at, alignment)));
  return small_to_float(q) * half_at(block, alignment);

#elif FORMAT == Q4_0
  intv q = fields_at(block + 2 + at, alignment, turn * 4, 4);
  return half_at(block, alignment) * small_to_float(q - 8);

#elif FORMAT == MXFP4
  intv q = fields_at(block + 1 + at, alignment, turn * 4, 4);
  uint exponent = block[0];
  Minifloat doubled = {4, 1, 0, 7};
  // Adding zero turns -0 into +0, as GGUF has it.
  floatv levels = from_minifloats(as_uintv(q), doubled) + 0.0f;
#if KEEPS_SUBNORMALS
  return as_float(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23) * levels;
#else
  // The two least scales are subnormal, yet most of their products are not.
  float scale = as_float((exponent < 2 ? exponent + 1 : exponent - 1) << 23);
  return scale * (levels * (exponent < 2 ? 0.25f : 1.0f));
#endif

#elif FORMAT == Q4_K
  // Each of these has one byte for either turn.
  const global uchar *packed = block + 4 + part % 2 * 2;
  uint scales = pair_at(packed, alignment), minima = pair_at(packed + 4, alignment);
  uint late = pair_at(packed + 8, alignment);
  scales = part < 2 ? scales : (late & 0x0f0f) | (scales >> 2 & 0x3030);
  minima = part < 2 ? minima : (late >> 4 & 0x0f0f) | (minima >> 2 & 0x3030);
  float scale = half_at(block, alignment) * (scales >> turn * 8 & 63);
  float minimum = half_at(block + 2, alignment) * (minima >> turn * 8 & 63);
  return scale * small_to_float(fields_at(block + 16 + part * 32 + at, alignment, turn * 4, 4)) -
         minimum;

#else
  intv low = fields_at(block + part * 64 + turn % 2 * 32 + at, alignment, turn / 2 * 4, 4);
  intv high = fields_at(block + 128 + part * 32 + at, alignment, turn * 2, 2);
  char scale = as_char((block + 192 + part * 8 + at / 16)[turn * 2]);
  return half_at(block + 208, alignment) * scale * small_to_float(high * 16 + low - 32);
#endif
}
