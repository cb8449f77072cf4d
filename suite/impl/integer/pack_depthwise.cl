// Turns depthwise weights [outputs][taps] into [taps][plane] shorts, less their zero point, and
// copies the stages' table with x's zero point taken into the bias. A work-item takes a channel.

kernel void KERNEL(const global uchar *src, ulong src_offset, global short *packed,
                   const global uint *given, global uint *stages, uint outputs, uint plane,
                   uint taps, uint sign, int w_zero, int x_zero) {
  uint channel = get_global_id(0);
  if (channel >= plane) return;
  int sum = 0;
  for (uint tap = 0; tap < taps; tap++) {
    size_t at = src_offset + (size_t)channel * taps + tap;
    short weight = channel < outputs ? as_char((uchar)(src[at] ^ sign)) - w_zero : 0;
    packed[(size_t)tap * plane + channel] = weight;
    sum += weight;
  }
  stages[channel] = given[channel] - (uint)sum * x_zero;
  stages[plane + channel] = given[plane + channel];
  stages[2 * plane + channel] = given[2 * plane + channel];
}
