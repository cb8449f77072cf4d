// product.h's hooks, for x that activations.cl has quantized. A step is 32 elements of K. It adds
//   x_scale * scale * (dot(codes, levels) - ZERO * sum(codes)) - minimum * x_scale * sum(codes)
// where the codes are x's, and the levels are the weights' integers, made unsigned by adding ZERO.
// A step of x is three uint4: two of codes, and then `terms`. Those are x_scale, and one term for
// the elements under each of the step's scales. That term is x_scale * sum(codes) for a format with
// a minimum, which has no ZERO, and else -ZERO * sum(codes).

#define HAS_PARTIAL_STEPS 0
#define STEP_SCALES (32 / SUB_BLOCK)  // the weights' scales in a step: 1, or one for each half

// For a small integer n, as_float(as_uint(ROUNDING_MAGIC) + n) is ROUNDING_MAGIC + n. So a GPU
// starts each dot product from these bits, BASE, and need not convert the result to a float.
#define BASE (CPU_SHAPE ? 0u : as_uint(ROUNDING_MAGIC))

INLINE uint term_of(uint4 terms, uint nth_scale) { return nth_scale ? terms.s2 : terms.s1; }

INLINE uint initial_dot(uint4 terms, uint nth_scale) {
  return BASE + (HAS_MINIMUM ? 0 : term_of(terms, nth_scale));
}

INLINE floatv plus_scaled(floatv sums, uintv dots, uint4 terms, Scales scales, uint nth_scale) {
  floatv scale = scales.scale[nth_scale], x_scale = as_float(terms.s0);
#if CPU_SHAPE
  sums = multiply_add(CONVERT(float, as_intv(dots)) * x_scale, scale, sums);
#elif HAS_FMA && !HAS_EXPONENT
  // A float16 scale has few digits and a small range, so its product with ROUNDING_MAGIC is exact.
  sums = fma(fma(as_floatv(dots), scale, -ROUNDING_MAGIC * scale), x_scale, sums);
#else
  sums = multiply_add((as_floatv(dots) - ROUNDING_MAGIC) * x_scale, scale, sums);
#endif
  floatv x_sum = as_float(term_of(terms, nth_scale));
  return HAS_MINIMUM ? multiply_add(-scales.minimum[nth_scale], x_sum, sums) : sums;
}

#if TENSOR_CORES

#include "mma.h"

// Both hold weights. levels[h] is half h of the step, and scales[v] is for the vth four columns.
typedef struct { Codes codes; StoredScales scales[2]; } Stored;
typedef struct { uintv levels[2]; Scales scales[2]; } Weights;

INLINE Stored load_weights(Product p, uint panel, uint step, uint lane, uint vector) {
  // The MMA instruction has a lane supply one word of 4 columns, and receive the sums of 8 columns.
  uint input_column = (lane / 4) * 4, word = lane % 4, sum_column = (lane % 4) * 8;
  return (Stored){load_codes(p, panel, step, input_column, word),
                  {load_scales(p, panel, step, sum_column),
                   load_scales(p, panel, step, sum_column + 4)}};
}

INLINE Weights decoded(Stored stored, uint lane) {
  return (Weights){{levels_of(stored.codes, lane % 4, 0), levels_of(stored.codes, lane % 4, 1)},
                   {scales_of(stored.scales[0]), scales_of(stored.scales[1])}};
}

// x[row] is this step in each of the lane's two rows, and `x_codes` is the lane's share of the
// codes for MMA. sums[row][v] is for the lane's vth four columns.
INLINE void add_products(Sums sums[2][2], uint4 x_codes, const local uint4 *x[2], Weights weights) {
  uint4 terms[2] = {x[0][2], x[1][2]};  // in each row, they follow the two uint4 of codes
  UNROLLED (uint nth = 0; nth < STEP_SCALES; nth++) {  // one pass for each of the step's scales
    uintv dots[2][2];
    UNROLLED (uint row = 0; row < 2; row++)
      dots[row][0] = dots[row][1] = initial_dot(terms[row], nth);
    uint2 half_of_x = nth ? x_codes.hi : x_codes.lo;
    if (STEP_SCALES == 1) { MMA("s8", "u8", dots, x_codes, weights.levels) }
    else { HALF_MMA(dots, half_of_x, weights.levels[nth]) }
    UNROLLED (uint row = 0; row < 2; row++)
      UNROLLED (uint v = 0; v < 2; v++)
        sums[row][v] = plus_scaled(sums[row][v], dots[row][v], terms[row], weights.scales[v], nth);
  }
}

#else

#define PARTS 1  // tiles.h decodes a whole step at once

#if OWN_X
#include "own_x.h"
#endif

typedef struct { uint4 codes[2], terms; } Inputs;
typedef struct { uintv levels[2][4]; Scales scales; } Weights;

INLINE uint whole_steps(Product p) { return p.tap_steps; }

INLINE Inputs load_inputs(Product p, XPointer row, uint step, uint part, bool is_whole) {
#if OWN_X
  const local uint4 *from = (const local uint4 *)row + step * 3;
#else
  const global uint4 *from = (const global uint4 *)row + (size_t)step * 3;
#endif
  return (Inputs){{from[0], from[1]}, from[2]};
}

INLINE Weights decoded(Stored stored, uint part) {
  Weights weights;
  UNROLLED (uint upper = 0; upper < 2; upper++)  // the step's first 16 weights, then its last 16
    UNROLLED (uint j = 0; j < 4; j++)
      weights.levels[upper][j] = levels_of(stored.codes[j], j, upper);
  weights.scales = scales_of(stored.scales);
  return weights;
}

INLINE Sums plus_products(Sums sums, Inputs x, Weights weights) {
  uintv dots = initial_dot(x.terms, /*nth_scale=*/0);
  dots = plus_dots(dots, weights.levels[0], x.codes[0], LARGEST_LEVEL);
  if (STEP_SCALES == 2) {  // each half has its own scale
    sums = plus_scaled(sums, dots, x.terms, weights.scales, /*nth_scale=*/0);
    dots = initial_dot(x.terms, /*nth_scale=*/1);
  }
  dots = plus_dots(dots, weights.levels[1], x.codes[1], LARGEST_LEVEL);
  return plus_scaled(sums, dots, x.terms, weights.scales, /*nth_scale=*/STEP_SCALES - 1);
}

#endif
