// y = x @ weights.T, on q4_0 blocks that are first split into a plane of codes and one of scales.
// A block is a half scale, then 16 bytes: their low halves are codes 0 to 15, the high 16 to 31.

kernel void split_q4_0(const global uchar *data, global uchar *codes, global ushort *scales,
                       uint blocks) {
  size_t b = get_global_id(0);
  if (b >= blocks) return;
  scales[b] = *(const global ushort *)(data + b * 18);
  vstore16(vload16(0, data + b * 18 + 2), b, codes);
}

// A pixel of `codes` holds one block.
kernel void matmul_q4_0(const global float *x, read_only image1d_buffer_t codes,
                        const global half *scales, global float *y, uint n, uint k) {
  size_t column = get_global_id(0), row = get_global_id(1);
  if (column >= n) return;
  float8 sums = 0.0f;
  for (uint b = 0; b < k / 32; b++) {
    int block = column * (k / 32) + b;
    uchar16 bytes = as_uchar16(read_imageui(codes, block));
    int8 first = convert_int8(bytes.lo), second = convert_int8(bytes.hi);
    float scale = vload_half(block, scales);
    const global float *part = x + row * k + b * 32;
    sums += convert_float8((first & 15) - 8) * scale * vload8(0, part) +
            convert_float8((second & 15) - 8) * scale * vload8(1, part) +
            convert_float8((first >> 4) - 8) * scale * vload8(2, part) +
            convert_float8((second >> 4) - 8) * scale * vload8(3, part);
  }
  float4 four = sums.lo + sums.hi;
  y[row * n + column] = four.x + four.y + four.z + four.w;
}
