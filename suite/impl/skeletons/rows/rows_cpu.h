// rows.h on a CPU. A work-item takes `pieces_per_item` consecutive pieces: rows, or sections of
// `span` elements of a long row. To reduce is to find the extremes; to map is to make the codes.
// `readable` is how many elements can be read from a pointer without leaving the tensor. Work-items
// with nothing to do return at once: Rusticl 22 counts their loops against the others' limit.

#include "stream.h"

// From this length on, a row is read at several places at once, and its output skips the cache.
#define LONG_ROW 2048
#define SHORT_ROW 64  // up to this length, `reduce_short_rows` takes the rows
#define BATCH 16  // the short rows that are reduced before they are mapped
#define FURTHEST_PREFETCH 8192  // in elements
#define STREAMS 4  // the places that are read side by side

// Loads a row that is shorter than a vector. In both branches the spare lanes repeat the first.
INLINE floatv load_short(const global src_t *row, uint count, size_t readable) {
  if (readable < WIDTH) return widen(load_part(row, count));
  floatv x = load_streaming(row);
  return LANE_NUMBERS < (int)count ? x : (floatv)x.s0;
}

INLINE float2 range_of(const global src_t *src, uint count, size_t readable) {
  Extremes extremes = no_extremes();
  if (count < WIDTH) return across_lanes(including(extremes, load_short(src, count, readable)));
  size_t last = count - WIDTH;
  // The last vector may overlap the one before it, which changes no extreme.
  extremes = including(extremes, load_streaming(src + last));
  for (size_t at = 0; at < last; at += WIDTH)
    extremes = including(extremes, load_streaming(src + at));
  return across_lanes(extremes);
}

#if FUSED

INLINE dstv mapped(const global src_t *x, Channel channel) { return apply(floats_at(x), channel); }

// Maps `row` from the cache while `next` arrives from memory, so neither waits for the other.
INLINE float2 map_and_reduce_next(const global src_t *row, const global src_t *next,
                                 global dst_t *dst, uint count, Channel channel, bool skip_cache) {
  Extremes extremes = no_extremes();
  // `count` is at least WIDTH. The head and the tail are whole vectors that overlap the body.
  size_t at = skip_cache ? elements_to_alignment(dst) : 0, last = count - WIDTH;
  if (at > 0) {  // the head
    extremes = including(extremes, load_streaming(next));
    STORE(dstv, WIDTH, mapped(row, channel), dst);
  }
  if (SRC_BITS == 32 && count >= LONG_ROW) {
    // Two distant streams of reads use memory better than one. So each outer iteration reduces one
    // vector from each half of `next`, at `from`, and maps two consecutive ones of `row`, at `at`.
    size_t half_length = (count - at) / (2 * WIDTH) * WIDTH;
    size_t ahead = MIN_OF(count, FURTHEST_PREFETCH);
    for (const global src_t *from = next + at, *end = from + half_length; from < end; from += WIDTH)
      UNROLLED (uint n = 0; n < 2; n++, at += WIDTH) {
        prefetch_at(from + n * half_length, ahead);
        prefetch_near(row + at);
        extremes = including(extremes, floats_at(from + n * half_length));
        store_streaming(mapped(row + at, channel), dst + at, skip_cache);
      }
  }
  for (; at <= last; at += WIDTH) {
    extremes = including(extremes, load_streaming(next + at));
    prefetch_near(row + at);
    store_streaming(mapped(row + at, channel), dst + at, skip_cache);
  }
  if (at < count) {  // the tail
    extremes = including(extremes, load_streaming(next + last));
    STORE(dstv, WIDTH, mapped(row + last, channel), dst + last);
  }
  return across_lanes(extremes);
}

// A short row is one long chain of dependent steps. A batch of rows is reduced and then mapped,
// which cuts the chains in two and lets the processor overlap more of them.
INLINE void reduce_short_rows(const global src_t *src, global float *table, global dst_t *dst,
                              size_t rows, size_t length) {
  size_t count = rows * length;  // `rows` and `count` cover only this work-item's share
  for (size_t first = 0; first < rows; first += BATCH) {
    size_t end_row = MIN_OF(first + BATCH, rows);
    for (size_t row = first, at = first * length; row < end_row; row++, at += length)
      write_parameters(table, row, row_parameters(range_of(src + at, length, count - at)));
    for (size_t row = first, at = first * length; row < end_row; row++) {
      const global float *entry = table + row * ENTRY_FLOATS;  // the row's one or two parameters
      Channel channel = channel_from((float2)(entry[0], entry[ENTRY_FLOATS - 1]));
      // Spare lanes land on this work-item's later rows, which are written afterwards.
      size_t row_end = at + length;
      NOT_UNROLLED (; at < row_end; at += WIDTH) {
        bool whole = at + WIDTH <= count;
        srcv stored = whole ? LOAD(srcv, WIDTH, src + at) : load_part(src + at, count - at);
        dstv codes = apply(widen(stored), channel);
        if (whole) STORE(dstv, WIDTH, codes, dst + at);
        else store_part(codes, dst + at, count - at);
      }
      at = row_end;
    }
  }
}

// With FUSED, `reduce` also maps each row to codes. It never cuts a row, so a piece is a row.
COMPILED_ONCE void reduce(const global src_t *src, global float *table, global dst_t *dst,
                          size_t rows, size_t length, size_t pieces, uint span,
                          uint pieces_per_item, size_t item) {
  size_t row = item * pieces_per_item, end = MIN_OF(row + pieces_per_item, rows);
  if (row >= end) return;
  size_t at = row * length;
  if (length <= SHORT_ROW) {
    reduce_short_rows(src + at, table + row * ENTRY_FLOATS, dst + at, end - row, length);
    return;
  }
  // Stores that skip the cache must be aligned. They are used if every row starts aligned, or if
  // a row is long enough to pay for storing its first, unaligned elements in the ordinary way.
  bool skip_cache = length >= LONG_ROW || (length % WIDTH == 0 && can_stream(dst));
  float2 range = range_of(src + at, length, length);
  for (; row < end; row++, at += length) {
    float2 parameters = row_parameters(range);
    write_parameters(table, row, parameters);
    // The last row has no next one, so it is reduced again and the result is dropped.
    const global src_t *next = src + (row + 1 < end ? at + length : at);
    Channel channel = channel_from(parameters);
    range = map_and_reduce_next(src + at, next, dst + at, length, channel, skip_cache);
  }
  finish_stores();
}

#else

#define FOR_STREAMS(n) UNROLLED (uint n = 0; n < STREAMS; n++)

// The extremes of STREAMS arrays that start `gap` apart, each at least a vector long. Reading them
// side by side uses the core's hardware prefetcher better than prefetch instructions do.
INLINE void ranges_of(const global src_t *src, size_t gap, size_t count, float2 ranges[STREAMS]) {
  Extremes extremes[STREAMS];
  FOR_STREAMS(n) extremes[n] = no_extremes();
  size_t last = count - WIDTH;
  for (size_t at = 0; at < last; at += WIDTH)
    FOR_STREAMS(n) extremes[n] = including(extremes[n], floats_at(src + n * gap + at));
  FOR_STREAMS(n) ranges[n] = across_lanes(including(extremes[n], floats_at(src + n * gap + last)));
}

// A long piece is read as STREAMS arrays, which overlap a little so that the last ends at `count`.
INLINE float2 range_in_streams(const global src_t *src, size_t count, size_t readable) {
  if (count < LONG_ROW) return range_of(src, count, readable);
  size_t gap = count / (STREAMS * WIDTH) * WIDTH;
  float2 ranges[STREAMS];
  ranges_of(src, gap, count - (STREAMS - 1) * gap, ranges);
  FOR_STREAMS(n) ranges[0] = merged(ranges[0], ranges[n]);
  return ranges[0];
}

COMPILED_ONCE void reduce(const global src_t *src, global float *table, global dst_t *dst,
                          size_t rows, size_t length, size_t row_pieces, uint span,
                          uint pieces_per_item, size_t item) {
  size_t piece = item * pieces_per_item, end = MIN_OF(piece + pieces_per_item, rows * row_pieces);
  if (piece >= end) return;
  if (row_pieces > 1) {
    for (; piece < end; piece++) {
      size_t start = piece % row_pieces * span, count = MIN_OF(length - start, span);
      const global src_t *from = src + piece / row_pieces * length + start;
      write_piece(table, piece, range_in_streams(from, count, count));
    }
    return;
  }
  // Here a piece is a row. Each stream takes a block of consecutive rows, if a row fills a vector.
  size_t stream_rows = length < WIDTH ? 0 : (end - piece) / STREAMS;
  for (size_t row = piece; row < piece + stream_rows; row++) {
    float2 ranges[STREAMS];
    ranges_of(src + row * length, stream_rows * length, length, ranges);
    FOR_STREAMS(n) write_parameters(table, row + n * stream_rows, row_parameters(ranges[n]));
  }
  for (size_t row = piece + STREAMS * stream_rows; row < end; row++) {  // the rows left over
    float2 range = range_in_streams(src + row * length, length, (end - row) * length);
    write_parameters(table, row, row_parameters(range));
  }
}

#endif
