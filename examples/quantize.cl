// A runtime's own quantizer: four floats a work-item, to int8.
kernel void quantize(const global float *x, global char *q, float scale, int zero_point, int n) {
  int i = get_global_id(0) * 4;
  if (i + 4 <= n) {
    int4 whole = convert_int4_sat_rte(vload4(0, x + i) / scale);
    vstore4(convert_char4_sat(add_sat(whole, (int4)zero_point)), 0, q + i);
  } else {
    // The fault to find: `round` takes ties away from zero.
    for (; i < n; i++) q[i] = convert_char_sat(round(x[i] / scale) + zero_point);
  }
}
