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
  SRC_WORDS rows[4];
  UNROLLED (uint row = 0; row < LINES + 2; row++) {
    const global src_t *from = lines[row].start + (size_t)(is_inside ? x : 0) * lines[row].pitch;
    rows[row] = PASTE(as_, SRC_WORDS)(CPU_SHAPE ? LOAD(srcv, WIDTH, from) : load_aligned(from));
  }
  if (LINES == 1) rows[3] = rows[2];  // its weight is zero
  uintv words = interleaved(rows) ^ EACH_BYTE(layer.sign_flip);
  return is_inside ? words : (uintv)EACH_BYTE(layer.x_zero);
}

INLINE void add_3x3(Layer layer, const global src_t *image, uint top, uint left, uint channel,
                    uintv sums[LINES][STRIP]) {
  Line lines[LINES + 2];
  UNROLLED (uint row = 0; row < LINES + 2; row++) {
    uint y = top + row * layer.dilation_y;
    const global src_t *start = image + (index_t)y * layer.width * layer.channels + channel;
    lines[row] = y < layer.height ? (Line){start, layer.channels} : (Line){layer.padding, 0};
  }
  uintv weights[3], columns[SPAN];
  UNROLLED (uint across = 0; across < 3; across++)
    weights[across] = *(const global uintv *)(layer.columns + across * layer.padded + channel);
  UNROLLED (uint at = 0; at < SPAN; at++) columns[at] = column_at(layer, lines, left + at);
  UNROLLED (uint line = 0; line < LINES; line++)
    UNROLLED (uint at = 0; at < STRIP; at++) {
      uintv window_sum = 0, ones = 0x010101u << (line * 8);
      UNROLLED (uint across = 0; across < 3; across++) {
        uintv column = columns[at * STRIDE + across];
        sums[line][at] = plus_dot(sums[line][at], column, weights[across] << (line * 8));
        if (WINDOW_SUMS) window_sum = plus_dot(window_sum, column, ones);
      }
      if (WINDOW_SUMS) sums[line][at] -= window_sum * layer.w_zero;
    }
}
