// The three tables into which pack.cl repacks GGUF weights, and from which weights.h reads them. A
// step is 32 elements of K: quads 0 to 7, of four each. A line has an entry for each column of a
// panel. HAS_FACTORS marks the formats whose sub-blocks scale the block's d and m by integers.
//
//   codes         for each step, as many lines of uints as a code has bits. The four bytes of a
//                 uint belong to the four elements of a quad. With 8 bits, line j is quad j. A
//                 narrower code is split into fields of 4, 2 and 1 bits, from its lowest bit up:
//                   4 bits  line j has the nibbles of quads j and j + 4, for j below 4
//                   2 bits  a line for quads 0 to 3, and one for quads 4 to 7
//                   1 bit   one line for all quads
//   scales        SCALE_LINES lines of shorts for each step: two bytes of factors or of float8
//                 scales, or else d and any m. There are none if a d alone spans several steps
//   block_scales  if HAS_BLOCK_SCALES, a line of two float16s for each eight steps: d and m of a
//                 block of 256, or the d of each of two blocks of 128

#define WIDE_LINES (CODE_BITS & 12)  // of nibbles or bytes, which panels.h may lay out by lane
// Where a code has such a field, these are both its lowest bit in the code and its first line.
#define TWO_BITS_AT (CODE_BITS & 4)
#define ONE_BIT_AT (CODE_BITS & 6)

#define HAS_TWO_MINIMA (HAS_MINIMUM && SUB_BLOCK == 16)  // in a step. Its factors are then nibbles
