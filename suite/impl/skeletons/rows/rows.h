// The reduction kernel: finds the extremes of each row, NaNs skipped, and writes the parameters
// that follow, such as a scale, to `table`. With FUSED it also maps the row to codes.
//
// A row too long for one work-item or work-group is cut into `pieces` of `span` elements. Then the
// kernel writes each piece's extremes, which the next launch reduces as a shorter row. With
// JOINS_PIECES, each work-group of that launch merges all the row's extremes, and maps one piece.
//
// The including file defines `parameters_of`, ENTRY_FLOATS (a row's parameters: 1 or 2), SYMMETRIC
// (1 where the range is from zero to the largest magnitude), and for FUSED what map.h asks for. The
// build defines KERNEL and VECTORS as for map.h, and STAGED (1 for short rows in local memory).

#include "hooks.h"

typedef struct { floatv low, high; } Extremes;  // of each lane. A range is a float2 (min, max)

INLINE Extremes no_extremes(void) { return (Extremes){(floatv)INFINITY, (floatv)-INFINITY}; }

INLINE Extremes including(Extremes extremes, floatv x) {
  if (SYMMETRIC) x = magnitude(x);
  else extremes.low = FMIN(x, extremes.low);
  extremes.high = FMAX(x, extremes.high);
  return extremes;
}

INLINE float2 merged(float2 a, float2 b) {
  return (float2)(SYMMETRIC ? 0.0f : FMIN(a.x, b.x), FMAX(a.y, b.y));
}

DEFINE_FOLD(lowest_of, float, FMIN)
DEFINE_FOLD(highest_of, float, FMAX)

INLINE float2 across_lanes(Extremes extremes) {  // min exceeds max where there were only NaNs
  float low = SYMMETRIC ? 0.0f : WIDE(lowest_of)(extremes.low);
  return (float2)(low, WIDE(highest_of)(extremes.high));
}

INLINE float2 row_parameters(float2 range) {
  return parameters_of(range.x > range.y ? (float2)0.0f : range);
}

INLINE void write_parameters(global float *table, index_t row, float2 parameters) {
  if (ENTRY_FLOATS == 2) table[(size_t)row * 2 + 1] = parameters.y;
  table[(size_t)row * ENTRY_FLOATS] = parameters.x;
}

// A piece of NaNs alone gives NaNs, which the next launch skips too.
INLINE void write_piece(global float *table, index_t piece, float2 range) {
  if (range.x > range.y) range = (float2)as_float(0x7fc00000u);
  table[(size_t)piece * 2] = range.x;
  table[(size_t)piece * 2 + 1] = range.y;
}

#if FUSED
INLINE Channel channel_from(float2 parameters) {  // what `apply` needs to map a row
  return channel_of((floatv)parameters.x, (floatv)parameters.y, /*constants=*/(float4)0.0f);
}
#endif

#if CPU_SHAPE
#include "rows_cpu.h"
#elif STAGED
#include "rows_staged.h"
#else
#include "rows_gpu.h"
#endif

// `ratio` is the pieces for each work-item on a CPU, and the work-items for each piece on a GPU.
// `ranges` holds the pieces' extremes. It is a scratch buffer, so `ranges_offset` is always 0.
kernel void KERNEL(const global src_t *src, ulong src_offset,
                   global float *table, ulong table_offset,
#if FUSED
                   global dst_t *dst, ulong dst_offset,
#endif
#if JOINS_PIECES
                   const global float2 *ranges, ulong ranges_offset,
#endif
#if !CPU_SHAPE
                   local uint4 *shared,
#endif
                   ulong rows, ulong length, ulong pieces, uint span, uint ratio MORE_ARGUMENTS) {
#if FUSED
  dst += dst_offset;
#else
  global dst_t *dst = 0;
#endif
#if !JOINS_PIECES
  const global float2 *ranges = 0;
#endif
#if CPU_SHAPE
  reduce(src + src_offset, table + table_offset, dst, rows, length, pieces, span,
         /*pieces_per_item=*/ratio, get_global_id(0));
#elif STAGED
  reduce(src + src_offset, table + table_offset, dst, rows, length, shared);
#else
  reduce(src + src_offset, table + table_offset, dst, ranges, rows, length, pieces, span,
         /*items_per_piece=*/ratio, (local float2 *)shared);
#endif
  if (get_global_id(0) == 0) { FIRST_ITEM_EPILOGUE }  // a layer's own last statements: hooks.h
}
