// quantized_conv2d, where each group has one input channel. A vector's lanes are channels, and a
// strip of neighbouring outputs shares its loads. A GPU's work-item takes one strip of one vector,
// and a CPU's a whole line of the output.
//
// `padded` is the count of output channels, rounded up to whole vectors. The weights are
// [tap][padded] shorts, less their zero point. Pixels outside the image read as x's zero point.
// `limits` holds y's zero point, least code and greatest code, and then x's zero point.
//
//   STRIP   the outputs in a strip
//   STRIDE  the horizontal stride, for the unrolled 3x3 code. 0 selects the loop for any window

#include "storage.h"
#include "stage.h"

typedef struct {
  const global src_t *x;
  const global short *weights;
  uint height, width, out_height, out_width, kernel_width;
  uint stride_y, stride_x, dilation_y, dilation_x, top, left, kernel_height;
  uint channels, multiplier, padded;  // the input's channels, and the outputs for each one
  int x_zero;
} Layer;

// The inputs at row y and column x for the vector of output channels that starts at `channel`.
// `is_one_load` says that these inputs are contiguous in the image. Otherwise they are gathered.
INLINE intv pixel_at(Layer layer, const global src_t *image, uint y, uint x, uint channel,
                     bool is_one_load) {
  if (y >= layer.height || x >= layer.width) return layer.x_zero;  // also if y or x wrapped below 0
  const global src_t *pixel = image + ((index_t)y * layer.width + x) * layer.channels;
  if (is_one_load)
    return codes_in(CPU_SHAPE ? LOAD(srcv, WIDTH, pixel + channel) : load_aligned(pixel + channel));
  union { srcv all; src_t lane[WIDTH]; } gathered;
  FOR_PARTS (uint lane = 0; lane < WIDTH; lane++)
    gathered.lane[lane] = pixel[MIN_OF((channel + lane) / layer.multiplier, layer.channels - 1)];
  return codes_in(gathered.all);
}

INLINE intv weights_at(Layer layer, uint tap, uint channel) {
  const global short *from = layer.weights + (index_t)tap * layer.padded + channel;
  return CONVERT(int, WIDE(as_short)(*(const global HalfWords *)from));
}

INLINE void add_any_window(Layer layer, const global src_t *image, uint top, uint left,
                           uint channel, intv sums[STRIP], bool is_one_load) {
  NOT_UNROLLED (uint tap = 0, down = 0, across = 0; down < layer.kernel_height; tap++) {
    intv weights = weights_at(layer, tap, channel);
    uint y = top + down * layer.dilation_y, x = left + across * layer.dilation_x;
    UNROLLED (uint n = 0; n < STRIP; n++)
      sums[n] += pixel_at(layer, image, y, x + n * layer.stride_x, channel, is_one_load) * weights;
    if (++across == layer.kernel_width) across = 0, down++;  // on to the window's next row
  }
}

#if STRIDE
#define SPAN ((STRIP - 1) * STRIDE + 3)  // the pixels across that a strip's windows cover

// `is_inside` says that all of the strip's windows lie within the image, so no bounds are checked.
INLINE void add_3x3(Layer layer, const global src_t *image, uint top, uint left, uint channel,
                    intv sums[STRIP], bool is_inside) {
  UNROLLED (uint down = 0; down < 3; down++) {
    intv weights[3];
    UNROLLED (uint across = 0; across < 3; across++)
      weights[across] = weights_at(layer, down * 3 + across, channel);
    uint y = top + down * layer.dilation_y;
    index_t first = ((index_t)y * layer.width + left) * layer.channels + channel;
    UNROLLED (uint column = 0; column < SPAN; column++) {
      index_t at = first + column * (index_t)layer.channels;
      intv pixel = is_inside ? codes_in(LOAD(srcv, WIDTH, image + at))
          : pixel_at(layer, image, y, left + column, channel, /*is_one_load=*/true);
      UNROLLED (uint across = 0; across < 3; across++) {
        // An output's window has the columns output * STRIDE + across. Solve that for the output.
        uint output = (column - across) / STRIDE;  // if negative, it wraps and fails the next test
        if (output < STRIP && output * STRIDE + across == column)
          sums[output] += pixel * weights[across];
      }
    }
  }
}
#endif

// One strip: the outputs from pixel `first` on in a line, for the vector that starts at `channel`.
INLINE void convolve(Layer layer, const global uint *stage_table, int4 limits, global dst_t *y,
                     index_t line, uint first, uint channel) {
  index_t image_number = line / layer.out_height;
  const global src_t *image =
      layer.x + image_number * layer.height * layer.width * layer.channels;
  // In the padding above or left of the image, these wrap around, and so fail every bounds check.
  uint top = (uint)(line - image_number * layer.out_height) * layer.stride_y - layer.top;
  uint left = first * layer.stride_x - layer.left, out_channels = layer.channels * layer.multiplier;
  // A vector is one load if each input channel has one output channel, and no lane is spare.
  bool is_one_load = layer.multiplier == 1 && channel + WIDTH <= out_channels;
  if (!CPU_SHAPE)  // a GPU's vector accesses must be aligned too
    is_one_load &= out_channels % WIDTH == 0 && IS_ALIGNED(layer.x, srcv) && IS_ALIGNED(y, dstv);

  intv sums[STRIP];
  UNROLLED (uint at = 0; at < STRIP; at++) sums[at] = 0;
#if STRIDE  // each call below is inlined, and so is compiled for its constant flag
  // A CPU skips the bounds checks where the windows, SPAN pixels across, meet no padding.
  bool is_inside = CPU_SHAPE && (ulong)top + 2ul * layer.dilation_y < layer.height &&
                   (ulong)left + SPAN <= layer.width;  // in 64 bits, the sums cannot wrap back
  if (is_one_load && is_inside) add_3x3(layer, image, top, left, channel, sums, /*is_inside=*/true);
  else if (is_one_load) add_3x3(layer, image, top, left, channel, sums, /*is_inside=*/false);
  else add_any_window(layer, image, top, left, channel, sums, /*is_one_load=*/false);
#else
  if (is_one_load) add_any_window(layer, image, top, left, channel, sums, /*is_one_load=*/true);
  else add_any_window(layer, image, top, left, channel, sums, /*is_one_load=*/false);
#endif

  Stage stage = stage_at(stage_table + channel, layer.padded);
  y += (line * layer.out_width + first) * out_channels + channel;
  UNROLLED (uint at = 0; at < STRIP; at++) {
    if (first + at >= layer.out_width) break;
    dstv codes = apply_stage(stage, as_uintv(sums[at]), limits);
    if (!is_one_load)
      store_part(codes, y + at * out_channels, MIN_OF(out_channels - channel, WIDTH));
    else if (CPU_SHAPE) STORE(dstv, WIDTH, codes, y + at * out_channels);
    else store_aligned(codes, y + at * out_channels);
  }
}

COMPILED_ONCE void convolve_item(Layer layer, const global uint *stage_table, int4 limits,
                                 global dst_t *y, index_t lines, index_t item) {
#if CPU_SHAPE
  for (uint first = 0; first < layer.out_width; first += STRIP)
    for (uint channel = 0; channel < layer.padded; channel += WIDTH)
      convolve(layer, stage_table, limits, y, /*line=*/item, first, channel);
#else
  uint vectors = layer.padded / WIDTH, strips = (layer.out_width + STRIP - 1) / STRIP;
  index_t strip = item / vectors, line = strip / strips;  // items count [line][strip][vector]
  if (line < lines)
    convolve(layer, stage_table, limits, y, line, /*first=*/(strip - line * strips) * STRIP,
             /*channel=*/(item - strip * vectors) * WIDTH);  // both differences are remainders
#endif
}

kernel void KERNEL(const global src_t *x, ulong x_offset, const global short *weights,
                   const global uint *stage_table, global dst_t *y, ulong y_offset, ulong lines,
                   uint16 sizes, int4 limits) {
  // The host packs the 15 sizes of `Layer`, from `height` to `padded`, in the order of its fields.
  Layer layer = {x + x_offset, weights, sizes.s0, sizes.s1, sizes.s2, sizes.s3, sizes.s4, sizes.s5,
                 sizes.s6, sizes.s7, sizes.s8, sizes.s9, sizes.sa, sizes.sb, sizes.sc, sizes.sd,
                 sizes.se, .x_zero = limits.s3};
  convolve_item(layer, stage_table, limits, y + y_offset, lines, get_global_id(0));
}
