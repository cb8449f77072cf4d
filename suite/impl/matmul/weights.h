// Reads GGUF weights as pack.cl has repacked them. A step is 32 elements of K: eight words, with
// a byte for each element. A line has one entry for each column of a panel. There are three tables:
//
//   codes         CODE_LINES lines of words for a step: one for each bit of a code, and at least 4.
//                 Below 8 bits, line j has word j in its lower nibbles and word j + 4 in its upper
//                 ones, and the higher bits follow in lines 4 and 5
//   scales        a line of shorts for a step. It holds two factors where the format has factors,
//                 a bfloat16 where it has an exponent, and else d, with a second line for any m
//   block_scales  for formats with factors, a line of d and m for each eight steps

#include "../gguf/levels.h"

typedef struct {
  const global ushort *scales;
  const global uint *block_scales;
} Tables;

#define MORE_ARGUMENTS , const global ushort *scales, const global uint *block_scales
#define TABLES {scales, block_scales}

#include "operands.h"

// The lines that hold the bits of words j and j + 4.
typedef struct { uintv low[2], high[2]; } Codes;
typedef struct {
  HalfWords step[2];
  uintv block;
} StoredScales;
typedef struct { floatv scale[2], minimum; } Scales;  // a scale for each half of the step

INLINE Codes load_codes(Product p, uint panel, uint step, uint column, uint j) {
  const global uint *from = p.weights + step_start(p, panel, step, CODE_LINES);
  Codes codes;
  codes.low[0] = line_at(from, j, column);
  codes.low[1] = CODE_LINES == 8 ? line_at(from, j + 4, column) : codes.low[0];
  if (CODE_LINES == 5 || CODE_LINES == 6) codes.high[0] = codes.high[1] = line_at(from, 4, column);
  if (CODE_LINES == 6) codes.high[1] = line_at(from, 5, column);
  return codes;
}

// Word j + 4 * upper, as bytes of level + ZERO.
INLINE uintv levels_of(Codes codes, uint j, uint upper) {
#ifdef LEVELS
  return looked_up(LEVELS, codes.low[upper], upper);
#elif CODE_LINES == 8
  return codes.low[upper];
#else
  uintv levels = codes.low[upper] >> upper * 4 & EACH_BYTE(15);
  if (CODE_LINES == 5)
    levels |= (upper ? codes.high[1] >> j : codes.high[0] << (4 - j)) & EACH_BYTE(16);
  if (CODE_LINES == 6) levels |= codes.high[upper] >> j * 2 << 4 & EACH_BYTE(48);
  return levels;
#endif
}

// Loads shorts as whole words, so that no compiler splits the load or unpacks them early.
INLINE HalfWords shorts_at(const global ushort *from) {
  PREFETCH((size_t)from + 256, 3);
  return *(const global HalfWords *)from;
}

INLINE StoredScales load_scales(Product p, uint panel, uint step, uint column) {
  uint lines = HAS_MINIMUM && !HAS_FACTORS ? 2 : 1;
  const global ushort *from = p.tables.scales + step_start(p, panel, step, lines) + column;
  StoredScales stored;
  UNROLLED (uint line = 0; line < lines; line++) stored.step[line] = shorts_at(from + line * PANEL);
  size_t block = (size_t)panel * ((p.steps + 7) / 8) + step / 8;
  if (HAS_FACTORS) stored.block = vector_at(p.tables.block_scales + block * PANEL + column);
  return stored;
}

INLINE floatv low_half(uintv words) { return from_halves(CONVERT(ushort, words)); }

// Byte `which` of each lane, as a signed number.
INLINE floatv factor(uintv pair, uint which) {
  return small_to_float(as_intv(pair << (24 - 8 * which)) >> 24);
}

INLINE Scales scales_of(StoredScales stored) {
  Scales scales;
  halvesv first = WIDE(as_ushort)(stored.step[0]);
#if HAS_FACTORS
  uintv factors = CONVERT(uint, first);
  scales.scale[0] = low_half(stored.block) * factor(factors, 0);
  scales.scale[1] = low_half(stored.block) * factor(factors, SUB_BLOCK == 16);
  scales.minimum = low_half(stored.block >> 16) * factor(factors, 1);
#else
  scales.scale[0] = scales.scale[1] = HAS_EXPONENT ? from_bfloats(first) : from_halves(first);
  if (HAS_MINIMUM) scales.minimum = -from_halves(WIDE(as_ushort)(stored.step[1]));
#endif
  return scales;
}

#if !TENSOR_CORES
typedef struct {
  Codes codes[4];
  Scales scales;
} Stored;

INLINE Stored load_weights(Product p, uint panel, uint step, uint column) {
  Stored stored;
  UNROLLED (uint j = 0; j < 4; j++) stored.codes[j] = load_codes(p, panel, step, column, j);
  stored.scales = scales_of(load_scales(p, panel, step, column));
  return stored;
}
#endif
