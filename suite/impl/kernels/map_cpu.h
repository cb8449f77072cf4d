// A work-item walks ITEMS consecutive vectors, a run of one channel at a time.

#include "stream.h"

INLINE void map_run(const global src_t *src, global dst_t *dst, uint count, Channel channel) {
  if (count < WIDTH) {
    store_part(apply(widen(load_part(src, count)), channel), dst, count);
    return;
  }
  // The ragged ends are whole vectors that overlap the body.
  size_t at = run_lead(dst), last = count - WIDTH;
  if (at) STORE(dstv, apply(load_run(src), channel), dst);
  for (; at <= last; at += WIDTH) store_run(apply(load_run(src + at), channel), dst + at);
  if (at < count) STORE(dstv, apply(load_run(src + last), channel), dst + last);
}

INLINE void map(const global src_t *src, global dst_t *dst, const global float *table,
                index_t count, index_t run, index_t channels, float2 constants) {
  index_t at = (index_t)get_global_id(0) * (ITEMS * WIDTH);
  index_t end = count - at < ITEMS * WIDTH ? count : at + ITEMS * WIDTH;

#if LAYOUT == CYCLE
  index_t phase = at % channels, stride = WIDTH % channels;
  for (; at + WIDTH <= end; at += WIDTH) {
    Channel channel = channels_from(table, phase, channels, constants);
    STORE(dstv, apply(load_run(src + at), channel), dst + at);
    phase += stride;
    phase -= phase >= channels ? channels : 0;
  }
  if (at < end) {
    Channel channel = channels_from(table, phase, channels, constants);
    store_part(apply(widen(load_part(src + at, end - at)), channel), dst + at, end - at);
  }
#else
  index_t channel = at / run % channels, run_end = at - at % run + run;
  while (at < end) {
    index_t stop = run_end < end ? run_end : end;
    map_run(src + at, dst + at, stop - at, channel_at(table, channel, constants));
    at = stop;
    run_end += run;
    channel = channel + 1 == channels ? 0 : channel + 1;
  }
  finish_stores();
#endif
}
