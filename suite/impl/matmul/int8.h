// product.h's hooks, for x that activations.cl has quantized. A step is 32 elements of K. It adds
//   x_scale * scale * (dot(codes, levels) - ZERO * sum(codes)) - minimum * x_scale * sum(codes)
// where the codes are x's, and the levels are the weights' integers, made unsigned by adding ZERO.
// A step of x is three uint4: two of codes, and one of `terms` that hold the sums of its codes.

#define HAS_PARTIAL_STEPS 0
#define STEP_SCALES (32 / SUB_BLOCK)  // 2 where each 16 weights have their own scale, else 1

// ROUNDING_MAGIC is 1.5 * 2^23, and adding an integer to its bits adds it to the float. A GPU's
// dots start from those bits, which saves converting them to floats.
#define BASE (CPU_SHAPE ? 0u : as_uint(ROUNDING_MAGIC))

INLINE uint initial_dot(uint4 terms, uint nth_scale) {
  uint zero_term = nth_scale ? terms.s2 : terms.s1;  // -ZERO * sum(the codes under this scale)
  return BASE + (HAS_MINIMUM ? 0 : zero_term);  // formats with a minimum have no ZERO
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
  floatv x_sum = as_float(terms.s3);  // x_scale * sum(codes)
  return HAS_MINIMUM ? multiply_add(-scales.minimum, x_sum, sums) : sums;
}

#if TENSOR_CORES

#include "mma.h"

typedef struct { Codes codes; StoredScales scales[2]; } Stored;
typedef struct { uintv levels[2]; Scales scales[2]; } Weights;

INLINE Stored load_weights(Product p, uint panel, uint step, uint lane) {
  // The instruction fixes a lane's share: it supplies 4 columns, and gets the sums of 8 others.
  uint input_column = (lane / 4) * 4, word = lane % 4, sum_column = (lane % 4) * 8;
  return (Stored){load_codes(p, panel, step, input_column, word),
                  {load_scales(p, panel, step, sum_column),
                   load_scales(p, panel, step, sum_column + 4)}};
}

INLINE Weights decoded(Stored stored, uint lane) {
  return (Weights){{levels_of(stored.codes, lane % 4, 0), levels_of(stored.codes, lane % 4, 1)},
                   {scales_of(stored.scales[0]), scales_of(stored.scales[1])}};
}

// `x` is this step of x in the lane's two rows. sums[row][v] is for the lane's vth four columns.
INLINE void add_products(Sums sums[2][2], uint4 x_codes, const local uint4 *x[2], Weights weights) {
  uint4 terms[2] = {x[0][2], x[1][2]};  // in each row, they follow the two uint4 of codes
  UNROLLED (uint nth = 0; nth < STEP_SCALES; nth++) {
    uintv dots[2][2], levels[2] = {weights.levels[0], weights.levels[1]};
    if (STEP_SCALES == 2) levels[!nth] = 0;  // MMA sums all 32, so blank the other scale's 16
    UNROLLED (uint row = 0; row < 2; row++)
      dots[row][0] = dots[row][1] = initial_dot(terms[row], nth);
    MMA("s8", "u8", dots, x_codes, levels)
    UNROLLED (uint row = 0; row < 2; row++)
      UNROLLED (uint v = 0; v < 2; v++)
        sums[row][v] = plus_scaled(sums[row][v], dots[row][v], terms[row], weights.scales[v], nth);
  }
}

#else

#define PARTS 1  // tiles.h decodes a whole step at once

typedef struct { uint4 codes[2], terms; } Inputs;
typedef struct { uintv levels[2][4]; Scales scales; } Weights;

INLINE uint whole_steps(Product p) { return p.tap_steps; }

INLINE Inputs load_inputs(Product p, const global uchar *row, uint step, uint part, bool is_whole) {
  const global uint4 *from = (const global uint4 *)row + (size_t)step * 3;
  return (Inputs){{from[0], from[1]}, from[2]};
}

INLINE Weights decoded(Stored stored, uint part) {
  Weights weights;
  UNROLLED (uint upper = 0; upper < 2; upper++)  // the step's first 16 weights, then its last 16
    UNROLLED (uint j = 0; j < 4; j++)
      weights.levels[upper][j] = levels_of(stored.codes[j], j, upper);
  weights.scales = stored.scales;
  return weights;
}

INLINE Sums plus_products(Sums sums, Inputs x, Weights weights) {
  uintv dots = initial_dot(x.terms, 0);
  dots = plus_dots(dots, weights.levels[0], x.codes[0], LARGEST_LEVEL);
  if (STEP_SCALES == 2) {  // the first half has a scale of its own
    sums = plus_scaled(sums, dots, x.terms, weights.scales, 0);
    dots = initial_dot(x.terms, 1);
  }
  dots = plus_dots(dots, weights.levels[1], x.codes[1], LARGEST_LEVEL);
  return plus_scaled(sums, dots, x.terms, weights.scales, 1);  // a single scale is in both places
}

#endif
