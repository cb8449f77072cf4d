// hybrid.cl's product on NVIDIA's tensor cores. A work-group takes a tile of ROWS (a multiple of
// 8) by COLUMNS (of 16), and its warps split the chunks, four at a time.
//
// `mma` fixes which lane holds which bytes along k. A sum is the same in any order, so each lane
// just takes a whole chunk of both sides.

#include "vector.h"
#include "product.h"

#define WARP 32

// Weights of columns g and g + 8, and codes of row g, where g is the lane over 4.
INLINE int4 plus_matrix_product(int4 sums, uint2 weights, uint2 later_weights, uint2 x) {
  int a = sums.s0, b = sums.s1, c = sums.s2, d = sums.s3;
  __asm__ volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(a), "+r"(b), "+r"(c), "+r"(d)
               : "r"(weights.x), "r"(later_weights.x), "r"(weights.y), "r"(later_weights.y),
                 "r"(x.x), "r"(x.y));
  return (int4)(a, b, c, d);
}

// `shared` has an int for each output of the tile.
kernel void KERNEL(const global Chunk *codes, const global float *scales,
                   const global Chunk *weights, const global float2 *epilogue,
                   global float *y, ulong y_offset, local int *shared,
                   ulong rows, ulong columns, uint chunks, uint team) {
  uint item = get_local_id(0), g = item % WARP / 4, quarter = item % 4;
  Corner corner = corner_of(get_group_id(0), rows, columns, chunks);
  index_t first_row = corner.row, first_column = corner.column;
  for (uint at = item; at < ROWS * COLUMNS; at += team) shared[at] = 0;

  int4 sums[ROWS / 8][COLUMNS / 16] = {0};
#pragma unroll VECTORS
  for (uint chunk = item / WARP * 4; chunk < chunks; chunk += team / WARP * 4) {
    Chunk held[COLUMNS / 8];
#pragma unroll
    for (uint n = 0; n < COLUMNS / 8; n++)
      held[n] = weights[start_of(first_column + n * 8 + g, columns, chunks) + chunk + quarter];
#pragma unroll
    for (uint m = 0; m < ROWS / 8; m++) {
      Chunk x = codes[start_of(first_row + m * 8 + g, rows, chunks) + chunk + quarter];
#pragma unroll
      for (uint n = 0; n < COLUMNS / 16; n++) {
        sums[m][n] = plus_matrix_product(sums[m][n], held[2 * n].lo, held[2 * n + 1].lo, x.lo);
        sums[m][n] = plus_matrix_product(sums[m][n], held[2 * n].hi, held[2 * n + 1].hi, x.hi);
      }
    }
  }

  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (uint m = 0; m < ROWS / 8; m++)
#pragma unroll
    for (uint n = 0; n < COLUMNS / 16; n++) {
      local int *own = shared + (m * 8 + quarter * 2) * COLUMNS + n * 16 + g;
      atomic_add(own, sums[m][n].s0);
      atomic_add(own + COLUMNS, sums[m][n].s1);
      atomic_add(own + 8, sums[m][n].s2);
      atomic_add(own + COLUMNS + 8, sums[m][n].s3);
    }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint at = item; at < ROWS * COLUMNS; at += team) {
    index_t row = first_row + at / COLUMNS, column = first_column + at % COLUMNS;
    if (row < rows && column < columns)
      y[y_offset + (size_t)row * columns + column] =
          output_for(shared[at], scales[row], epilogue[column]);
  }
}
