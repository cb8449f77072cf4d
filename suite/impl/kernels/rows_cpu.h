// A work-item takes `share` consecutive pieces.

#include "stream.h"

// Streaming pays only where the ordinary stores at a row's ragged ends are rare.
#define STREAMED_RAGGED_ROW 2048
#define SHORT_ROW 64
#define BATCH 16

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
  extremes = widened(extremes, load_run(src + last));
  for (size_t at = 0; at < last; at += WIDTH) extremes = widened(extremes, load_run(src + at));
  return across_lanes(extremes);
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
    look_near(row + at);
    store_run(mapped(row + at, channel), dst + at, streams);
  }
  if (at < count) {
    extremes = widened(extremes, load_run(next + last));
    STORE(dstv, WIDTH, mapped(row + last, channel), dst + last);
  }
  return across_lanes(extremes);
}

// A short row is one long chain of dependent steps. A batch of rows is reduced and then mapped,
// which cuts the chains in two and lets the processor overlap more of them.
INLINE void reduce_short_rows(const global src_t *src, global float *table, global dst_t *dst,
                              size_t rows, size_t length) {
  size_t stop = rows * length;
  for (size_t first = 0; first < rows; first += BATCH) {
    size_t end = LESSER(first + BATCH, rows);
    for (size_t row = first, at = first * length; row < end; row++, at += length)
      write_parameters(table, row, row_parameters(range_of(src + at, length, stop - at)));
    for (size_t row = first, at = first * length; row < end; row++) {
      const global float *entry = table + row * ENTRY_FLOATS;
      Channel channel = channel_from((float2)(entry[0], entry[ENTRY_FLOATS - 1]));
      // Spare lanes land on this work-item's later rows, which are written afterwards.
      size_t row_end = at + length;
#pragma unroll 1
      for (; at < row_end; at += WIDTH) {
        bool whole = at + WIDTH <= stop;
        srcv stored = whole ? LOAD(srcv, WIDTH, src + at) : load_part(src + at, stop - at);
        dstv codes = apply(widen(stored), channel);
        if (whole) STORE(dstv, WIDTH, codes, dst + at);
        else store_part(codes, dst + at, stop - at);
      }
      at = row_end;
    }
  }
}

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, size_t rows,
                   size_t length, size_t pieces, uint span, uint share) {
  size_t row = get_global_id(0) * share, end = LESSER(row + share, rows);
  size_t at = row * length;
  if (length <= SHORT_ROW) {
    reduce_short_rows(src + at, table + row * ENTRY_FLOATS, dst + at, end - row, length);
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
