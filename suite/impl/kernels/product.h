// What the kernels of hybrid_fully_connected share.

#include "dot.h"

// `finish` holds a column's (s_weight, bias).
INLINE float output_for(int sum, float scale, float2 finish) {
  return (float)sum * (scale * finish.x) + finish.y;
}

// Beyond an edge a tile repeats the last row or column, and writes nothing.
INLINE index_t start_of(index_t row, index_t rows, uint chunks) {
  return LESSER(row, rows - 1) * chunks;
}

#if !CPU_SHAPE

// Adds up a team's sums for one row of its tile, and writes the first `count` outputs. Every
// work-item of the group must call this. `shared` has COLUMNS ints for each, and for one more.
INLINE void finish_row(const int sums[COLUMNS], uint team, local int *shared, float scale,
                       const global float2 *finish, global float *outputs, uint count) {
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
    outputs[n] = output_for(sum, scale, finish[n]);
  }
}

#endif
