// Reads GGUF weights as pack.cl has repacked them. A weight is scale * level - minimum. These come
// from the block's float16 d and m, in some formats times a sub-block's int8 factors. A step is 32
// elements of K: words 0 to 7, with a byte for each element. A panel is PANEL columns, and a line
// has one entry for each of them. There are three tables:
//
//   codes         CODE_LINES lines of words for a step: one for each bit of a code, and at least 4.
//                 Below 8 bits, line j has word j in its lower nibbles and word j + 4 in its upper
//                 ones, and the higher bits follow in lines 4 and 5
//   scales        a line of shorts for a step. It holds two factors where the format has factors,
//                 a bfloat16 where it has an exponent, and else d, with a second line for any m
//   block_scales  for formats with factors, a line of d and m for each eight steps

#include "../gguf/levels.h"

typedef struct { const global ushort *scales; const global uint *block_scales; } Tables;

#define MORE_ARGUMENTS , const global ushort *scales, const global uint *block_scales
#define TABLES {scales, block_scales}

#include "operands.h"

// The lines with the low nibbles (for 8 bits, whole bytes) and the higher bits of two words.
typedef struct { uintv low[2], high[2]; } Codes;  // [0] is for word j, and [1] for word j + 4
typedef struct {
  HalfWords step[2];  // from `scales`
  uintv block;  // from `block_scales`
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

// The four levels of word j + 4 * upper, one in each byte. They have ZERO added, to be unsigned.
INLINE uintv levels_of(Codes codes, uint j, uint upper) {
#ifdef LEVELS
  return looked_up(LEVELS, codes.low[upper], upper);
#elif CODE_LINES == 8
  return codes.low[upper];
#else
  uintv levels = codes.low[upper] >> upper * 4 & EACH_BYTE(15);
  // A byte of `high` has word w's fifth bit at bit w; or, for 6 bits, word j's top two at bit 2j.
  if (CODE_LINES == 5)
    levels |= (upper ? codes.high[1] >> j : codes.high[0] << (4 - j)) & EACH_BYTE(16);
  if (CODE_LINES == 6) levels |= codes.high[upper] >> j * 2 << 4 & EACH_BYTE(48);
  return levels;
#endif
}

// Loads shorts as whole words, so that no compiler splits the load or unpacks them early.
INLINE HalfWords shorts_at(const global ushort *from) {
  PREFETCH((size_t)from + 256, 3);  // 256 bytes ahead, into the nearest cache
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

INLINE floatv low_float16(uintv words) { return from_halves(CONVERT(ushort, words)); }

// Byte `which` of each lane, as a signed number.
INLINE floatv signed_byte(uintv pair, uint which) {
  return small_to_float(as_intv(pair << (24 - 8 * which)) >> 24);
}

INLINE Scales scales_of(StoredScales stored) {
  Scales scales;
  halvesv shorts = WIDE(as_ushort)(stored.step[0]);
#if HAS_FACTORS
  // Byte 0 is d's factor. Byte 1 is m's factor or, with sub-blocks of 16, d's factor for the
  // step's second half. No format needs both, and `minimum` is read only with HAS_MINIMUM.
  uintv factors = CONVERT(uint, shorts);
  uint second_half_byte = SUB_BLOCK == 16 ? 1 : 0;
  scales.scale[0] = low_float16(stored.block) * signed_byte(factors, 0);
  scales.scale[1] = low_float16(stored.block) * signed_byte(factors, second_half_byte);
  scales.minimum = low_float16(stored.block >> 16) * signed_byte(factors, 1);
#else  // formats without factors add their m, whereas `minimum` is subtracted
  scales.scale[0] = scales.scale[1] = HAS_EXPONENT ? from_bfloats(shorts) : from_halves(shorts);
  if (HAS_MINIMUM) scales.minimum = -from_halves(WIDE(as_ushort)(stored.step[1]));
#endif
  return scales;
}

#if !TENSOR_CORES
typedef struct { Codes codes[4]; Scales scales; } Stored;

INLINE Stored load_weights(Product p, uint panel, uint step, uint column) {
  Stored stored;
  UNROLLED (uint j = 0; j < 4; j++) stored.codes[j] = load_codes(p, panel, step, column, j);
  stored.scales = scales_of(load_scales(p, panel, step, column));
  return stored;
}
#endif
