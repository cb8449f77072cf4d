// A work-item takes `share` consecutive pieces.

#include "stream.h"

// Streaming pays only where the ordinary stores at a row's ragged ends are rare.
#define STREAMED_RAGGED_ROW 2048

// A row shorter than a vector. `room` elements can be read; the spare lanes repeat the first.
INLINE floatv load_short(const global src_t *row, uint count, size_t room) {
  if (room < WIDTH) return widen(load_part(row, count));
  floatv x = load_run(row);
  return LANE_NUMBERS < (int)count ? x : (floatv)x.s0;
}

INLINE float2 range_of(const global src_t *src, uint count, size_t room) {
  Extremes extremes = no_extremes();
  if (count < WIDTH) return across_lanes(widened(extremes, load_short(src, count, room)));
  size_t last = count - WIDTH;
  for (size_t at = 0; at < last; at += WIDTH) extremes = widened(extremes, load_run(src + at));
  return across_lanes(widened(extremes, load_run(src + last)));
}

#if FUSED

INLINE dstv mapped(const global src_t *from, Channel channel) {
  return apply(widen(LOAD(srcv, WIDTH, from)), channel);
}

// Maps `row` from the cache while `next` arrives from memory, so neither waits for the other.
INLINE float2 map_and_look_ahead(const global src_t *row, const global src_t *next,
                                 global dst_t *dst, uint count, Channel channel, bool streams) {
  Extremes extremes = no_extremes();
  // The ragged ends are whole vectors that overlap the body.
  size_t at = streams ? run_lead(dst) : 0, last = count - WIDTH;
  if (at) {
    extremes = widened(extremes, load_run(next));
    STORE(dstv, WIDTH, mapped(row, channel), dst);
  }
  for (; at <= last; at += WIDTH) {
    extremes = widened(extremes, load_run(next + at));
    store_run(mapped(row + at, channel), dst + at, streams);
  }
  if (at < count) {
    extremes = widened(extremes, load_run(next + last));
    STORE(dstv, WIDTH, mapped(row + last, channel), dst + last);
  }
  return across_lanes(extremes);
}

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, size_t rows,
                   size_t length, size_t pieces, uint span, uint share) {
  size_t row = get_global_id(0) * share, end = LESSER(row + share, rows);
  size_t at = row * length, stop = end * length;
  if (length < WIDTH) {
    for (; row < end; row++, at += length) {
      floatv x = load_short(src + at, length, stop - at);
      float2 parameters = row_parameters(across_lanes(widened(no_extremes(), x)));
      write_parameters(table, row, parameters);
      dstv codes = apply(x, channel_from(parameters));
      // The spare lanes land on this work-item's later rows, which are written afterwards.
      if (stop - at >= WIDTH) STORE(dstv, WIDTH, codes, dst + at);
      else store_part(codes, dst + at, length);
    }
    return;
  }
  bool streams = length >= STREAMED_RAGGED_ROW || (length % WIDTH == 0 && can_stream(dst));
  float2 range = range_of(src + at, length, length);
  for (; row < end; row++, at += length) {
    float2 parameters = row_parameters(range);
    write_parameters(table, row, parameters);
    const global src_t *next = src + (row + 1 < end ? at + length : at);
    range = map_and_look_ahead(src + at, next, dst + at, length, channel_from(parameters), streams);
  }
  finish_stores();
}

#else

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, size_t rows,
                   size_t length, size_t pieces, uint span, uint share) {
  size_t piece = get_global_id(0) * share, end = LESSER(piece + share, rows * pieces);
  if (pieces == 1) {
    for (size_t at = piece * length; piece < end; piece++, at += length)
      write_parameters(table, piece, row_parameters(range_of(src + at, length, end * length - at)));
    return;
  }
  for (; piece < end; piece++) {
    size_t start = piece % pieces * span, count = LESSER(length - start, span);
    write_piece(table, piece, range_of(src + piece / pieces * length + start, count, count));
  }
}

#endif
