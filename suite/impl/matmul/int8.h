// product.h's hooks, for x that activations.cl has quantized. Each step's exact sum is scaled.

#define HAS_PARTIAL_STEPS 0
#define HALVES (32 / SUB_BLOCK)  // 2 where each half of a step has its own scale

// On a GPU, sums start at the bits of 1.5 * 2^23, so that no conversion to float is needed.
#define BASE (CPU_SHAPE ? 0u : as_uint(ROUNDING_MAGIC))

// A sum's initial value, which cancels the ZERO in the levels. See activations.cl for `block_info`.
INLINE uint start_of(uint4 block_info, uint second) {
  return BASE + (HAS_MINIMUM ? 0 : second ? block_info.s2 : block_info.s1);
}

INLINE floatv plus_scaled(floatv sums, uintv dots, uint4 block_info, Scales scales, uint second) {
  floatv scale = scales.scale[second], x_scale = as_float(block_info.s0);
#if CPU_SHAPE
  sums = multiply_add(CONVERT(float, as_intv(dots)) * x_scale, scale, sums);
#elif HAS_FMA && !HAS_EXPONENT
  // A float16 scale has so few digits, and so small a range, that its product with BASE is exact.
  sums = fma(fma(as_floatv(dots), scale, -ROUNDING_MAGIC * scale), x_scale, sums);
#else
  sums = multiply_add((as_floatv(dots) - ROUNDING_MAGIC) * x_scale, scale, sums);
#endif
  return HAS_MINIMUM ? multiply_add(-scales.minimum, (floatv)as_float(block_info.s3), sums) : sums;
}

#if TENSOR_CORES

#include "mma.h"

typedef struct {
  Codes codes;
  StoredScales scales[2];
} Stored;

typedef struct {
  uintv levels[2];
  Scales scales[2];
} Weights;

INLINE Stored load_weights(Product p, uint panel, uint step, uint lane) {
  return (Stored){load_codes(p, panel, step, lane / 4 * 4, lane % 4),
                  {load_scales(p, panel, step, lane % 4 * 8),
                   load_scales(p, panel, step, lane % 4 * 8 + 4)}};
}

INLINE Weights decoded(Stored stored, uint lane) {
  return (Weights){{levels_of(stored.codes, lane % 4, 0), levels_of(stored.codes, lane % 4, 1)},
                   {scales_of(stored.scales[0]), scales_of(stored.scales[1])}};
}

// `own` are this step's chunks in the lane's two rows.
INLINE void add_products(Sums sums[2][2], uint4 codes, const local uint4 *own[2], Weights weights) {
  uint4 block_info[2] = {own[0][2], own[1][2]};
  UNROLLED (uint second = 0; second < HALVES; second++) {
    uintv dots[2][2], levels[2] = {weights.levels[0], weights.levels[1]};
    if (HALVES == 2) levels[!second] = 0;  // the instruction sums a whole step, so blank one half
    UNROLLED (uint at = 0; at < 4; at++)
      dots[at / 2][at % 2] = start_of(block_info[at / 2], second);
    MMA("s8", "u8", dots, codes, levels)
    UNROLLED (uint h = 0; h < 2; h++)
      UNROLLED (uint e = 0; e < 2; e++)
        sums[h][e] = plus_scaled(sums[h][e], dots[h][e], block_info[h], weights.scales[e], second);
  }
}

#else

#define PARTS 1

typedef struct { uint4 codes[2], block_info; } Inputs;

typedef struct {
  uintv levels[2][4];
  Scales scales;
} Weights;

INLINE uint whole_steps(Product p) { return p.tap_steps; }

INLINE Inputs load_inputs(Product p, const global uchar *row, uint step, uint part, bool is_whole) {
  const global uint4 *from = (const global uint4 *)row + (size_t)step * 3;
  return (Inputs){{from[0], from[1]}, from[2]};
}

INLINE Weights decoded(Stored stored, uint part) {
  Weights weights;
  UNROLLED (uint word = 0; word < 8; word++)
    weights.levels[word / 4][word % 4] = levels_of(stored.codes[word % 4], word % 4, word / 4);
  weights.scales = stored.scales;
  return weights;
}

INLINE Sums plus_products(Sums sums, Inputs x, Weights weights) {
  uintv dots = plus_dots((uintv)start_of(x.block_info, 0), weights.levels[0], x.codes[0], LARGEST);
  if (HALVES == 2) {
    sums = plus_scaled(sums, dots, x.block_info, weights.scales, 0);
    dots = start_of(x.block_info, 1);
  }
  dots = plus_dots(dots, weights.levels[1], x.codes[1], LARGEST);
  return plus_scaled(sums, dots, x.block_info, weights.scales, 1);
}

#endif
