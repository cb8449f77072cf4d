// What GGUF's formats have in common. An element is scale * level - minimum, where its level is
// its code, or the byte of LEVELS that the code names, less ZERO. d and m are float16.
//
//   Q8_0    d, 32 signed bytes
//   Q4_0    d, 16 bytes with elements 0 to 15 low and 16 to 31 high
//   Q4_1    d, m, 16 such bytes. m is added
//   Q5_0    d, 32 fifth bits, 16 such bytes
//   Q5_1    d, m, 32 fifth bits, 16 such bytes
//   IQ4_NL  as Q4_0
//   MXFP4   e, 16 such bytes. The scale is 2^(e - 128), and a level twice the float4_e2m1fn
//   Q4_K    d, m, 12 bytes of 6-bit factors of each for 8 groups of 32, and 32 bytes for each two
//           groups
//   Q5_K    the same, with 32 bytes of fifth bits before the nibbles
//   Q6_K    128 bytes of low nibbles, 64 of high bit pairs, 16 signed factors for groups of 16, d
//   IQ4_XS  d, 6 bytes of 6-bit factors for 8 groups of 32, and 16 bytes for each

#define Q8_0 1
#define Q4_0 2
#define Q4_1 3
#define Q5_0 4
#define Q5_1 5
#define IQ4_NL 6
#define MXFP4 7
#define Q4_K 8
#define Q5_K 9
#define Q6_K 10
#define IQ4_XS 11

#define HAS_FACTORS (FORMAT >= Q4_K)
#define HAS_MINIMUM (FORMAT == Q4_1 || FORMAT == Q5_1 || FORMAT == Q4_K || FORMAT == Q5_K)

// LARGEST is the largest level, before ZERO is taken off.
#if FORMAT == MXFP4
#define LEVELS ((uint4)(0x0f0e0d0cu, 0x18141210u, 0x090a0b0cu, 0x00040608u))
#define LARGEST 24
#elif FORMAT == IQ4_NL || FORMAT == IQ4_XS
#define LEVELS ((uint4)(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u))
#define LARGEST 241
#else
#define LARGEST ((1 << CODE_BITS) - 1)
#endif
