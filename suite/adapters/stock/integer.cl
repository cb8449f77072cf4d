// The integer layers as runtimes usually write them: one output element a work-item.
//
//   X, WEIGHT, Y                              the types of x, the weights and the output
//   DOUBLE_ROUNDING, SINGLE_ROUNDING or FLOAT  the output stage, if there is one

#include "fixed_point.h"

#ifdef FLOAT
typedef float multiplier_t;
#else
typedef int multiplier_t;
#endif

#define STAGE_PARAMETERS                                                                    \
  const global int *bias, const global multiplier_t *multipliers, const global int *shifts, \
      int zero_point, int lowest, int highest
#define STAGE(sum, at) \
  output_stage(sum, bias[at], multipliers[at], shifts[at], zero_point, lowest, highest)

// Scales by multiplier * 2^(shift - 31), or by the float multiplier alone.
Y output_stage(int sum, int bias, multiplier_t multiplier, int shift, int zero_point, int lowest,
               int highest) {
  int biased = as_int(as_uint(sum) + as_uint(bias));  // unsigned, so that an overflow wraps
#if defined(DOUBLE_ROUNDING) || defined(SINGLE_ROUNDING)
  long scaled = fixed_point_product(biased, multiplier, shift);
#elif defined(FLOAT)
  long scaled = convert_int_sat_rte(convert_float_rte(biased) * multiplier);
#else
  long scaled = biased;
#endif
  return clamp(scaled + zero_point, (long)lowest, (long)highest);
}

kernel void rescale(const global int *sums, global Y *y, uint n, STAGE_PARAMETERS) {
  size_t channel = get_global_id(0), at = get_global_id(1) * n + channel;
  if (channel < n) y[at] = STAGE(sums[at], channel);
}

#ifdef WEIGHT

// zero_points holds that of x, then that of the weights.
int dot_product(const global X *x, const global WEIGHT *weights, int length, int2 zero_points) {
  int8 sums = 0;
  int i = 0;
  for (; i + 8 <= length; i += 8) {
    sums += (convert_int8(vload8(0, x + i)) - zero_points.x) *
            (convert_int8(vload8(0, weights + i)) - zero_points.y);
  }
  int4 four = sums.lo + sums.hi;
  int sum = four.x + four.y + four.z + four.w;
  for (; i < length; i++) sum += (x[i] - zero_points.x) * (weights[i] - zero_points.y);
  return sum;
}

kernel void fully_connected(const global X *x, const global WEIGHT *weights, global Y *y, uint n,
                            uint k, int2 zero_points, STAGE_PARAMETERS) {
  size_t channel = get_global_id(0), row = get_global_id(1);
  if (channel >= n) return;
  int sum = dot_product(x + row * k, weights + channel * k, k, zero_points);
  y[row * n + channel] = STAGE(sum, channel);
}

// Each pair is (across, down). `depth` is the input channels of a group.
kernel void conv2d(const global X *x, const global WEIGHT *weights, global Y *y, uint n,
                   uint depth, uint groups, int2 size, int2 out_size, int2 taps, int2 stride,
                   int2 dilation, int2 padding, int2 zero_points, STAGE_PARAMETERS) {
  uint channel = get_global_id(0), pixel = get_global_id(1), image = get_global_id(2);
  if (channel >= n) return;
  int2 corner = (int2)(pixel % out_size.x, pixel / out_size.x) * stride - padding;
  x += (size_t)image * size.y * size.x * groups * depth + channel / (n / groups) * depth;
  weights += (size_t)channel * taps.y * taps.x * depth;
  int sum = 0;
  for (int down = 0; down < taps.y; down++) {
    for (int across = 0; across < taps.x; across++, weights += depth) {
      int2 at = corner + (int2)(across, down) * dilation;
      if (at.x < 0 || at.y < 0 || at.x >= size.x || at.y >= size.y) continue;
      size_t start = ((size_t)at.y * size.x + at.x) * groups * depth;
      sum += dot_product(x + start, weights, depth, zero_points);
    }
  }
  y[((size_t)image * out_size.y * out_size.x + pixel) * n + channel] = STAGE(sum, channel);
}

#endif
