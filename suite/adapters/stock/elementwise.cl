// quantized_add and quantized_mul as runtimes usually write them: one element a work-item.
//
//   CODE                                       the type of a, b and y
//   MULTIPLIES                                 defined for the product
//   DOUBLE_ROUNDING, SINGLE_ROUNDING or FLOAT  the output stage

#pragma OPENCL FP_CONTRACT OFF

#include "fixed_point.h"

// Each triple is for a, b and y. A factor is a multiplier and its shift.
kernel void elementwise(const global CODE *a, const global CODE *b, global CODE *y, ulong count,
                        uint rank, const global ulong *shape, const global ulong *a_strides,
                        const global ulong *b_strides, int4 zero_points, float4 scales,
                        int2 a_factor, int2 b_factor, int2 factor, int left_shift, int2 limits) {
  size_t at = get_global_id(0), a_at = 0, b_at = 0;
  if (at >= count) return;
  for (size_t rest = at, axis = rank; axis-- > 0; rest /= shape[axis]) {
    a_at += rest % shape[axis] * a_strides[axis];
    b_at += rest % shape[axis] * b_strides[axis];
  }
  int first = a[a_at] - zero_points.x, second = b[b_at] - zero_points.y;
#if defined(FLOAT)
  float2 reals = (float2)(first, second) * scales.xy;
#ifdef MULTIPLIES
  long code = convert_int_sat_rte(reals.x * reals.y / scales.z + zero_points.z);
#else
  long code = convert_int_sat_rte((reals.x + reals.y) / scales.z + zero_points.z);
#endif
#elif defined(MULTIPLIES)
  long code = fixed_point_product(first * second, factor.x, factor.y) + zero_points.z;
#else
  int sum = fixed_point_product(first * (1 << left_shift), a_factor.x, a_factor.y) +
            fixed_point_product(second * (1 << left_shift), b_factor.x, b_factor.y);
  long code = fixed_point_product(sum, factor.x, factor.y) + zero_points.z;
#endif
  y[at] = clamp(code, (long)limits.x, (long)limits.y);
}
