// scale_factor_symm8 and quantize_symm8 as runtimes usually write them: a work-group reduces a
// row, and a second kernel maps four elements a work-item.
//
// Strides and offsets are in elements.

#include "stock.h"

kernel void scale_factor(const global real *x, ulong x_offset, ulong x_stride,
                         global float *scales, ulong length, local float2 *shared) {
  float2 range = range_of(x + x_offset + get_group_id(0) * x_stride, length, shared);
  if (get_local_id(0) == 0) scales[get_group_id(0)] = fmax(fabs(range.x), fabs(range.y)) / 127;
}

kernel void quantize(const global real *x, ulong x_offset, ulong x_stride,
                     global char *q, ulong q_offset, ulong q_stride,
                     const global float *scales, ulong length, ulong rows) {
  size_t row = get_global_id(0) / ((length + 3) / 4), i = get_global_id(0) % ((length + 3) / 4) * 4;
  if (row >= rows) return;
  x += x_offset + row * x_stride;
  q += q_offset + row * q_stride;
  float scale = scales[row];
  if (i + 4 <= length) vstore4(max(convert_char4_sat_rte(load4(x, i) / scale), (char)-127), 0, q + i);
  else for (; i < length; i++) q[i] = max(convert_char_sat_rte(load(x, i) / scale), (char)-127);
}
