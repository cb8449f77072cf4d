// y[t][u] = weights[ids[t][u]] @ x[t][u % rows], on q8_0 blocks: a half scale, then 32 codes.

kernel void matmul_experts_q8_0(const global float *x, const global uchar *data,
                                const global int *ids, global float *y, uint n, uint k, uint rows,
                                uint used, uint ids_stride) {
  size_t column = get_global_id(0), token = get_global_id(1) / used, slot = get_global_id(1) % used;
  if (column >= n) return;
  size_t expert = ids[token * ids_stride + slot];
  const global uchar *block = data + (expert * n + column) * (k / 32) * 34;
  const global float *row = x + (token * rows + slot % rows) * k;
  float8 sums = 0.0f;
  for (uint b = 0; b < k / 32; b++, block += 34) {
    float scale = vload_half(0, (const global half *)block);
    for (int part = 0; part < 4; part++) {
      float8 codes = convert_float8(vload8(part, (const global char *)block + 2));
      sums += codes * scale * vload8(4 * b + part, row);
    }
  }
  float4 four = sums.lo + sums.hi;
  y[(token * used + slot) * n + column] = four.x + four.y + four.z + four.w;
}
