// Short rows on a GPU: each work-item takes one, from a tile in local memory. `shared` holds
// the tile's source, rounded up to a multiple of WORD (16 bytes), and then its destination.
// FUSED is 1 to write the codes too. With SYMMETRIC, a range is (0, the largest magnitude).

#include "staging.h"

INLINE floatv vector_in(const local src_t *row, uint number) {
  return widen(PASTE(as_, SRC_VECTOR)(((const local SRC_WORDS *)row)[number]));
}

// A loop over a row's vectors. Rows of an even number of vectors would all start in a few banks of
// local memory, so there the loop begins at the caller's `item` modulo `vectors`, and wraps around.
#define FOR_VECTORS(number, vectors)                                                  \
  _Pragma("unroll 2") for (uint done = 0, number = vectors % 2 ? 0 : item % vectors;  \
                           done < vectors; done++, number = number + 1 < vectors ? number + 1 : 0)

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, index_t rows,
                   uint length, local uint4 *shared) {
  uint item = get_local_id(0), group = get_local_size(0);
  index_t first_row = (index_t)get_group_id(0) * group;
  uint own_rows = MIN_OF(rows - first_row, group);  // this work-group's
  uint vectors = length % WIDTH ? 0 : length / WIDTH;  // in a row. 0 if it goes element by element
  local uint4 *results = shared + (group * length * sizeof(src_t) + WORD - 1) / WORD;
  stage_in((const global uchar *)(src + first_row * length), shared,
           own_rows * length * sizeof(src_t), /*padded_every=*/0);

  if (item < own_rows) {
    const local src_t *row = (const local src_t *)shared + item * length;
    Extremes extremes = no_extremes();
    float2 range;
    if (vectors) {
      FOR_VECTORS(number, vectors) extremes = including(extremes, vector_in(row, number));
      range = across_lanes(extremes);  // which applies SYMMETRIC itself
    } else {
#pragma unroll 4
      for (uint at = 0; at < length; at++) extremes = including(extremes, widen((srcv)row[at]));
      range = (float2)(SYMMETRIC ? 0.0f : extremes.low.s0, extremes.high.s0);
    }
    float2 parameters = row_parameters(range);
    write_parameters(table, first_row + item, parameters);
#if FUSED
    local dst_t *codes = (local dst_t *)results + item * length;
    Channel channel = channel_from(parameters);
    if (vectors) {
      FOR_VECTORS(number, vectors)
        ((local DST_WORDS *)codes)[number] =
            PASTE(as_, DST_WORDS)(apply(vector_in(row, number), channel));
    } else {
#pragma unroll 4
      for (uint at = 0; at < length; at++) codes[at] = apply(widen((srcv)row[at]), channel).s0;
    }
#endif
  }
  if (FUSED)
    stage_out(results, (global uchar *)(dst + first_row * length),
              own_rows * length * sizeof(dst_t));
}
