// min_max, range_quantize and range_dequantize as runtimes usually write them: a work-group
// reduces a block, and a second kernel maps four elements a work-item.

#include "stock.h"

#ifdef GROUP
kernel void min_max(const global float *x, global float *pairs, ulong length,
                    local float2 *shared) {
  float2 range = range_of(x + get_group_id(0) * length, length, shared);
  if (get_local_id(0) == 0) vstore2(range, get_group_id(0), pairs);
}
#endif

kernel void range_quantize(const global float *x, global uchar *q, const global float *pairs,
                           ulong length, ulong blocks) {
  size_t block = get_global_id(0) / ((length + 3) / 4), end = (block + 1) * length;
  if (block >= blocks) return;
  size_t i = block * length + get_global_id(0) % ((length + 3) / 4) * 4;
  float low = pairs[2 * block], width = pairs[2 * block + 1] - low;
  if (i + 4 <= end) vstore4(convert_uchar4_sat((vload4(0, x + i) - low) / width * 256), 0, q + i);
  else for (; i < end; i++) q[i] = convert_uchar_sat((x[i] - low) / width * 256);
}

kernel void range_dequantize(const global uchar *q, global float *x, const global float *pairs,
                             ulong length, ulong blocks) {
  size_t block = get_global_id(0) / ((length + 3) / 4), end = (block + 1) * length;
  if (block >= blocks) return;
  size_t i = block * length + get_global_id(0) % ((length + 3) / 4) * 4;
  float low = pairs[2 * block], step = (pairs[2 * block + 1] - low) / 255;
  if (i + 4 <= end) vstore4(convert_float4(vload4(0, q + i)) * step + low, 0, x + i);
  else for (; i < end; i++) x[i] = q[i] * step + low;
}
