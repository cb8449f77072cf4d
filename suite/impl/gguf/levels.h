// The levels of the formats whose codes are table indices. Adding ZERO makes a level unsigned.
//
//   LEVELS         16 bytes: for each code, its level + ZERO. Undefined where that equals the code
//   LARGEST_LEVEL  the largest level + ZERO

#if FORMAT_MXFP4  // 0, 1, 2, 3, 4, 6, 8, 12 and their negatives, plus 12; low bytes first
#define LEVELS ((uint4)(0x0f0e0d0cu, 0x18141210u, 0x090a0b0cu, 0x00040608u))
#define LARGEST_LEVEL 24
#elif FORMAT_IQ4_NL || FORMAT_IQ4_XS  // ggml's kvalues_iq4nl, -127 to 113, plus 128
#define LEVELS ((uint4)(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u))
#define LARGEST_LEVEL 241
#else
#define LARGEST_LEVEL ((1 << CODE_BITS) - 1)
#endif
