// What the kernels of hybrid_fully_connected share.

#include "dot.h"

// `epilogue` holds a column's (s_weight, bias).
INLINE float output_for(int sum, float scale, float2 epilogue) {
  return (float)sum * (scale * epilogue.x) + epilogue.y;
}

typedef struct { index_t row, column; } Corner;

// Neighbouring tiles share their weights, so that those come from memory once. A row has so many
// `words` of 16 bytes.
INLINE Corner corner_of(index_t tile, ulong rows, ulong columns, uint words) {
  index_t row_tiles = (rows + ROWS - 1) / ROWS;
  Corner corner = {tile % row_tiles * ROWS, tile / row_tiles * COLUMNS};
#if BAND_BYTES && ROWS > 1
  // Codes that would not stay in the cache meet all the weights a band of tiles at a time.
  index_t band = MAX_OF(BAND_BYTES / (ROWS * 16) / MAX_OF(words, 1), LEAST_BAND);
  // Spare teams, which fill the last work-group, stay beyond the last column.
  if (row_tiles > band && corner.column < columns) {
    index_t in_band = band * ((columns + COLUMNS - 1) / COLUMNS), top = tile / in_band * band;
    index_t height = MIN_OF(row_tiles - top, band), place = tile % in_band;
    corner.row = (top + place % height) * ROWS;
    corner.column = place / height * COLUMNS;
  }
#endif
  return corner;
}

// Beyond an edge a tile repeats the last row or column, and writes nothing.
INLINE index_t start_of(index_t row, index_t rows, uint chunks) {
  return MIN_OF(row, rows - 1) * chunks;
}

#if !CPU_SHAPE

// Adds up a team's sums for one row of its tile, and writes the first `count` outputs. Every
// work-item of the group must call this. `shared` has COLUMNS ints for each, and for one more.
INLINE void reduce_and_store_row(const int sums[COLUMNS], uint team, local int *shared, float scale,
                       const global float2 *epilogue, global float *outputs, uint count) {
  // An odd pitch keeps the columns in different banks.
  uint item = get_local_id(0), member = item & (team - 1), pitch = get_local_size(0) + 1;
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (uint n = 0; n < COLUMNS; n++) shared[n * pitch + item] = sums[n];
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (uint n = member; n < count; n += team) {
    int sum = 0;
#pragma unroll 8
    for (uint other = 0; other < team; other++) sum += shared[n * pitch + item - member + other];
    outputs[n] = output_for(sum, scale, epilogue[n]);
  }
}

#endif
