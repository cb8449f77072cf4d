// The elementwise kernel for two sources that broadcast: dst[i] = apply(first[..], second[..]).
//
// `axes` lists the output's axes, innermost first. A row runs along the innermost. There each
// source has a step of 1, or of 0 if one element serves the whole row.
//
// The including file defines:
//   MORE_ARGUMENTS, CONSTANTS  further arguments, each after a comma, and the `Constants` they make
//   apply                      from a vector of each source, as SRC_WORDS, to the output's
// The build defines:
//   VECTORS  vectors for each work-item

#include "quotient.h"

#define as_words PASTE(as_, SRC_WORDS)

// A source's vector stays in words, since a GPU would give each narrow element its own register.
INLINE SRC_WORDS repeated(src_t element) {
  uint mask = (1ul << SRC_BITS) - 1;
  return (SRC_WORDS)((element & mask) * (~0u / mask));
}

typedef struct { ulong size, first_stride, second_stride, inverse; } Axis;

typedef struct {
  const global src_t *first, *second;
  const global Axis *axes;
  index_t count;
  uint rank, first_step, second_step;
} Sources;

// The two elements behind one output, and the outputs from there to the end of its row.
typedef struct { const global src_t *first, *second; index_t left_in_row; } Place;

INLINE Place place_of(Sources s, index_t at) {
  index_t first = 0, second = 0, left_in_row = s.count - at;
  if (s.rank == 1)
    return (Place){s.first + at * s.first_step, s.second + at * s.second_step, left_in_row};
  NOT_UNROLLED (uint n = 0; n < s.rank; n++) {
    index_t size = s.axes[n].size;
    index_t outer = n + 1 < s.rank ? divided(at, size, s.axes[n].inverse) : 0;
    index_t along = at - outer * size;
    first += along * (index_t)s.axes[n].first_stride;
    second += along * (index_t)s.axes[n].second_stride;
    if (n == 0) left_in_row = size - along;
    at = outer;
  }
  return (Place){s.first + first, s.second + second, left_in_row};
}

// Computes one vector whose elements may lie in several rows, be unaligned, or end before `end`.
INLINE void zip_by_lanes(Sources s, global dst_t *dst, Constants constants, index_t at,
                         index_t end) {
  union { srcv all; src_t lane[WIDTH]; } first = {(srcv)0}, second = {(srcv)0};
  uint lanes = MIN_OF(end - at, WIDTH);
  Place place = {s.first, s.second, 0};
  FOR_PARTS (uint lane = 0; lane < WIDTH; lane++) {
    if (lane >= lanes) continue;
    if (place.left_in_row == 0) place = place_of(s, at + lane);
    first.lane[lane] = *place.first;
    second.lane[lane] = *place.second;
    place.first += s.first_step;
    place.second += s.second_step;
    place.left_in_row--;
  }
  dstv result = apply(as_words(first.all), as_words(second.all), constants);
  if (lanes == WIDTH && IS_ALIGNED(dst + at, dstv)) store_aligned(result, dst + at);
  else store_part(result, dst + at, lanes);
}

#if CPU_SHAPE

#include "stream.h"

INLINE SRC_WORDS along_row(const global src_t *from, uint step, size_t at) {
  if (!step) return repeated(*from);
  prefetch_near(from + at);
  return as_words(LOAD(srcv, WIDTH, from + at));
}

// A work-item walks VECTORS consecutive vectors, one stretch of a row after the other.
COMPILED_ONCE void zip(Sources s, global dst_t *dst, Constants constants, size_t item) {
  size_t at = item * (VECTORS * WIDTH), end = MIN_OF(at + VECTORS * WIDTH, s.count);
  while (at < end) {
    Place place = place_of(s, at);
    size_t length = MIN_OF(place.left_in_row, end - at);
    if (length < WIDTH) {
      zip_by_lanes(s, dst, constants, at, end);
      at += WIDTH;
      continue;
    }
    bool skip_cache = length % WIDTH == 0 && can_stream(dst + at);
    for (size_t done = 0; done < length; done += WIDTH) {
      size_t start = MIN_OF(done, length - WIDTH);  // the last vector may overlap the one before
      dstv result = apply(along_row(place.first, s.first_step, start),
                          along_row(place.second, s.second_step, start), constants);
      store_streaming(result, dst + at + start, skip_cache);
    }
    at += length;
  }
  finish_stores();
}

#else

INLINE bool is_loadable(const global src_t *from, uint step) {
  return !step || IS_ALIGNED(from, srcv);
}

INLINE SRC_WORDS along_row(const global src_t *from, uint step) {
  if (!step) return repeated(*from);
  return *(const global SRC_WORDS *)from;
}

// Neighbouring work-items take neighbouring vectors, and each loads them all before it computes.
INLINE void zip(Sources s, global dst_t *dst, Constants constants, size_t item) {
  index_t stride = (index_t)get_local_size(0) * WIDTH;
  index_t start = (index_t)get_group_id(0) * VECTORS * stride + (index_t)get_local_id(0) * WIDTH;
  Place places[VECTORS];
  bool are_whole = start + (VECTORS - 1) * stride < s.count && IS_ALIGNED(dst, dstv);
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    places[n] = place_of(s, MIN_OF(start + n * stride, s.count - 1));
    are_whole &= places[n].left_in_row >= WIDTH && is_loadable(places[n].first, s.first_step) &&
                 is_loadable(places[n].second, s.second_step);
  }
  if (are_whole) {
    SRC_WORDS first[VECTORS], second[VECTORS];
    UNROLLED (uint n = 0; n < VECTORS; n++) {
      first[n] = along_row(places[n].first, s.first_step);
      second[n] = along_row(places[n].second, s.second_step);
    }
    UNROLLED (uint n = 0; n < VECTORS; n++)
      store_aligned(apply(first[n], second[n], constants), dst + start + n * stride);
    return;
  }
  NOT_UNROLLED (uint n = 0; n < VECTORS && start + n * stride < s.count; n++)
    zip_by_lanes(s, dst, constants, start + n * stride, s.count);
}

#endif

kernel void KERNEL(const global src_t *first, ulong first_offset, const global src_t *second,
                   ulong second_offset, global dst_t *dst, ulong dst_offset,
                   const global ulong *axes, ulong count, uint rank, uint first_step,
                   uint second_step MORE_ARGUMENTS) {
  Sources sources = {first + first_offset, second + second_offset, (const global Axis *)axes,
                     count, rank, first_step, second_step};
  zip(sources, dst + dst_offset, CONSTANTS, get_global_id(0));
}
