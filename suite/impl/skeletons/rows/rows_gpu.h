// rows.h on a GPU. A piece is a row, or `span` elements of a long one. `items_per_piece`
// work-items, a power of two, hold it in their registers; `rank` is a work-item's number among
// them. A work-group takes as many pieces as fit. `shared` has a float2 for each work-item, and
// `partials` is one piece's share. Of a piece's `count` elements, `lead` come before the first
// aligned address, and `body` follow in aligned vectors. The other count - body are its edges.
//
//   GROUP         the work-items of a work-group
//   FUSED         1 to write codes too. With 0, `table` gets the pieces' extremes if rows are cut
//   JOINS_PIECES  1 where an earlier launch has written each piece's extremes to `ranges`

#define FAN_IN 16u
// Merges the ranges of a piece's work-items: first into FAN_IN ranges, and those into rank 0's. All
// work-items must call this. The loops have fixed lengths so that they unroll. Their indices wrap
// around within the piece, since merging a range twice does no harm.
INLINE float2 across_items(float2 range, uint rank, uint items_per_piece, local float2 *partials) {
  partials[rank] = range;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (rank < FAN_IN && items_per_piece > FAN_IN) {
    UNROLLED (uint step = FAN_IN; step < GROUP; step += FAN_IN)
      range = merged(range, partials[(rank + step) & (items_per_piece - 1)]);
    partials[rank] = range;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (rank == 0)
    UNROLLED (uint other = 1; other < FAN_IN; other++)
      range = merged(range, partials[other & (items_per_piece - 1)]);
  return range;
}

INLINE void reduce(const global src_t *src, global float *table, global dst_t *dst,
                   const global float2 *ranges, index_t rows, index_t length, index_t pieces,
                   uint span, uint items_per_piece, local float2 *shared) {
  uint rank = get_local_id(0) & (items_per_piece - 1);
  local float2 *partials = shared + (get_local_id(0) - rank);
  index_t piece = get_global_id(0) >> (31 - clz(items_per_piece));  // divides by that power of two
  // Idle work-items still meet the barriers. They read the first piece and write nothing.
  bool active = piece < rows * pieces;
  if (!active) piece = 0;

  if (FUSED && !JOINS_PIECES) pieces = 1;  // as it is anyway, but now the compiler knows
  index_t row = piece / pieces, start = (piece - row * pieces) * span, begin = row * length + start;
  uint count = length - start < span ? length - start : span;
  src += begin;
  dst += FUSED ? begin : 0;

  uint lead = MIN_OF(TO_NEXT_VECTOR(src), count);
  bool can_use_vectors = !FUSED || IS_ALIGNED(dst + lead, dstv);
  uint body = can_use_vectors ? (count - lead) / WIDTH * WIDTH : 0;

  Extremes extremes = no_extremes();
  srcv loaded[VECTORS];
  if (body) {  // past the body's end a work-item reads its start again, to spare a branch per load
    UNROLLED (uint n = 0; n < VECTORS; n++) {
      uint at = (n * items_per_piece + rank) * WIDTH;
      loaded[n] = load_aligned(src + lead + (at < body ? at : 0));
    }
  }
#if JOINS_PIECES
  float2 range = (float2)(INFINITY, -INFINITY);
  for (uint other = rank; other < pieces; other += items_per_piece)
    range = merged(ranges[row * pieces + other], range);
  if (SYMMETRIC) range.x = 0.0f;  // a symmetric range always starts at 0
#else
  NOT_UNROLLED (uint edge = rank; edge < count - body; edge += items_per_piece)
    extremes = including(extremes, widen((srcv)src[edge < lead ? edge : edge + body]));
  if (body)
    UNROLLED (uint n = 0; n < VECTORS; n++) extremes = including(extremes, widen(loaded[n]));
  float2 range = across_lanes(extremes);
#endif

  range = across_items(range, rank, items_per_piece, partials);
  if (rank == 0) {
    float2 parameters = partials[0] = row_parameters(range);  // for the piece's other work-items
    bool next_launch_merges = !FUSED && pieces > 1;
    if (active && next_launch_merges) write_piece(table, piece, range);
    else if (active && start == 0) write_parameters(table, row, parameters);  // a row's first piece
  }

#if FUSED
  barrier(CLK_LOCAL_MEM_FENCE);
  if (!active) return;
  Channel channel = channel_from(partials[0]);  // the row's parameters, such as a scale
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    uint at = (n * items_per_piece + rank) * WIDTH;
    if (at < body) store_aligned(apply(widen(loaded[n]), channel), dst + lead + at);
  }
  NOT_UNROLLED (uint edge = rank; edge < count - body; edge += items_per_piece) {
    uint at = edge < lead ? edge : edge + body;  // the elements before the aligned body, then after
    dst[at] = apply(widen((srcv)src[at]), channel).s0;
  }
#endif
}
