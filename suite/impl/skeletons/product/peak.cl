// Multiplies ones, in registers, with the fastest instructions that the products use. Each
// work-item writes its total, which is the number of multiply-adds that it has done.
//
//   INTEGERS, TENSOR_CORES  which instructions
//   ITERATIONS

#include "vector.h"
#include "dot.h"
#include "mma.h"

#define ADDED(a, b) ((a) + (b))
DEFINE_FOLD(sum_of, uint, ADDED)

// Every operand has an address of its own, so that no compiler sees that they are equal.
COMPILED_ONCE uint multiply_ones(const global uint *ones) {
  const global uint4 *x = (const global uint4 *)ones;
  uintv weights[2][4], total = 0;
  UNROLLED (uint at = 0; at < 8; at++) weights[at / 4][at % 4] = ((const global uintv *)ones)[at];
#if TENSOR_CORES
  uintv sums[4][2][2] = {0};
  uint4 rows[4] = {x[8], x[9], x[10], x[11]};
  for (uint iteration = 0; iteration < ITERATIONS; iteration++)
    UNROLLED (uint m = 0; m < 4; m++) { MMA("u8", "s8", sums[m], rows[m], weights[0]) }
  UNROLLED (uint at = 0; at < 16; at++) total += sums[at / 4][at / 2 % 2][at % 2];
#else
  uintv sums[4][2] = {0};
  for (uint iteration = 0; iteration < ITERATIONS; iteration++)
    UNROLLED (uint m = 0; m < 4; m++)
      UNROLLED (uint n = 0; n < 2; n++) {
        uint4 row = (x + iteration % 16 * 4)[m];
#if INTEGERS
        sums[m][n] = plus_dots(sums[m][n], weights[n], row, 1);
#else
        float values[4] = {as_float(row.s0), as_float(row.s1), as_float(row.s2), as_float(row.s3)};
        floatv sum = as_floatv(sums[m][n]);
        UNROLLED (uint at = 0; at < 4; at++)
          sum = multiply_add(as_floatv(weights[n][at]), (floatv)values[at], sum);
        sums[m][n] = as_uintv(sum);
#endif
      }
  UNROLLED (uint at = 0; at < 8; at++)
    total += INTEGERS ? sums[at / 2][at % 2] : CONVERT(uint, as_floatv(sums[at / 2][at % 2]));
#endif
  return WIDE(sum_of)(total);
}

kernel void KERNEL(const global uint *ones, global uint *totals, uint zero) {
  // Or a GPU would work out for a whole warp, once, what is the same in all its lanes.
  totals[get_global_id(0)] = multiply_ones(ones + (get_global_id(0) & zero) * WIDTH);
}
