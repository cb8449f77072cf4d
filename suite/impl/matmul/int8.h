// product.h's hooks, for x that activations.cl has quantized. A step is 32 elements of K. Its exact
// dot product of x's codes and the weights' levels (unsigned: ZERO is added) is scaled to float. A
// step of x is three uint4: two of codes, and `block_info`, which is (x's scale, -ZERO * the codes'
// sum for the first scale, the same for the second, x's scale * the codes' sum).

#define HAS_PARTIAL_STEPS 0
#define HALVES (32 / SUB_BLOCK)  // 2 where each half of a step has its own scale

// On a GPU, dots start at the bits of ROUNDING_MAGIC. As floats they are then that plus the dot.
#define BASE (CPU_SHAPE ? 0u : as_uint(ROUNDING_MAGIC))

// A dot's initial value, which cancels the ZERO in the levels. Formats with a minimum have no ZERO.
INLINE uint initial_dot(uint4 block_info, uint nth_half) {
  return BASE + (HAS_MINIMUM ? 0 : nth_half ? block_info.s2 : block_info.s1);
}

INLINE floatv plus_scaled(floatv sums, uintv dots, uint4 block_info, Scales scales, uint nth_half) {
  floatv scale = scales.scale[nth_half], x_scale = as_float(block_info.s0);
#if CPU_SHAPE
  sums = multiply_add(CONVERT(float, as_intv(dots)) * x_scale, scale, sums);
#elif HAS_FMA && !HAS_EXPONENT
  // A float16 scale has few digits and a small range, so its product with ROUNDING_MAGIC is exact.
  sums = fma(fma(as_floatv(dots), scale, -ROUNDING_MAGIC * scale), x_scale, sums);
#else
  sums = multiply_add((as_floatv(dots) - ROUNDING_MAGIC) * x_scale, scale, sums);
#endif
  return HAS_MINIMUM ? multiply_add(-scales.minimum, (floatv)as_float(block_info.s3), sums) : sums;
}

#if TENSOR_CORES

#include "mma.h"

typedef struct { Codes codes; StoredScales scales[2]; } Stored;
typedef struct { uintv levels[2]; Scales scales[2]; } Weights;

INLINE Stored load_weights(Product p, uint panel, uint step, uint lane) {
  // As mma.h has it, a lane multiplies 4 columns of codes, but gets the sums of 8 other columns.
  return (Stored){load_codes(p, panel, step, /*column=*/lane / 4 * 4, /*j=*/lane % 4),
                  {load_scales(p, panel, step, lane % 4 * 8),
                   load_scales(p, panel, step, lane % 4 * 8 + 4)}};
}

INLINE Weights decoded(Stored stored, uint lane) {
  return (Weights){{levels_of(stored.codes, lane % 4, 0), levels_of(stored.codes, lane % 4, 1)},
                   {scales_of(stored.scales[0]), scales_of(stored.scales[1])}};
}

// `x` is this step of x in the lane's two rows. sums[h][e] is for row h and column vector e.
INLINE void add_products(Sums sums[2][2], uint4 codes, const local uint4 *x[2], Weights weights) {
  uint4 infos[2] = {x[0][2], x[1][2]};
  UNROLLED (uint nth_half = 0; nth_half < HALVES; nth_half++) {
    uintv dots[2][2], levels[2] = {weights.levels[0], weights.levels[1]};
    if (HALVES == 2) levels[!nth_half] = 0;  // MMA sums a whole step, so blank the other half
    UNROLLED (uint at = 0; at < 4; at++)
      dots[at / 2][at % 2] = initial_dot(infos[at / 2], nth_half);
    MMA("s8", "u8", dots, codes, levels)
    UNROLLED (uint h = 0; h < 2; h++)
      UNROLLED (uint e = 0; e < 2; e++)
        sums[h][e] = plus_scaled(sums[h][e], dots[h][e], infos[h], weights.scales[e], nth_half);
  }
}

#else

#define PARTS 1  // tiles.h decodes a whole step at once

typedef struct { uint4 codes[2], block_info; } Inputs;
typedef struct { uintv levels[2][4]; Scales scales; } Weights;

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
  uintv dots = initial_dot(x.block_info, 0);
  dots = plus_dots(dots, weights.levels[0], x.codes[0], LARGEST_LEVEL);
  if (HALVES == 2) {  // the first half has a scale of its own
    sums = plus_scaled(sums, dots, x.block_info, weights.scales, 0);
    dots = initial_dot(x.block_info, 1);
  }
  dots = plus_dots(dots, weights.levels[1], x.codes[1], LARGEST_LEVEL);
  return plus_scaled(sums, dots, x.block_info, weights.scales, 1);
}

#endif
