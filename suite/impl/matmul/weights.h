// Reads GGUF weights as pack.cl has repacked them. A weight is scale * level - minimum. Scale and
// minimum are the block's 16-bit d and m, times a sub-block's int8 factors if HAS_FACTORS. A step
// is 32 elements of K: quads 0 to 7, of four each. A line has an entry for each of PANEL columns.
//
//   codes         for each step, as many lines of uints as a code has bits, which is CODE_LINES.
//                 The four bytes of a uint belong to the four elements of a quad.
//                   8 bits       line j is quad j
//                   4 to 6 bits  line j has the low nibbles of quads j and j + 4, for j below 4
//                   5 or 6 bits  line 4, or lines 4 and 5, have the remaining bits
//   scales        SCALE_LINES lines of shorts for each step: two factors, or else d and any m
//   block_scales  for formats with factors, a line of d and m for each block of eight steps

#include "../gguf/levels.h"

typedef struct { const global ushort *scales; const global uint *block_scales; } Tables;

#define MORE_ARGUMENTS , const global ushort *scales, const global uint *block_scales
#define TABLES {scales, block_scales}

#include "operands.h"

// Index 0 is quad j; 1 is quad j + 4. `low` has nibbles or whole bytes, `high` has bits 4 and 5.
typedef struct { uintv low[2], high[2]; } Codes;
typedef struct { HalfWords lines[2]; uintv d_and_m; } StoredScales;  // from the two tables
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

// The four levels of quad j + 4 * upper, one in each byte. They have ZERO added, to be unsigned.
INLINE uintv levels_of(Codes codes, uint j, uint upper) {
#ifdef LEVELS  // the format's codes are indices into this table of levels
  return looked_up(LEVELS, codes.low[upper], upper);
#elif CODE_LINES == 8
  return codes.low[upper];
#else
  uintv levels = (codes.low[upper] >> (upper * 4)) & EACH_BYTE(0x0f);
  if (CODE_LINES == 5)  // the fifth bit is bit j + 4 of a byte if `upper`, else j: move it to bit 4
    levels |= (upper ? codes.high[1] >> j : codes.high[0] << (4 - j)) & EACH_BYTE(0x10);
  if (CODE_LINES == 6)  // the top two bits start at bit 2j of each byte: move them to bit 4
    levels |= ((codes.high[upper] >> (j * 2)) << 4) & EACH_BYTE(0x30);
  return levels;
#endif
}

INLINE HalfWords shorts_at(const global ushort *from) {
  PREFETCH((size_t)from + 256, 3);  // 256 bytes ahead, into the nearest cache
  return *(const global HalfWords *)from;  // as words, so no compiler splits or unpacks the load
}

INLINE StoredScales load_scales(Product p, uint panel, uint step, uint column) {
  const global ushort *from = p.tables.scales + step_start(p, panel, step, SCALE_LINES) + column;
  StoredScales stored;
  UNROLLED (uint n = 0; n < SCALE_LINES; n++) stored.lines[n] = shorts_at(from + n * PANEL);
  uint blocks_in_panel = (p.steps + 7) / 8;
  size_t block = (size_t)panel * blocks_in_panel + step / 8;
  if (HAS_FACTORS) stored.d_and_m = vector_at(p.tables.block_scales + block * PANEL + column);
  return stored;
}

INLINE floatv low_float16(uintv words) { return from_halves(CONVERT(ushort, words)); }

// Each lane of `pair` holds two int8 factors. Returns the low one (0) or the high one (1).
INLINE floatv signed_byte(uintv pair, uint which) {
  return small_to_float(as_intv(pair << (24 - 8 * which)) >> 24);
}

INLINE Scales scales_of(StoredScales stored) {
  Scales scales;  // scale[0] is for the step's first 16 elements, and scale[1] for its last 16
  halvesv shorts = WIDE(as_ushort)(stored.lines[0]);  // for each column, two factors or else d
#if HAS_FACTORS
  uintv factors = CONVERT(uint, shorts);
  floatv d = low_float16(stored.d_and_m);
  scales.scale[0] = scales.scale[1] = d * signed_byte(factors, 0);
  // The second factor is for the step's last 16 elements, or for m. No format needs both.
  if (SUB_BLOCK == 16) scales.scale[1] = d * signed_byte(factors, 1);
  if (HAS_MINIMUM) scales.minimum = low_float16(stored.d_and_m >> 16) * signed_byte(factors, 1);
#else  // a power-of-two d is stored as a bfloat16. These formats add m, so `minimum` is -m
  scales.scale[0] = scales.scale[1] = HAS_EXPONENT ? from_bfloats(shorts) : from_halves(shorts);
  if (HAS_MINIMUM) scales.minimum = -from_halves(WIDE(as_ushort)(stored.lines[1]));
#endif
  return scales;
}

#if !TENSOR_CORES
typedef struct { Codes codes[4]; Scales scales; } Stored;  // codes[j] has quads j and j + 4

INLINE Stored load_weights(Product p, uint panel, uint step, uint column) {
  Stored stored;
  UNROLLED (uint j = 0; j < 4; j++) stored.codes[j] = load_codes(p, panel, step, column, j);
  stored.scales = scales_of(load_scales(p, panel, step, column));
  return stored;
}
#endif
