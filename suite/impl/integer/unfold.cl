// With few channels, a tap is too short to load or multiply well. So each line of each window
// becomes one pixel: x of [lines][width][channels] gives [lines][out_width][pixel_bytes]. What lies
// outside the image or beyond the window is x's zero point. A work-item makes VECTORS vectors.

#include "storage.h"

// `sizes` has the bytes of a line of x, of the padding to its left, from one window to the next,
// and of a window's line; then `out_width`, the vectors in a pixel, and the zero point.
COMPILED_ONCE void unfold(const global uchar *x, global uchar *unfolded, index_t count, uint8 sizes,
                          index_t item) {
  uint line_bytes = sizes.s0, left = sizes.s1, stride = sizes.s2, window_bytes = sizes.s3;
  uint out_width = sizes.s4, pixel_vectors = sizes.s5;
  index_t at = item * VECTORS, end = MIN_OF(at + VECTORS, count);
  index_t pixel = at / pixel_vectors, line = pixel / out_width;
  uint vector = at - pixel * pixel_vectors, across = pixel - line * out_width;
  for (; at < end; at++) {
    long first = (long)across * stride + vector * WIDTH - left;  // in the line of x
    const global uchar *from = x + (size_t)line * line_bytes;
    union { srcv all; uchar lane[WIDTH]; } codes;
    if (first >= 0 && first + WIDTH <= line_bytes) codes.all = LOAD(srcv, WIDTH, from + first);
    else
      FOR_PARTS (uint lane = 0; lane < WIDTH; lane++)
        codes.lane[lane] = (ulong)(first + lane) < line_bytes ? from[first + lane] : sizes.s6;
    char in_window = MIN_OF(window_bytes - vector * WIDTH, WIDTH);
    srcv zero_points = (uchar)sizes.s6;
    store_aligned(CONVERT(char, LANE_NUMBERS) < in_window ? codes.all : zero_points,
                  unfolded + (size_t)at * WIDTH);
    if (++vector < pixel_vectors) continue;
    vector = 0;
    if (++across == out_width) across = 0, line++;
  }
}

kernel void KERNEL(const global uchar *x, ulong x_offset, global uchar *unfolded, ulong count,
                   uint8 sizes) {
  unfold(x + x_offset, unfolded, count, sizes, get_global_id(0));
}
