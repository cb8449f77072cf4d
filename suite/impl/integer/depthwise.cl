// quantized_conv2d, where each group has one input channel. A vector's lanes are channels, and a
// strip of neighbouring outputs shares its loads. A GPU's work-item takes one strip of one vector,
// and a CPU's all strips across the output.
//
// `padded` is the count of output channels, rounded up to whole vectors. The weights are
// [tap][padded] shorts, less their zero point. x is read as unsigned, after XOR with `sign_flip`.
// Pixels outside the image read as its zero point. `limits` is as in stage.h.
//
//   LINES, STRIP  a strip's outputs, down and across
//   STRIDE        the horizontal stride, for depthwise_3x3.h. 0 selects the loop for any window

#include "storage.h"
#include "stage.h"

typedef struct {
  const global src_t *x, *padding;  // `padding` is a vector of zero points, before the XOR
  const global short *weights;
  const global uint *columns;
  uint height, width, out_height, out_width, kernel_width;
  uint stride_y, stride_x, dilation_y, dilation_x, top, left, kernel_height;
  uint channels, multiplier, padded;  // the input's channels, and the outputs for each one
  uint x_zero, w_zero, sign_flip;
} Layer;

// Where the windows of some lines start, and where their outputs go. Padding makes `top` wrap.
typedef struct { const global src_t *image; uint top, lines; global dst_t *y; } Band;

// The inputs at row y and column x for the vector of output channels that starts at `channel`.
// `is_one_load` says that these inputs are contiguous in the image. Otherwise they are gathered.
INLINE intv pixel_at(Layer layer, const global src_t *image, uint y, uint x, uint channel,
                     bool is_one_load) {
  if (y >= layer.height || x >= layer.width) return layer.x_zero;  // also if y or x wrapped below 0
  const global src_t *pixel = image + ((index_t)y * layer.width + x) * layer.channels;
  union { srcv all; src_t lane[WIDTH]; } codes;
  if (is_one_load)
    codes.all = CPU_SHAPE ? LOAD(srcv, WIDTH, pixel + channel) : load_aligned(pixel + channel);
  else
    FOR_PARTS (uint lane = 0; lane < WIDTH; lane++)
      codes.lane[lane] = pixel[MIN_OF((channel + lane) / layer.multiplier, layer.channels - 1)];
  return codes_in(codes.all ^ (uchar)layer.sign_flip);
}

INLINE intv weights_at(Layer layer, uint tap, uint channel) {
  const global short *from = layer.weights + (index_t)tap * layer.padded + channel;
  return CONVERT(int, WIDE(as_short)(*(const global HalfWords *)from));
}

INLINE void add_any_window(Layer layer, const global src_t *image, uint top, uint left,
                           uint channel, uintv sums[STRIP], bool is_one_load) {
  NOT_UNROLLED (uint tap = 0, down = 0, across = 0; down < layer.kernel_height; tap++) {
    intv weights = weights_at(layer, tap, channel);
    uint y = top + down * layer.dilation_y, x = left + across * layer.dilation_x;
    UNROLLED (uint n = 0; n < STRIP; n++) {
      intv pixel = pixel_at(layer, image, y, x + n * layer.stride_x, channel, is_one_load);
      sums[n] += as_uintv(pixel * weights);
    }
    if (++across == layer.kernel_width) across = 0, down++;  // on to the window's next row
  }
}

// Stores one line of a strip. `y` is its first output, and `count` the outputs from there on.
INLINE void finish(Layer layer, Stage stage, int4 limits, const uintv sums[STRIP], global dst_t *y,
                   uint count, uint channel, bool is_one_store) {
  uint out_channels = layer.channels * layer.multiplier;
  UNROLLED (uint at = 0; at < STRIP; at++, y += out_channels) {
    dstv codes = apply_stage(stage, sums[at], limits);
    if (at >= count) continue;
    if (!is_one_store) store_part(codes, y, MIN_OF(out_channels - channel, WIDTH));
    else if (CPU_SHAPE) STORE(dstv, WIDTH, codes, y);
    else store_aligned(codes, y);
  }
}

INLINE void convolve_any(Layer layer, Stage stage, int4 limits, Band band, uint first, uint channel,
                         bool is_one_load) {
  uint left = first * layer.stride_x - layer.left, out_channels = layer.channels * layer.multiplier;
  NOT_UNROLLED (uint line = 0; line < band.lines; line++) {
    uintv sums[STRIP] = {0};
    uint top = band.top + line * layer.stride_y;
    add_any_window(layer, band.image, top, left, channel, sums, is_one_load);
    global dst_t *y = band.y + ((index_t)line * layer.out_width + first) * out_channels + channel;
    finish(layer, stage, limits, sums, y, layer.out_width - first, channel, is_one_load);
  }
}

#if STRIDE
#include "depthwise_3x3.h"
#endif

// The vector of channels from `channel` on, in the strips from pixel `first` up to `end`.
INLINE void convolve(Layer layer, const global uint *stage_table, int4 limits, Band band,
                     uint first, uint end, uint channel) {
  // A vector is one load if each input channel has one output channel, and no lane is spare.
  bool is_one_load = layer.multiplier == 1 && channel + WIDTH <= layer.channels;
  if (!CPU_SHAPE)  // a GPU's vector accesses must be aligned too
    is_one_load &= layer.channels % WIDTH == 0 && IS_ALIGNED(layer.x, srcv) &&
                   IS_ALIGNED(band.y, dstv);
  Stage stage = stage_at(stage_table + channel, layer.padded);
#if STRIDE
  if (is_one_load) {
    convolve_3x3(layer, stage, limits, band, first, end, channel);
    return;
  }
#endif
  NOT_UNROLLED (; first < end; first += STRIP)  // each call is compiled for its constant flag
    if (!STRIDE && is_one_load) convolve_any(layer, stage, limits, band, first, channel, true);
    else convolve_any(layer, stage, limits, band, first, channel, /*is_one_load=*/false);
}

// A band is LINES lines of the output, or those left of an image. `number` goes through the batch.
INLINE Band band_of(Layer layer, global dst_t *y, index_t number) {
  uint in_image = (layer.out_height + LINES - 1) / LINES;
  index_t image = number / in_image;
  uint line = (number - image * in_image) * LINES;
  index_t pixel = (image * layer.out_height + line) * layer.out_width;
  return (Band){layer.x + image * layer.height * layer.width * layer.channels,
                line * layer.stride_y - layer.top, MIN_OF(layer.out_height - line, LINES),
                y + pixel * layer.channels * layer.multiplier};
}

COMPILED_ONCE void convolve_item(Layer layer, const global uint *stage_table, int4 limits,
                                 global dst_t *y, index_t bands, index_t item) {
#if CPU_SHAPE
  Band band = band_of(layer, y, item);
  for (uint channel = 0; channel < layer.padded; channel += WIDTH)
    convolve(layer, stage_table, limits, band, /*first=*/0, /*end=*/layer.out_width, channel);
#else
  uint vectors = layer.padded / WIDTH, strips = (layer.out_width + STRIP - 1) / STRIP;
  index_t strip = item / vectors, band = strip / strips;  // items count [band][strip][vector]
  uint first = (strip - band * strips) * STRIP, channel = (item - strip * vectors) * WIDTH;
  uint end = MIN_OF(first + STRIP, layer.out_width);
  if (band < bands)
    convolve(layer, stage_table, limits, band_of(layer, y, band), first, end, channel);
#endif
}

kernel void KERNEL(const global src_t *x, ulong x_offset, const global src_t *padding,
                   const global short *weights, const global uint *columns,
                   const global uint *stage_table, global dst_t *y, ulong y_offset, ulong bands,
                   uint16 sizes, uint4 zeros, int4 limits) {
  // The host packs `sizes` and `zeros` in the order of the fields of `Layer`.
  Layer layer = {x + x_offset, padding, weights, columns, sizes.s0, sizes.s1, sizes.s2, sizes.s3,
                 sizes.s4, sizes.s5, sizes.s6, sizes.s7, sizes.s8, sizes.s9, sizes.sa, sizes.sb,
                 sizes.sc, sizes.sd, sizes.se, zeros.s0, zeros.s1, zeros.s2};
  convolve_item(layer, stage_table, limits, y + y_offset, bands, get_global_id(0));
}
