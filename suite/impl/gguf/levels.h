// The levels of the formats whose codes are indices into a table.
//
//   LEVELS   16 bytes: for each code, its level + ZERO. Undefined where that equals the code
//   LARGEST  the largest level + ZERO

#if FORMAT_MXFP4
#define LEVELS ((uint4)(0x0f0e0d0cu, 0x18141210u, 0x090a0b0cu, 0x00040608u))
#define LARGEST 24
#elif FORMAT_IQ4_NL || FORMAT_IQ4_XS
#define LEVELS ((uint4)(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u))
#define LARGEST 241
#else
#define LARGEST ((1 << CODE_BITS) - 1)
#endif
