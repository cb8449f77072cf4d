// A work-item takes `share` consecutive pieces.

#include "stream.h"

INLINE float2 range_of(const global src_t *src, uint count) {
  Extremes extremes = no_extremes();
  if (count < WIDTH) return across_lanes(widened(extremes, widen(load_part(src, count))));
  size_t last = count - WIDTH;
  for (size_t at = 0; at < last; at += WIDTH) extremes = widened(extremes, load_run(src + at));
  return across_lanes(widened(extremes, load_run(src + last)));
}

#if FUSED

// Maps `row` from the cache while `next` arrives from memory, so neither waits for the other.
INLINE float2 map_and_look_ahead(const global src_t *row, const global src_t *next,
                                 global dst_t *dst, uint count, Channel channel) {
  if (count < WIDTH) {
    store_part(apply(widen(load_part(row, count)), channel), dst, count);
    return range_of(next, count);
  }
  Extremes extremes = no_extremes();
  // The ragged ends are whole vectors that overlap the body.
  size_t at = run_lead(dst), last = count - WIDTH;
  if (at) {
    extremes = widened(extremes, load_run(next));
    STORE(dstv, apply(widen(LOAD(srcv, row)), channel), dst);
  }
  for (; at <= last; at += WIDTH) {
    extremes = widened(extremes, load_run(next + at));
    store_run(apply(widen(LOAD(srcv, row + at)), channel), dst + at);
  }
  if (at < count) {
    extremes = widened(extremes, load_run(next + last));
    STORE(dstv, apply(widen(LOAD(srcv, row + last)), channel), dst + last);
  }
  return across_lanes(extremes);
}

#endif

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, index_t rows,
                   index_t length, index_t pieces, uint span, uint share) {
  index_t piece = (index_t)get_global_id(0) * share;
  index_t end = rows * pieces - piece < share ? rows * pieces : piece + share;

#if FUSED
  float2 range = range_of(src + piece * length, length);
  for (; piece < end; piece++) {
    float2 parameters = row_parameters(range);
    write_parameters(table, piece, parameters);
    Channel channel = channel_of((floatv)parameters.x, (floatv)parameters.y, (float2)0.0f);
    const global src_t *row = src + piece * length;
    const global src_t *next = piece + 1 < end ? row + length : row;
    range = map_and_look_ahead(row, next, dst + piece * length, length, channel);
  }
  finish_stores();
#else
  index_t row = piece / pieces, start = piece % pieces * span;
  for (; piece < end; piece++) {
    uint count = length - start < span ? length - start : span;
    float2 range = range_of(src + row * length + start, count);
    if (pieces > 1) write_piece(table, piece, range);
    else write_parameters(table, row, row_parameters(range));
    start += span;
    if (start >= length) {
      start = 0;
      row++;
    }
  }
#endif
}
