// The levels that codes stand for, and nvfp4's scales. Adding ZERO makes a level unsigned.
//
//   LEVELS         16 bytes: for each code, its level + ZERO. Only where codes are table indices
//   LEVEL_SHIFT    without that table, level + ZERO is code << LEVEL_SHIFT
//   LARGEST_LEVEL  the largest level + ZERO

#if FORMAT_Q1_0  // its levels are -1 and 1
#define LEVEL_SHIFT 1
#else
#define LEVEL_SHIFT 0
#endif

#if FORMAT_MXFP4 || FORMAT_NVFP4  // 0, 1, 2, 3, 4, 6, 8, 12 and their negatives, plus 12
#define LEVELS ((uint4)(0x0f0e0d0cu, 0x18141210u, 0x090a0b0cu, 0x00040608u))
#define LARGEST_LEVEL 24
#elif FORMAT_IQ4_NL || FORMAT_IQ4_XS  // ggml's kvalues_iq4nl, -127 to 113, plus 128
#define LEVELS ((uint4)(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u))
#define LARGEST_LEVEL 241
#else
#define LARGEST_LEVEL (((1 << CODE_BITS) - 1) << LEVEL_SHIFT)
#endif

#if HAS_FLOAT8S
// A scale's byte without its unused top bit. ggml reads 0x7f, which would be NaN, as zero.
INLINE uint plain_float8(uint byte) { return byte == 0x7f ? 0 : byte & 0x7f; }

// Its value as float8_e4m3fn is halved, since the levels are float4's values doubled.
INLINE floatv float8_scales(uintv plain_bytes) {
  Minifloat halved = {.bits = 8, .digits = 3, .bias = 8, .largest = 127};
  return from_minifloats(plain_bytes, halved);
}
#endif
