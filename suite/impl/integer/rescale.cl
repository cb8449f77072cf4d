// rescale: the output stage alone. Each row of stage.h's table repeats the channels up to the
// length `period`, a multiple of WIDTH. So element i has the table's entry i % period.
//
// A work-item takes VECTORS vectors. On a CPU they are consecutive. On a GPU they lie a period
// apart, and so share their channels; a tile is VECTORS periods. `limits` is as in stage.h.

#define ANY_SUMS
#include "storage.h"
#include "stage.h"

// Rescales a vector that is unaligned, or is cut short by the tensor's end.
INLINE void rescale_partial(const global int *src, global dst_t *dst, index_t at, index_t count,
                            Stage stage, int4 limits) {
  uint lanes = MIN_OF(count - at, WIDTH);
  store_part(apply_stage(stage, as_uintv(load_part(src + at, lanes)), limits), dst + at, lanes);
}

#if CPU_SHAPE
#include "stream.h"

COMPILED_ONCE void rescale_item(const global int *src, global dst_t *dst, const global uint *table,
                                index_t count, index_t period, int4 limits, index_t item) {
  index_t at = item * (VECTORS * WIDTH), end = MIN_OF(at + VECTORS * WIDTH, count);
  index_t channel = at % period;
  bool skip_cache = can_stream(dst);
  for (; at + WIDTH <= end; at += WIDTH) {
    prefetch_ahead(src + at);
    uintv sums = as_uintv(LOAD(intv, WIDTH, src + at));
    dstv codes = apply_stage(stage_at(table + channel, period), sums, limits);
    store_streaming(codes, dst + at, skip_cache);
    channel = channel + WIDTH == period ? 0 : channel + WIDTH;
  }
  finish_stores();
  Stage stage = stage_at(table + channel, period);  // for the tail, which is less than one vector
  NOT_UNROLLED (; at < end; at += WIDTH) rescale_partial(src, dst, at, count, stage, limits);
}
#else
COMPILED_ONCE void rescale_item(const global int *src, global dst_t *dst, const global uint *table,
                                index_t count, index_t period, int4 limits, index_t item) {
  // `tile` and `channel` are the quotient and the remainder of item * WIDTH by `period`.
  index_t tile = item * WIDTH / period, channel = item * WIDTH - tile * period;
  index_t at = tile * VECTORS * period + channel, end = MIN_OF(at + VECTORS * period, count);
  Stage stage = stage_at(table + channel, period);
  bool is_aligned = IS_ALIGNED(src, intv) && IS_ALIGNED(dst, dstv);
  if (is_aligned && at + (VECTORS - 1) * period + WIDTH <= count) {  // even the last vector fits
    intv sums[VECTORS];
    UNROLLED (uint n = 0; n < VECTORS; n++) sums[n] = load_aligned(src + at + n * period);
    UNROLLED (uint n = 0; n < VECTORS; n++)
      store_aligned(apply_stage(stage, as_uintv(sums[n]), limits), dst + at + n * period);
    return;
  }
  NOT_UNROLLED (; at < end; at += period) rescale_partial(src, dst, at, count, stage, limits);
}
#endif

kernel void KERNEL(const global int *src, ulong src_offset, global dst_t *dst, ulong dst_offset,
                   const global uint *table, ulong count, ulong period, int4 limits) {
  rescale_item(src + src_offset, dst + dst_offset, table, count, period, limits, get_global_id(0));
}
