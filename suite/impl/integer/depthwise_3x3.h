// The usual 3x3 window, with dot products. A word holds one channel of four pixels, one below the
// other. A column of the window takes three of them, so where LINES is 2, the word serves two lines
// of the output. `layer.columns` has the weights as such words: [3][padded].
//
//   WINDOW_SUMS  1 if the weights have a zero point, which does not fit into their bytes

#include "dot.h"

#define SPAN ((STRIP - 1) * STRIDE + 3)  // the pixels across that a strip's windows cover

#if NATIVE_CLANG
typedef uchar BytePairs __attribute__((ext_vector_type(2 * WIDTH)));
typedef ushort ShortPairs __attribute__((ext_vector_type(2 * WIDTH)));

INLINE BytePairs paired(SRC_WORDS upper, SRC_WORDS lower) {  // x86 has an instruction for it
  BytePairs pairs;
  pairs.even = WIDE(as_uchar)(upper), pairs.odd = WIDE(as_uchar)(lower);
  return pairs;
}
#endif

// `column_of` interleaves four rows, after XOR with `flip`. `plus_column` multiplies them.
#if defined(X86) && !defined(VNNI)  // it multiplies shorts, so the words are split from the start

typedef struct { uintv even, odd; } Column;  // rows 0 and 2, and rows 1 and 3

INLINE Column column_of(const SRC_WORDS rows[4], uchar flip) {
  ShortPairs even = CONVERT_TO(ShortPairs, paired(rows[0], rows[2]) ^ flip);
  ShortPairs odd = CONVERT_TO(ShortPairs, paired(rows[1], rows[3]) ^ flip);
  if (LINES == 1) odd = AS(ShortPairs, CONVERT(uint, WIDE(as_uchar)(rows[1])) ^ flip);
  return (Column){AS(uintv, even), AS(uintv, odd)};
}

INLINE uintv plus_column(uintv sums, Column column, uintv weights) {
  sums += multiply_add_pairs(AS(Shorts, column.even), AS(Shorts, weights) << 8 >> 8);
  return sums + multiply_add_pairs(AS(Shorts, column.odd), AS(Shorts, weights) >> 8);
}

#else

typedef uintv Column;

INLINE Column column_of(const SRC_WORDS rows[4], uchar flip) {
#if DOT == NVIDIA && !CPU_SHAPE
  uint upper[2] = {permuted(rows[0], rows[1], 0x5140), permuted(rows[0], rows[1], 0x7362)};
  uint lower[2] = {permuted(rows[2], rows[3], 0x5140), permuted(rows[2], rows[3], 0x7362)};
  uintv words = (uintv)(permuted(upper[0], lower[0], 0x5410), permuted(upper[0], lower[0], 0x7632),
                        permuted(upper[1], lower[1], 0x5410), permuted(upper[1], lower[1], 0x7632));
#elif NATIVE_CLANG
  ShortPairs pairs;
  pairs.even = __builtin_astype(paired(rows[0], rows[1]), WIDE(ushort));
  pairs.odd = __builtin_astype(paired(rows[2], rows[3]), WIDE(ushort));
  uintv words = __builtin_astype(pairs, uintv);
#else
  uintv words = 0;
  UNROLLED (uint row = 0; row < LINES + 2; row++)
    words |= CONVERT(uint, WIDE(as_uchar)(rows[row])) << (row * 8);
#endif
  return words ^ EACH_BYTE(flip);
}

#define plus_column plus_dot

#endif

// A line of the image, from a vector's first channel on. In the padding, one pixel stands for all.
typedef struct { const global src_t *start; uint pitch; } Line;

INLINE Column column_at(Layer layer, const Line lines[LINES + 2], uint x) {
  SRC_WORDS rows[4];
  UNROLLED (uint row = 0; row < LINES + 2; row++) {
    const global src_t *from = lines[row].start + (size_t)x * lines[row].pitch;
    rows[row] = PASTE(as_, SRC_WORDS)(CPU_SHAPE ? LOAD(srcv, WIDTH, from) : load_aligned(from));
  }
  if (LINES == 1) rows[3] = rows[2];  // its weight is zero
  return column_of(rows, layer.sign_flip);
}

// The column at x, which may lie in the padding, or have wrapped around below 0.
#if CPU_SHAPE
INLINE Column next_column(Layer layer, Line lines[LINES + 2], uint x) {  // moves `lines` along
  SRC_WORDS zeros[4] = {0};
  if (x >= layer.width) return column_of(zeros, layer.x_zero);
  Column column = column_at(layer, lines, 0);
  UNROLLED (uint row = 0; row < LINES + 2; row++) lines[row].start += lines[row].pitch;
  return column;
}
#else
INLINE Column any_column(Layer layer, const Line lines[LINES + 2], uint x) {  // without a branch
  Column column = column_at(layer, lines, x < layer.width ? x : 0);
  return x < layer.width ? column : (uintv)EACH_BYTE(layer.x_zero);
}
#endif

INLINE uintv window_sums(Layer layer, const Column columns[3], const uintv weights[3], uint line) {
  uintv sums = 0, pixels = 0, ones = 0x010101u << (line * 8);
  UNROLLED (uint across = 0; across < 3; across++) {
    sums = plus_column(sums, columns[across], weights[across] << (line * 8));
    if (WINDOW_SUMS) pixels = plus_column(pixels, columns[across], ones);
  }
  return WINDOW_SUMS ? sums - pixels * layer.w_zero : sums;
}

// The outputs from pixel `first` up to `end`. A CPU slides along a whole line. A GPU has one strip,
// and loads it all before it multiplies.
INLINE void convolve_3x3(Layer layer, Stage stage, int4 limits, Band band, uint first, uint end,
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
  Column columns[3];
  UNROLLED (uint at = STRIDE; at < 3; at++)
    columns[at] = next_column(layer, lines, left + at - STRIDE);
  for (uint count = end - first; count > 0; count--, left += STRIDE, y += layer.channels) {
    UNROLLED (uint at = 0; at < 3; at++)
      columns[at] = at + STRIDE < 3 ? columns[at + STRIDE] : next_column(layer, lines, left + at);
    // Where the band has one line, that is stored over the second.
    UNROLLED (int line = LINES - 1; line >= 0; line--) {
      dstv codes = apply_stage(stage, window_sums(layer, columns, weights, line), limits);
      STORE(dstv, WIDTH, codes, y + (line < band.lines ? line * y_pitch : 0));
    }
  }
#else
  Column columns[SPAN];
  UNROLLED (uint at = 0; at < SPAN; at++) columns[at] = any_column(layer, lines, left + at);
  UNROLLED (uint line = 0; line < LINES; line++) {
    uintv sums[STRIP];
    UNROLLED (uint at = 0; at < STRIP; at++)
      sums[at] = window_sums(layer, columns + at * STRIDE, weights, line);
    uint count = line < band.lines ? end - first : 0;
    finish(layer, stage, limits, sums, y + line * y_pitch, count, channel, /*is_one_store=*/true);
  }
#endif
}
