// The reduction kernel: finds the extremes of each row, NaNs skipped, and writes the parameters
// that follow from them. With FUSED it also maps the row while that is still on chip.
//
// A row too long for one work-item or work-group is cut into `pieces` of `span` elements. Then
// the kernel writes each piece's extremes, which the next launch reduces as a shorter row.
//
// The including file defines KERNEL, PARAMETERS and `parameters_of`, and for FUSED also what
// map.h asks for. The build defines ITEMS and INDEX as for map.h.

typedef INDEX index_t;

typedef struct { floatv low, high; } Extremes;

INLINE Extremes no_extremes(void) {
  Extremes none = {(floatv)INFINITY, (floatv)-INFINITY};
  return none;
}

INLINE Extremes widened(Extremes extremes, floatv x) {
  extremes.low = LOWER(x, extremes.low);
  extremes.high = HIGHER(x, extremes.high);
  return extremes;
}

INLINE float2 joined(float2 a, float2 b) { return (float2)(LOWER(a.x, b.x), HIGHER(a.y, b.y)); }

INLINE float2 across_lanes(Extremes extremes) {
#if WIDTH == 16
  float8 low8 = LOWER(extremes.low.lo, extremes.low.hi);
  float8 high8 = HIGHER(extremes.high.lo, extremes.high.hi);
#elif WIDTH == 8
  float8 low8 = extremes.low, high8 = extremes.high;
#endif
#if WIDTH == 4
  float4 low4 = extremes.low, high4 = extremes.high;
#else
  float4 low4 = LOWER(low8.lo, low8.hi), high4 = HIGHER(high8.lo, high8.hi);
#endif
  float2 low2 = LOWER(low4.lo, low4.hi), high2 = HIGHER(high4.lo, high4.hi);
  return joined((float2)(low2.x, high2.x), (float2)(low2.y, high2.y));
}

INLINE float2 row_parameters(float2 range) {
  return parameters_of(range.x > range.y ? (float2)0.0f : range);
}

INLINE void write_parameters(global float *table, index_t row, float2 parameters) {
  table[(size_t)row * PARAMETERS + PARAMETERS - 1] = parameters.y;
  table[(size_t)row * PARAMETERS] = parameters.x;
}

// A piece of NaNs alone hands on NaNs, for the next launch to skip in its turn.
INLINE void write_piece(global float *table, index_t piece, float2 range) {
  if (range.x > range.y) range = (float2)as_float(0x7fc00000u);
  table[(size_t)piece * 2] = range.x;
  table[(size_t)piece * 2 + 1] = range.y;
}

#if CPU_SHAPE
#include "rows_cpu.h"
#else
#include "rows_gpu.h"
#endif

// `share` is the pieces for each work-item on a CPU, and the work-items for each piece on a GPU.
kernel void KERNEL(const global src_t *src, ulong src_offset,
                   global float *table, ulong table_offset,
#if FUSED
                   global dst_t *dst, ulong dst_offset,
#endif
                   ulong rows, ulong length, ulong pieces, uint span, uint share) {
#if FUSED
  dst += dst_offset;
#else
  global dst_t *dst = 0;
#endif
#if CPU_SHAPE
  reduce(src + src_offset, table + table_offset, dst, rows, length, pieces, span, share);
#else
  local float2 shared[MAX_GROUP];
  reduce(src + src_offset, table + table_offset, dst, rows, length, pieces, span, share, shared);
#endif
}
