// quantize, dequantize and requantize as runtimes usually write them: four elements a work-item.
//
//   CODE, SRC_CODE  the integer types
//   HALF_AWAY or TOWARD_ZERO  where the rounding is not to nearest even
// A run is `inner` consecutive elements with one scale. The runs cycle through the channels.

#include "stock.h"

#if defined(HALF_AWAY)
#define WHOLE(type, v) PASTE(PASTE(convert_, type), _sat)(round(v))
#elif defined(TOWARD_ZERO)
#define WHOLE(type, v) PASTE(PASTE(convert_, type), _sat_rtz)(v)
#else
#define WHOLE(type, v) PASTE(PASTE(convert_, type), _sat_rte)(v)
#endif

CODE encode(float x, float scale, int zero_point) {
  return PASTE(PASTE(convert_, CODE), _sat)(add_sat(WHOLE(int, x / scale), zero_point));
}

PASTE(CODE, 4) encode4(float4 x, float scale, int zero_point) {
  return PASTE(PASTE(convert_, CODE), 4_sat)(add_sat(WHOLE(int4, x / scale), (int4)zero_point));
}

#if defined(SRC_CODE)

kernel void requantize(const global SRC_CODE *q, global CODE *out, float src_scale,
                       int src_zero_point, float scale, int zero_point, ulong count) {
  size_t i = get_global_id(0) * 4;
  if (i + 4 <= count) {
    float4 x = convert_float4(convert_int4(vload4(0, q + i)) - src_zero_point) * src_scale;
    vstore4(encode4(x, scale, zero_point), 0, out + i);
  } else {
    for (; i < count; i++) out[i] = encode((q[i] - src_zero_point) * src_scale, scale, zero_point);
  }
}

#elif defined(DEQUANTIZE)

kernel void dequantize(const global CODE *q, global real *x, const global float *scales,
                       const global int *zero_points, ulong channels, ulong inner, ulong runs) {
  ulong items_per_run = (inner + 3) / 4;
  size_t run = get_global_id(0) / items_per_run, end = (run + 1) * inner;
  if (run >= runs) return;
  size_t i = run * inner + (get_global_id(0) % items_per_run) * 4;
  float scale = scales[run % channels];
  int zero_point = zero_points[run % channels];
  if (i + 4 <= end) store4(convert_float4(convert_int4(vload4(0, q + i)) - zero_point) * scale, x, i);
  else for (; i < end; i++) store((q[i] - zero_point) * scale, x, i);
}

#else

kernel void quantize(const global real *x, global CODE *q, const global float *scales,
                     const global int *zero_points, ulong channels, ulong inner, ulong runs) {
  ulong items_per_run = (inner + 3) / 4;
  size_t run = get_global_id(0) / items_per_run, end = (run + 1) * inner;
  if (run >= runs) return;
  size_t i = run * inner + (get_global_id(0) % items_per_run) * 4;
  float scale = scales[run % channels];
  int zero_point = zero_points[run % channels];
  if (i + 4 <= end) vstore4(encode4(load4(x, i), scale, zero_point), 0, q + i);
  else for (; i < end; i++) q[i] = encode(load(x, i), scale, zero_point);
}

#endif
