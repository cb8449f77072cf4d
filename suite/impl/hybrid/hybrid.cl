// hybrid_fully_connected, once symm8.cl has quantized x:
//   y[m][n] = float(sum over k of codes[m][k] * weights[n][k]) * (s[m] * s_weight[n]) + bias[n]
//
// Codes and weights lie in rows of whole chunks, padded with zeros. A team of work-items, a
// power of two, takes a tile of y and splits the chunks; on a CPU it is one work-item.
//
//   ROWS, COLUMNS  the tile
//   VECTORS          chunks of each row that a work-item has in flight
//   and the macros of vector.h and dot.h

#include "vector.h"
#include "product.h"

#define AHEAD_BYTES 1024

kernel void KERNEL(const global Chunk *codes, const global float *scales,
                   const global Chunk *weights, const global float2 *epilogue,
                   global float *y, ulong y_offset,
#if !CPU_SHAPE
                   local int *shared,
#endif
                   ulong rows, ulong columns, uint words, uint team) {
  uint chunks = words / (sizeof(Chunk) / sizeof(uint4));
  if (CPU_SHAPE) team = 1;
  uint member = get_global_id(0) & (team - 1);
  Corner corner = corner_of(get_global_id(0) >> (31 - clz(team)), rows, columns, words);
  index_t first_row = corner.row, first_column = corner.column;

  index_t row_starts[ROWS], column_starts[COLUMNS];
  Sums sums[ROWS][COLUMNS];
#pragma unroll
  for (uint m = 0; m < ROWS; m++) {
    row_starts[m] = start_of(first_row + m, rows, chunks);
#pragma unroll
    for (uint n = 0; n < COLUMNS; n++) {
      column_starts[n] = start_of(first_column + n, columns, chunks);
      sums[m][n] = 0;
    }
  }

#pragma unroll VECTORS
  for (size_t chunk = member; chunk < chunks; chunk += team) {
    Chunk held[COLUMNS];
#pragma unroll
    for (uint n = 0; n < COLUMNS; n++) {
      held[n] = (weights + column_starts[n])[chunk];
      if (ROWS == 1) PREFETCH((size_t)(weights + column_starts[n] + chunk) + AHEAD_BYTES, 3);
    }
#pragma unroll
    for (uint m = 0; m < ROWS; m++) {
      Chunk x = (codes + row_starts[m])[chunk];
#pragma unroll
      for (uint n = 0; n < COLUMNS; n++) sums[m][n] = plus_products(sums[m][n], x, held[n]);
    }
  }

  // PoCL takes minutes to compile a long chain of barriers.
#if CPU_SHAPE
#pragma unroll
#else
#pragma unroll 1
#endif
  for (uint m = 0; m < ROWS; m++) {
    index_t row = first_row + m;
    global float *outputs = y + y_offset + (size_t)row * columns + first_column;
    uint count = row < rows && first_column < columns ? MIN_OF(columns - first_column, COLUMNS) : 0;
    float scale = scales[count ? row : 0];
#if CPU_SHAPE
#pragma unroll
    for (uint n = 0; n < COLUMNS; n++)
      if (n < count) outputs[n] = output_for(total_of(sums[m][n]), scale, epilogue[first_column + n]);
#else
    reduce_and_store_row(sums[0], team, shared, scale, epilogue + first_column, outputs, count);
    // Moved up rather than indexed, so that they stay in registers.
#pragma unroll
    for (uint at = COLUMNS; at < ROWS * COLUMNS; at++)
      sums[at / COLUMNS - 1][at % COLUMNS] = sums[at / COLUMNS][at % COLUMNS];
#endif
  }
}
