// matmul_blocks in its plainest form: one output element a work-item.
//
//   BITS         of a code. Codes are packed flat, low bits first
//   LOWEST       the lowest code, which is negative for a signed type
//
// `is_table` has a 1 for each of the four parameters that is a table, and not one value for all.

#include "stock.h"

int code_at(const global uchar *codes, size_t at) {
  int mask = (1 << BITS) - 1, stored = codes[at * BITS / 8] >> at * BITS % 8;
  return ((stored - LOWEST) & mask) + LOWEST;
}

kernel void matmul_blocks(const global real *x, const global uchar *codes, global real *y,
                          const global float *scales, const global float *zero_points,
                          const global float *offsets, const global float *bias, uint n, uint k,
                          uint blocks, uint block_size, uint4 is_table) {
  size_t column = get_global_id(0), row = get_global_id(1);
  if (column >= n) return;
  float sum = 0.0f;
  for (uint block = 0; block < blocks; block++) {
    size_t entry = column * blocks + block;
    float scale = scales[entry * is_table.x], zero_point = zero_points[entry * is_table.y];
    float offset = offsets[entry * is_table.z];
    for (uint at = block * block_size; at < min((block + 1) * block_size, k); at++) {
      float weight = (code_at(codes, column * k + at) - zero_point) * scale + offset;
      sum += load(x, row * k + at) * weight;
    }
  }
  store(sum + bias[column * is_table.w], y, row * n + column);
}
