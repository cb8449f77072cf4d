// The usual 3x3 window, with dot products. A word holds one channel of four pixels, one below the
// other. A column of the window takes three of them, so where LINES is 2, the word serves two lines
// of the output. `layer.columns` has the weights as such words: [3][padded].
//
//   WINDOW_SUMS  1 if the weights have a zero point, which does not fit into their bytes

#include "dot.h"

#define SPAN ((STRIP - 1) * STRIDE + 3)  // the pixels across that a strip's windows cover

INLINE uintv interleaved(const SRC_WORDS rows[4]) {  // byte r of lane i is byte i of rows[r]
#if DOT == NVIDIA && !CPU_SHAPE
  uint upper[2] = {permuted(rows[0], rows[1], 0x5140), permuted(rows[0], rows[1], 0x7362)};
  uint lower[2] = {permuted(rows[2], rows[3], 0x5140), permuted(rows[2], rows[3], 0x7362)};
  return (uintv)(permuted(upper[0], lower[0], 0x5410), permuted(upper[0], lower[0], 0x7632),
                 permuted(upper[1], lower[1], 0x5410), permuted(upper[1], lower[1], 0x7632));
#elif NATIVE_CLANG  // x86 has these three shuffles as instructions
  typedef uchar Bytes2 __attribute__((ext_vector_type(2 * WIDTH)));
  typedef ushort Shorts2 __attribute__((ext_vector_type(2 * WIDTH)));
  Bytes2 upper, lower;
  upper.even = WIDE(as_uchar)(rows[0]), upper.odd = WIDE(as_uchar)(rows[1]);
  lower.even = WIDE(as_uchar)(rows[2]), lower.odd = WIDE(as_uchar)(rows[3]);
  Shorts2 words;
  words.even = __builtin_astype(upper, WIDE(ushort));
  words.odd = __builtin_astype(lower, WIDE(ushort));
  return __builtin_astype(words, uintv);
#else
  uintv words = 0;
  UNROLLED (uint row = 0; row < LINES + 2; row++)
    words |= CONVERT(uint, WIDE(as_uchar)(rows[row])) << (row * 8);
  return words;
#endif
}

// A line of the image, from a vector's first channel on. Outside the image, one pixel stands for all.
typedef struct { const global src_t *start; uint pitch; } Line;

INLINE uintv column_at(Layer layer, const Line lines[LINES + 2], uint x) {
  bool is_inside = x < layer.width;  // not if x wrapped below 0
  if (CPU_SHAPE && !is_inside) return EACH_BYTE(layer.x_zero);  // a GPU loads without a branch
  SRC_WORDS rows[4];
  UNROLLED (uint row = 0; row < LINES + 2; row++) {
    const global src_t *from = lines[row].start + (size_t)(is_inside ? x : 0) * lines[row].pitch;
    rows[row] = PASTE(as_, SRC_WORDS)(CPU_SHAPE ? LOAD(srcv, WIDTH, from) : load_aligned(from));
  }
  if (LINES == 1) rows[3] = rows[2];  // its weight is zero
  uintv words = interleaved(rows) ^ EACH_BYTE(layer.sign_flip);
  return is_inside ? words : (uintv)EACH_BYTE(layer.x_zero);
}

INLINE uintv window_sums(Layer layer, const uintv columns[3], const uintv weights[3], uint line) {
  uintv sums = 0, pixels = 0, ones = 0x010101u << (line * 8);
  UNROLLED (uint across = 0; across < 3; across++) {
    sums = plus_dot(sums, columns[across], weights[across] << (line * 8));
    if (WINDOW_SUMS) pixels = plus_dot(pixels, columns[across], ones);
  }
  return WINDOW_SUMS ? sums - pixels * layer.w_zero : sums;
}

// A CPU slides along the whole band. A GPU takes the strip from pixel `first` on, and loads it all
// before it multiplies.
INLINE void convolve_3x3(Layer layer, Stage stage, int4 limits, Band band, uint first,
                         uint channel) {
  Line lines[LINES + 2];
  UNROLLED (uint row = 0; row < LINES + 2; row++) {
    uint y = band.top + row * layer.dilation_y;
    const global src_t *start = band.image + (index_t)y * layer.width * layer.channels + channel;
    lines[row] = y < layer.height ? (Line){start, layer.channels} : (Line){layer.padding, 0};
  }
  uintv weights[3];
  UNROLLED (uint across = 0; across < 3; across++)
    weights[across] = *(const global uintv *)(layer.columns + across * layer.padded + channel);
  uint left = first * STRIDE - layer.left;
  global dst_t *y = band.y + (index_t)first * layer.channels + channel;
  index_t y_pitch = (index_t)layer.out_width * layer.channels;
#if CPU_SHAPE
  uintv columns[3];
  UNROLLED (uint at = STRIDE; at < 3; at++) columns[at] = column_at(layer, lines, left + at - STRIDE);
  for (uint count = layer.out_width; count > 0; count--, left += STRIDE, y += layer.channels) {
    UNROLLED (uint at = 0; at < 3; at++)
      columns[at] = at + STRIDE < 3 ? columns[at + STRIDE] : column_at(layer, lines, left + at);
    // Where the band has one line, that is stored over the second.
    UNROLLED (int line = LINES - 1; line >= 0; line--) {
      dstv codes = apply_stage(stage, window_sums(layer, columns, weights, line), limits);
      STORE(dstv, WIDTH, codes, y + (line < band.lines ? line * y_pitch : 0));
    }
  }
#else
  uintv columns[SPAN];
  UNROLLED (uint at = 0; at < SPAN; at++) columns[at] = column_at(layer, lines, left + at);
  UNROLLED (uint line = 0; line < LINES; line++) {
    uintv sums[STRIP];
    UNROLLED (uint at = 0; at < STRIP; at++)
      sums[at] = window_sums(layer, columns + at * STRIDE, weights, line);
    uint count = line < band.lines ? layer.out_width - first : 0;
    finish(layer, stage, limits, sums, y + line * y_pitch, count, channel, /*is_one_store=*/true);
  }
#endif
}
