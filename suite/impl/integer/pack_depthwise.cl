// Turns depthwise weights [outputs][taps] into [taps][padded] shorts, less their zero point;
// `padded` is `outputs` rounded up to whole vectors. Also copies stage.h's table, with x's zero
// point taken into the bias. A work-item takes a channel. `sign_flip` is 128 for uint8 weights,
// which become int8 by flipping that bit; the host has taken 128 off `w_zero` to match.
// A window of nine taps also gets the words of depthwise_3x3.h, in `columns`.

kernel void KERNEL(const global uchar *src, ulong src_offset, global short *packed,
                   global uint *columns, global uint *table_out, const global uint *table_in,
                   uint outputs, uint padded, uint taps, uint sign_flip, int w_zero, int x_zero) {
  uint channel = get_global_id(0);
  if (channel >= padded) return;
  int sum = 0;
  for (uint tap = 0; tap < taps; tap++) {
    size_t at = src_offset + (size_t)channel * taps + tap;
    short weight = channel < outputs ? as_char((uchar)(src[at] ^ sign_flip)) - w_zero : 0;
    packed[(size_t)tap * padded + channel] = weight;
    sum += weight;
  }
  for (uint across = 0; across < 3 && taps == 9; across++) {
    uint word = 0;
    for (uint down = 0; down < 3 && channel < outputs; down++)
      word |= (src[src_offset + (size_t)channel * 9 + down * 3 + across] ^ sign_flip) << (down * 8);
    columns[across * padded + channel] = word;
  }
  table_out[channel] = table_in[channel] - (uint)sum * x_zero;  // the bias, which may wrap around
  table_out[padded + channel] = table_in[padded + channel];  // the multiplier
  table_out[2 * padded + channel] = table_in[2 * padded + channel];  // the shifts
}
