// y[t][u] = weights[ids[t][u]] @ x[t][u % rows]. A block is a half scale, and then 32 codes.
//
//   BITS  of a code: 8 for q8_0, or 4 for q4_0

#define BLOCK_BYTES (2 + 4 * BITS)

float8 levels_at(const global uchar *codes, int part) {
#if BITS == 8
  return convert_float8(vload8(part, (const global char *)codes));
#else  // the low nibbles are the first 16 codes
  return convert_float8(convert_int8(vload8(part % 2, codes)) >> (part / 2 * 4) & 15) - 8.0f;
#endif
}

kernel void matmul_experts(const global float *x, const global uchar *data, const global int *ids,
                           global float *y, uint n, uint k, uint rows, uint used, uint ids_stride) {
  size_t column = get_global_id(0), token = get_global_id(1) / used, slot = get_global_id(1) % used;
  if (column >= n) return;
  size_t expert = ids[token * ids_stride + slot];
  const global uchar *block = data + (expert * n + column) * (k / 32) * BLOCK_BYTES;
  const global float *row = x + (token * rows + slot % rows) * k;
  float8 sums = 0.0f;
  for (uint b = 0; b < k / 32; b++, block += BLOCK_BYTES) {
    float scale = vload_half(0, (const global half *)block);
    for (int part = 0; part < 4; part++)
      sums += levels_at(block + 2, part) * scale * vload8(4 * b + part, row);
  }
  float4 four = sums.lo + sums.hi;
  y[(token * used + slot) * n + column] = four.x + four.y + four.z + four.w;
}
