// A team of `share` work-items, a power of two, holds one piece in its registers. A work-group
// holds as many teams as fit, so short rows keep it busy too.
//
//   MAX_GROUP  the largest work-group that is ever launched

#define FAN_IN 16u

// Every work-item of the group must call this. Two barriers serve any size of team.
INLINE float2 across_team(float2 range, uint share, local float2 *found, local float2 *merged) {
  uint member = get_local_id(0) & (share - 1), leader = get_local_id(0) - member;
  found[leader + member] = range;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (member < FAN_IN) {
    for (uint other = member + FAN_IN; other < share; other += FAN_IN)
      range = joined(range, found[leader + other]);
    merged[leader + member] = range;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  // One order for the whole team, so that all agree even on the sign of a zero.
  range = merged[leader];
  if (FUSED || member == 0)
    for (uint other = 1; other < min(share, FAN_IN); other++)
      range = joined(range, merged[leader + other]);
  return range;
}

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, index_t rows,
                   index_t length, index_t pieces, uint span, uint share,
                   local float2 *found, local float2 *merged) {
  uint member = get_local_id(0) & (share - 1);
  index_t piece = get_global_id(0) >> (31 - clz(share));
  // Idle teams still meet the barriers. They read the first piece and write nothing.
  bool active = piece < rows * pieces;
  if (!active) piece = 0;

  index_t start = FUSED ? 0 : piece % pieces * span;
  index_t begin = (FUSED ? piece : piece / pieces) * length + start;
  uint count = length - start < span ? length - start : span;
  src += begin;
  bool whole_vectors = count % WIDTH == 0 && IS_ALIGNED(src, srcv);

  // Beyond the piece's end a work-item reads its start again, which spares a branch per load.
  srcv held[ITEMS];
  if (whole_vectors) {
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) {
      uint at = (item * share + member) * WIDTH;
      held[item] = *(const global srcv *)(src + (at < count ? at : 0));
    }
  } else {
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) {
      uint at = (item * share + member) * WIDTH;
      at = at < count ? at : 0;
      held[item] = load_part(src + at, count - at);
    }
  }

  Extremes extremes = no_extremes();
#pragma unroll
  for (uint item = 0; item < ITEMS; item++) extremes = widened(extremes, widen(held[item]));
  float2 range = across_team(across_lanes(extremes), share, found, merged);
  if (!active) return;

#if FUSED
  float2 parameters = row_parameters(range);
  if (member == 0) write_parameters(table, piece, parameters);
  Channel channel = channel_of((floatv)parameters.x, (floatv)parameters.y, (float2)0.0f);
  dst += begin;
  whole_vectors = whole_vectors && IS_ALIGNED(dst, dstv);
#pragma unroll
  for (uint item = 0; item < ITEMS; item++) {
    uint at = (item * share + member) * WIDTH;
    if (at < count) {
      dstv codes = apply(widen(held[item]), channel);
      if (whole_vectors) *(global dstv *)(dst + at) = codes;
      else store_part(codes, dst + at, count - at);
    }
  }
#else
  if (member != 0) return;
  if (pieces > 1) write_piece(table, piece, range);
  else write_parameters(table, piece, row_parameters(range));
#endif
}
