// What a product works on, and where a row of x lies. product.h describes the whole skeleton.
//
//   WINDOWS  1 for a convolution. A row of x is then the window of one output pixel, and is read
//            in place, one tap of the kernel after the other. Otherwise a row is one tap
//
// A word is four elements of K, and a step is a few words. Packed weights are laid out as
// [panel][step][line][PANEL columns], where a line holds a word of each column: see panels.h.
// The including file defines `Tables`. In a convolution, `tables.padding` stands in for every pixel
// outside the image.

#include "dot.h"

#define TILES 1
#define LOCAL_TILES 2
#define WARP_TILES 3
#define TENSOR_CORES (SKELETON == WARP_TILES)

#ifndef OWN_X
#define OWN_X 0
#endif
#if OWN_X  // each work-group makes its own form of x, in local memory: see tiles.h
typedef const local uchar *XPointer;
#else
typedef const global uchar *XPointer;
#endif

#ifndef X_ROW  // a layer whose rows are scattered defines where row `number` lies in x and in y
#define X_ROW(p, number) (number)
#define Y_ROW(p, number) (number)
#endif

typedef struct {
  uint height, width, out_height, out_width, kernel_width;
  uint stride_y, stride_x, dilation_y, dilation_x, top, left;  // `top` and `left` are the padding
  uint kernel_width_inverse, tap_steps_inverse;  // for `small_quotient`
} Window;

typedef struct {
  const global uchar *x;
  const global uint *weights;
  global dst_t *y;
  Tables tables;
  index_t rows;
  uint groups, columns, panels;  // each of the groups has so many columns and panels
  uint steps, taps, tap_steps;   // along K: all steps, the taps, and the steps in a tap
  uint tap_bytes;                // one group's bytes of a row or pixel of x
  uint pitch;                    // the bytes from one row or pixel of x to the next
  Window window;
} Product;

// A row's start in bytes from x, and its window's corner pixel. Padding can make them negative.
typedef struct { long offset; int top, left; } Row;

// number / divisor, if their product is below 2^31. `inverse` is 2^31 / divisor, rounded up.
INLINE uint small_quotient(uint number, uint inverse) { return (ulong)number * inverse >> 31; }

// Where row `number` starts in a convolution's `group`. Numbers beyond x give the last row again.
INLINE Row row_of(Product p, index_t number, uint group) {
  number = MIN_OF(number, p.rows - 1);
  Row row = {0, 0, 0};
  long pixel = X_ROW(p, number);
#if WINDOWS
  Window w = p.window;
  // `number` counts output pixels, and `out_row` their lines, both through all images of the batch.
  index_t out_row = number / w.out_width, image = out_row / w.out_height;
  row.top = (int)(out_row - image * w.out_height) * w.stride_y - w.top;
  row.left = (int)(number - out_row * w.out_width) * w.stride_x - w.left;
  pixel = ((long)image * w.height + row.top) * w.width + row.left;
#endif
  row.offset = pixel * p.pitch + group * p.tap_bytes;
  return row;
}

INLINE uint tap_of(Product p, uint step) {
  return WINDOWS ? small_quotient(step, p.window.tap_steps_inverse) : 0;
}

INLINE const global uchar *tap_start(Product p, Row row, uint tap) {
#if WINDOWS
  Window w = p.window;
  uint tap_y = small_quotient(tap, w.kernel_width_inverse), tap_x = tap - tap_y * w.kernel_width;
  uint down = tap_y * w.dilation_y, across = tap_x * w.dilation_x;
  // The sums are unsigned, so a negative coordinate wraps around and counts as outside too.
  if (row.top + down >= w.height || row.left + across >= w.width) return p.tables.padding;
  row.offset += ((long)down * w.width + across) * p.pitch;
#endif
  return p.x + row.offset;
}

INLINE bool taps_are_aligned(Product p, uint bytes) {  // `bytes` is a power of two
  return ((uint)(size_t)p.x | p.tap_bytes) % bytes == 0;
}

// Reads the first `count` of four bytes, at any alignment, and sets the others to `fill`.
INLINE uint word_at(const global uchar *from, int count, uint fill) {
  uint word = 0;
  UNROLLED (int at = 0; at < 4; at++) word |= (at < count ? from[at] : fill) << at * 8;
  return word;
}

INLINE uint4 words_at(Product p, const global uchar *from, int count, uint fill) {  // 16 bytes
  uint words[4];
  if (taps_are_aligned(p, 4))
    UNROLLED (int at = 0; at < 4; at++)
      words[at] = at * 4 < count ? ((const global uint *)from)[at] : EACH_BYTE(fill);
  else
    UNROLLED (int at = 0; at < 4; at++) words[at] = word_at(from + at * 4, count - at * 4, fill);
  return (uint4)(words[0], words[1], words[2], words[3]);
}

// Where a panel's step starts, in a table that has `lines` of PANEL entries for each step.
INLINE size_t step_start(Product p, uint panel, uint step, uint lines) {
  return ((size_t)panel * p.steps + step) * (lines * PANEL);
}

INLINE uintv vector_at(const global uint *from) { return *(const global uintv *)from; }

// Loads weights, and prefetches on a CPU: with one row of x, reading them is the bottleneck.
INLINE uintv line_at(const global uint *step_words, uint line, uint column) {
  uint at = line * PANEL + column;
  if (at % 16 == 0) {  // once for each cache line of 64 bytes
    if (TILE_M == 1) prefetch_next_block((size_t)(step_words + at));
    else PREFETCH((size_t)(step_words + at) + 2048, 3);  // 2 KiB ahead, into the nearest cache
  }
  return vector_at(step_words + at);
}
