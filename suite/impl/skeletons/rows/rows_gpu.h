// A team of `share` work-items, a power of two, holds one piece in its registers. A work-group
// holds as many teams as fit, so short rows keep it busy too. `shared` has a float2 for each.

#define FAN_IN 16u

// Every work-item of the group must call this. The team's first gets the result.
INLINE float2 across_team(float2 range, uint member, uint share, local float2 *team) {
  team[member] = range;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (member < FAN_IN) {
    for (uint other = member + FAN_IN; other < share; other += FAN_IN)
      range = joined(range, team[other]);
    team[member] = range;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (member == 0)
    for (uint other = 1; other < min(share, FAN_IN); other++) range = joined(range, team[other]);
  return range;
}

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst, index_t rows,
                   index_t length, index_t pieces, uint span, uint share, local float2 *shared) {
  uint member = get_local_id(0) & (share - 1);
  local float2 *team = shared + (get_local_id(0) - member);
  index_t piece = get_global_id(0) >> (31 - clz(share));
  // Idle teams still meet the barriers. They read the first piece and write nothing.
  bool active = piece < rows * pieces;
  if (!active) piece = 0;

  index_t start = FUSED ? 0 : piece % pieces * span;
  index_t begin = (FUSED ? piece : piece / pieces) * length + start;
  uint count = length - start < span ? length - start : span;
  src += begin;
  dst += FUSED ? begin : 0;

  // The body is aligned vectors. The elements before and after it are taken one by one.
  uint lead = LESSER((uint)(-(size_t)src / sizeof(src_t)) % WIDTH, count);
  uint body = !FUSED || IS_ALIGNED(dst + lead, dstv) ? (count - lead) / WIDTH * WIDTH : 0;

  Extremes extremes = no_extremes();
  srcv loaded[ITEMS];
  if (body) {
    // Beyond the body's end a work-item reads its start again, which spares a branch per load.
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) {
      uint at = (item * share + member) * WIDTH;
      loaded[item] = load_aligned(src + lead + (at < body ? at : 0));
    }
  }
#pragma unroll 1
  for (uint edge = member; edge < count - body; edge += share)
    extremes = widened(extremes, widen((srcv)src[edge < lead ? edge : edge + body]));
  if (body) {
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) extremes = widened(extremes, widen(loaded[item]));
  }

  float2 range = across_team(across_lanes(extremes), member, share, team);
  if (member == 0) {
    float2 parameters = team[0] = row_parameters(range);
    if (active && pieces > 1) write_piece(table, piece, range);
    else if (active) write_parameters(table, piece, parameters);
  }

#if FUSED
  barrier(CLK_LOCAL_MEM_FENCE);
  if (!active) return;
  Channel channel = channel_from(team[0]);
#pragma unroll
  for (uint item = 0; item < ITEMS; item++) {
    uint at = (item * share + member) * WIDTH;
    if (at < body) store_aligned(apply(widen(loaded[item]), channel), dst + lead + at);
  }
#pragma unroll 1
  for (uint edge = member; edge < count - body; edge += share) {
    uint at = edge < lead ? edge : edge + body;
    dst[at] = apply(widen((srcv)src[at]), channel).s0;
  }
#endif
}
