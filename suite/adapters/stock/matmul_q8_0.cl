// y = x @ weights.T, on q8_0 blocks as a GGUF file stores them: a half scale, then 32 codes.

kernel void matmul_q8_0(const global float *x, const global uchar *data, global float *y,
                        uint n, uint k) {
  size_t column = get_global_id(0), row = get_global_id(1);
  if (column >= n) return;
  const global uchar *block = data + column * (k / 32) * 34;
  float8 sums = 0.0f;
  for (uint b = 0; b < k / 32; b++, block += 34) {
    float scale = vload_half(0, (const global half *)block);
    for (int part = 0; part < 4; part++) {
      float8 codes = convert_float8(vload8(part, (const global char *)block + 2));
      sums += codes * scale * vload8(4 * b + part, x + row * k);
    }
  }
  float4 four = sums.lo + sums.hi;
  y[row * n + column] = four.x + four.y + four.z + four.w;
}
