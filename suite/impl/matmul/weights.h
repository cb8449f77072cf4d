// Reads GGUF weights from the tables that packing.h describes. A weight is scale * level - minimum.
// Scale and minimum are the block's d and m, times a sub-block's factors if HAS_FACTORS.

#include "../gguf/levels.h"
#include "stack.h"

#define FIRST_PANEL(p) p.tables.first_panel
#include "codes.h"

typedef struct { HalfWords lines[2]; uintv d_and_m; } StoredScales;  // from the two tables
typedef struct { floatv scale[2], minimum[2]; } Scales;  // for each half of the step

INLINE HalfWords shorts_at(const global ushort *from) {
  PREFETCH((size_t)from + 256, 3);  // 256 bytes ahead, into the nearest cache
  return *(const global HalfWords *)from;  // as words, so no compiler splits or unpacks the load
}

INLINE StoredScales load_scales(Product p, uint panel, uint step, uint column) {
  panel += p.tables.first_panel;
  const global ushort *from = p.tables.scales + step_start(p, panel, step, SCALE_LINES) + column;
  StoredScales stored;
  UNROLLED (uint n = 0; n < SCALE_LINES; n++) stored.lines[n] = shorts_at(from + n * PANEL);
  uint blocks_in_panel = (p.steps + 7) / 8;
  size_t block = (size_t)panel * blocks_in_panel + step / 8;
  if (HAS_BLOCK_SCALES) stored.d_and_m = vector_at(p.tables.block_scales + block * PANEL + column);
  if (BLOCK_ELEMENTS == 128) stored.d_and_m >>= step / 4 % 2 * 16;  // the d of this step's block
  return stored;
}

INLINE floatv low_float16(uintv words) { return from_halves(CONVERT(ushort, words)); }

// Each lane of `pair` holds two int8 factors. Returns the low one (0) or the high one (1).
INLINE floatv signed_byte(uintv pair, uint which) {
  return small_to_float(as_intv(pair << (24 - 8 * which)) >> 24);
}

INLINE floatv nibble(uintv words, uint which) {
  return small_to_float(as_intv((words >> (which * 4)) & 15u));
}

INLINE Scales scales_of(StoredScales stored) {
  Scales scales;
  UNROLLED (uint upper = 0; upper < 2; upper++) {  // the step's first 16 elements, then its last 16
#if HAS_FACTORS
    uintv factors = CONVERT(uint, WIDE(as_ushort)(stored.lines[0]));
    floatv d = low_float16(stored.d_and_m), m = low_float16(stored.d_and_m >> 16);
#if HAS_TWO_MINIMA
    scales.scale[upper] = d * nibble(factors, 2 * upper);
    scales.minimum[upper] = m * nibble(factors, 2 * upper + 1);
#else  // the second factor is for the step's last 16 elements, or else for m
    scales.scale[upper] = d * signed_byte(factors, SUB_BLOCK == 16 ? upper : 0);
    if (HAS_MINIMUM) scales.minimum[upper] = m * signed_byte(factors, 1);
#endif
#elif HAS_BLOCK_SCALES
    scales.scale[upper] = low_float16(stored.d_and_m);
#elif HAS_FLOAT8S
    uintv bytes = CONVERT(uint, WIDE(as_ushort)(stored.lines[0]));
    scales.scale[upper] = float8_scales((bytes >> (upper * 8)) & 127u);
#else  // a power-of-two d is stored as a bfloat16. These formats add m, so `minimum` is -m
    halvesv d = WIDE(as_ushort)(stored.lines[0]);
    scales.scale[upper] = HAS_EXPONENT ? from_bfloats(d) : from_halves(d);
    if (HAS_MINIMUM) scales.minimum[upper] = -from_halves(WIDE(as_ushort)(stored.lines[1]));
#endif
  }
  return scales;
}
