// Neighbouring work-items take neighbouring vectors, so that their loads coalesce, and each
// has ITEMS loads in flight before it computes.

// The parameters of the vector that starts at element `at`.
INLINE Channel channel_for(const global float *table, index_t at, index_t run, index_t channels,
                           float2 constants) {
#if LAYOUT == WHOLE
  return channel_at(table, 0, constants);
#elif LAYOUT == CYCLE
  return channels_from(table, at % channels, channels, constants);
#else
  index_t channel = at / run % channels, left = run - at % run;
  union { floatv all; float lane[WIDTH]; } first, second;
  first.all = table[(size_t)channel * PARAMETERS];
  second.all = table[(size_t)channel * PARAMETERS + PARAMETERS - 1];
  if (left < WIDTH) {
#pragma unroll
    for (uint lane = 1; lane < WIDTH; lane++) {
      if (--left == 0) {
        left = run;
        channel = channel + 1 == channels ? 0 : channel + 1;
      }
      first.lane[lane] = table[(size_t)channel * PARAMETERS];
      second.lane[lane] = table[(size_t)channel * PARAMETERS + PARAMETERS - 1];
    }
  }
  return channel_of(first.all, second.all, constants);
#endif
}

INLINE void map(const global src_t *src, global dst_t *dst, const global float *table,
                index_t count, index_t run, index_t channels, float2 constants) {
  index_t stride = (index_t)get_local_size(0) * WIDTH;
  index_t tile = (index_t)get_group_id(0) * ITEMS * stride;
  index_t first = tile + (index_t)get_local_id(0) * WIDTH;

  // `vloadn` may assume only an element's alignment, so compilers split it into narrow loads.
  if (count - tile >= ITEMS * stride && IS_ALIGNED(src, srcv) && IS_ALIGNED(dst, dstv)) {
    srcv held[ITEMS];
#pragma unroll
    for (uint item = 0; item < ITEMS; item++)
      held[item] = load_aligned(src + first + item * stride);
    if (LAYOUT == WHOLE || (LAYOUT == RUNS && run - tile % run >= ITEMS * stride)) {
      Channel channel = channel_at(table, LAYOUT == WHOLE ? 0 : tile / run % channels, constants);
#pragma unroll
      for (uint item = 0; item < ITEMS; item++)
        store_aligned(apply(widen(held[item]), channel), dst + first + item * stride);
      return;
    }
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) {
      index_t at = first + item * stride;
      Channel channel = channel_for(table, at, run, channels, constants);
      store_aligned(apply(widen(held[item]), channel), dst + at);
    }
    return;
  }

#pragma unroll 1
  for (index_t at = first; at < count && at - tile < ITEMS * stride; at += stride) {
    uint lanes = count - at < WIDTH ? count - at : WIDTH;
    Channel channel = channel_for(table, at, run, channels, constants);
    store_part(apply(widen(load_part(src + at, lanes)), channel), dst + at, lanes);
  }
}
