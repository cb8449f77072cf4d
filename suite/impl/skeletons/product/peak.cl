// Multiplies ones, in registers, with the fastest instructions that the products use. Each
// work-item writes its total, which is the number of multiply-adds that it has done.
//
//   INTEGERS, TENSOR_CORES  which instructions. `ones` holds bytes with INTEGERS, else floats
//   ITERATIONS              of each work-item's loop
//   COLUMNS                 the vectors of integer sums in each of four rows
//   CHAINS, STEPS           the float sums, and the multiply-adds of each in an iteration

#include "vector.h"
#include "dot.h"
#include "mma.h"

DEFINE_FOLD(sum_of, uint, SUM_OF)

#if INTEGERS  // every operand has an address of its own, so no compiler sees that they are equal
COMPILED_ONCE uint multiply_ones(const global uint *ones, float one) {
  const global uint4 *x = (const global uint4 *)ones;
  uintv weights[COLUMNS][4], total = 0;  // each column has four words of K
  UNROLLED (uint at = 0; at < 4 * COLUMNS; at++)
    weights[at / 4][at % 4] = ((const global uintv *)ones)[at];
#if TENSOR_CORES
  uintv sums[4][2][2] = {0};  // four tiles, each as mma.h lays out its sums
  uint4 rows[4] = {x[8], x[9], x[10], x[11]};  // one for each tile, from addresses after weights[0]
  for (uint iteration = 0; iteration < ITERATIONS; iteration++)
    UNROLLED (uint m = 0; m < 4; m++) { MMA("u8", "s8", sums[m], rows[m], weights[0]) }
  UNROLLED (uint m = 0; m < 4; m++)
    total = total + sums[m][0][0] + sums[m][0][1] + sums[m][1][0] + sums[m][1][1];
#else
  // The loop cycles through 16 sets of 4 rows. With one set, a compiler would multiply only once.
  uintv sums[4][COLUMNS] = {0};
  for (uint iteration = 0; iteration < ITERATIONS; iteration++)
    UNROLLED (uint m = 0; m < 4; m++)
      UNROLLED (uint n = 0; n < COLUMNS; n++)
        sums[m][n] = plus_dots(sums[m][n], weights[n], (x + iteration % 16 * 4)[m], /*largest=*/1);
  UNROLLED (uint at = 0; at < 4 * COLUMNS; at++) total += sums[at / COLUMNS][at % COLUMNS];
#endif
  return WIDE(sum_of)(total);
}
#else
// Independent chains of sum * 1 + 1. Each starts from an address of its own, so none is merged.
// A GPU reads the argument `one` from constant memory, which avoids conflicts between registers.
COMPILED_ONCE uint multiply_ones(const global uint *ones, float one) {
  floatv factor = one, sums[CHAINS];
  UNROLLED (uint at = 0; at < CHAINS; at++) sums[at] = ((const global floatv *)ones)[at];
  for (uint iteration = 0; iteration < ITERATIONS; iteration++)
    UNROLLED (uint step = 0; step < STEPS; step++)
      UNROLLED (uint at = 0; at < CHAINS; at++) sums[at] = multiply_add(sums[at], factor, factor);
  uintv total = 0;  // each sum began at 1, which is not a multiply-add
  UNROLLED (uint at = 0; at < CHAINS; at++) total += CONVERT(uint, sums[at]) - 1u;
  return WIDE(sum_of)(total);
}
#endif

kernel void KERNEL(const global uint *ones, global uint *totals, uint zero, float one) {
  // `zero` is 0, unknown to the compiler, which would otherwise compute one total for a whole warp.
  totals[get_global_id(0)] = multiply_ones(ones + (get_global_id(0) & zero) * WIDTH, one);
}
