// Reads block-scaled weights, in the form that matmul/float32.h and matmul/int8.h take: a weight is
// scale * (level - ZERO) - minimum. Tables are laid out as [panel][block][PANEL columns].
//
//   CODE_BITS    2, 4 or 8
//   SUB_BLOCK    32 if a step lies within one block, and 16 if each half of it does
//   HALF_SCALES  1 for scales of float16, 0 for float32
//   MINIMUMS     FROM_MIDDLE       no table: the zero point is the middle level
//                FROM_ZERO_POINTS  a table of bytes, each the level of a zero point
//                STORED            a table of floats

#define FROM_MIDDLE 1
#define FROM_ZERO_POINTS 2
#define STORED 3

#define HAS_MINIMUM (MINIMUMS != FROM_MIDDLE)
#define ZERO (HAS_MINIMUM ? 0 : 1 << (CODE_BITS - 1))
#define LARGEST_LEVEL ((1 << CODE_BITS) - 1)
#define LEVEL_SHIFT 0
#define HAS_EXPONENT !HALF_SCALES  // tells int8.h that a scale may lie beyond float16

typedef struct {
  const global uchar *scales, *minimums;
  const global float *bias;
  uint blocks, inverse;  // of a row; and for `small_quotient`, of the sub-blocks in a block
} Tables;

#define MORE_ARGUMENTS                                                                \
  , const global uchar *scales, const global uchar *minimums, const global float *bias, \
      uint blocks, uint inverse
#define TABLES {scales, minimums, bias, blocks, inverse}

#include "operands.h"

#define FIRST_PANEL(p) 0
#include "../matmul/codes.h"

#if HALF_SCALES
typedef HalfWords StoredScale;
INLINE floatv scale_from(StoredScale stored) { return from_halves(WIDE(as_ushort)(stored)); }
#else
typedef floatv StoredScale;
INLINE floatv scale_from(StoredScale stored) { return stored; }
#endif

#if MINIMUMS == FROM_ZERO_POINTS
#if WIDTH == 4
typedef uint StoredMinimum;  // a GPU keeps the four bytes in one register
#else
typedef WIDE(uchar) StoredMinimum;
#endif
INLINE floatv minimum_from(StoredMinimum stored, floatv scale) {
  return small_to_float(CONVERT(int, WIDE(as_uchar)(stored))) * scale;
}
#else
typedef floatv StoredMinimum;
INLINE floatv minimum_from(StoredMinimum stored, floatv scale) { return stored; }
#endif

typedef struct {
  StoredScale scale[32 / SUB_BLOCK];
  StoredMinimum minimum[32 / SUB_BLOCK];
} StoredScales;
typedef struct { floatv scale[2], minimum[2]; } Scales;  // for each half of the step

INLINE StoredScales load_scales(Product p, uint panel, uint step, uint column) {
  StoredScales stored;
  UNROLLED (uint n = 0; n < 32 / SUB_BLOCK; n++) {
    uint block = small_quotient(step * (32 / SUB_BLOCK) + n, p.tables.inverse);
    block = MIN_OF(block, p.tables.blocks - 1);  // spare steps take the last block's scale
    size_t at = (((size_t)panel * p.tables.blocks + block) * PANEL + column) / WIDTH;
    const global StoredScale *scale = (const global StoredScale *)p.tables.scales + at;
    const global StoredMinimum *minimum = (const global StoredMinimum *)p.tables.minimums + at;
    PREFETCH((size_t)scale + 512, 3);  // 512 bytes ahead, into the nearest cache
    stored.scale[n] = *scale;
    stored.minimum[n] = HAS_MINIMUM ? *minimum : (StoredMinimum)0;
  }
  return stored;
}

INLINE Scales scales_of(StoredScales stored) {
  Scales scales;
  UNROLLED (uint upper = 0; upper < 2; upper++) {
    uint n = SUB_BLOCK == 16 ? upper : 0;
    scales.scale[upper] = scale_from(stored.scale[n]);
    scales.minimum[upper] = minimum_from(stored.minimum[n], scales.scale[upper]);
  }
  return scales;
}
