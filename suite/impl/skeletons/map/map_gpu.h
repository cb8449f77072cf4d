// Neighbouring work-items take neighbouring vectors, so that their loads coalesce, and each has
// VECTORS loads in flight before it computes. A step is `step_size` elements with a table entry
// each, and a run is consecutive steps that repeat those entries (channels.h). A vector has one
// entry (LAYOUT is WHOLE or RUNS), two (TWO_RUNS), consecutive ones (LANES) or any (SCATTERED).

INLINE Parameters parameters_at(Grid grid, index_t at) {  // of the vector that starts at `at`
  if (LAYOUT == WHOLE) return in_all_lanes(grid, grid.table);
  Place place = place_of(grid, at);
  if (LAYOUT == LANES) return one_for_each_lane(grid, entry_of(grid, place));
  Parameters parameters = in_all_lanes(grid, entry_of(grid, place));
  if (LAYOUT == RUNS) return parameters;
  if (LAYOUT == TWO_RUNS) {  // the lanes beyond this run take the last lane's entry
    Place last = place_of(grid, MIN_OF(at + (WIDTH - 1), grid.count - 1));
    int lanes_in_run = MIN_OF(place.steps_left_in_run, WIDTH);
    return spliced(parameters, in_all_lanes(grid, entry_of(grid, last)), lanes_in_run);
  }
  UNROLLED (uint lane = 1; lane < WIDTH; lane++) {  // overwrites the lanes from `lane` on
    Place own = place_of(grid, MIN_OF(at + lane, grid.count - 1));
    parameters = spliced(parameters, in_all_lanes(grid, entry_of(grid, own)), lane);
  }
  return parameters;
}

INLINE void map(const global src_t *src, global dst_t *dst, Grid grid, size_t item) {
  // This work-item's vectors start at element `first`, lie `stride` apart, and span `reach`.
  index_t stride = (index_t)get_local_size(0) * WIDTH;
  index_t first = (index_t)get_group_id(0) * VECTORS * stride + (index_t)get_local_id(0) * WIDTH;
  if (LAYOUT == LANES) {
    // The vectors lie a step apart, where they mostly share entries. A band is the work-items that
    // together cover VECTORS consecutive steps. `divided` computes item * WIDTH / step_size.
    stride = grid.step_size;
    index_t band = divided((index_t)item * WIDTH, stride, grid.inverses.s0);
    first = (index_t)item * WIDTH + band * (VECTORS - 1) * stride;  // skips earlier bands' steps
  }
  index_t reach = (VECTORS - 1) * stride + WIDTH;

  // The fast path loads whole, aligned vectors.
  if (first + reach <= grid.count && IS_ALIGNED(src, srcv) && IS_ALIGNED(dst, dstv)) {
    src += SRC_AT(first);
    dst += DST_AT(first);
    srcv loaded[VECTORS];
    UNROLLED (uint n = 0; n < VECTORS; n++) loaded[n] = load_aligned(src + n * SRC_AT(stride));

    Place place = place_of(grid, first);
    index_t steps_spanned = LAYOUT == LANES ? VECTORS : reach;  // otherwise a step is an element
    bool in_one_run = VECTORS > 1 && place.steps_left_in_run >= steps_spanned;
    if (LAYOUT == WHOLE || (LAYOUT != SCATTERED && in_one_run)) {
      // All vectors share their parameters, so one lookup serves them, even with TWO_RUNS.
      Channel channel = channel_from(grid, LAYOUT == TWO_RUNS
                                               ? in_all_lanes(grid, entry_of(grid, place))
                                               : parameters_at(grid, first));
      UNROLLED (uint n = 0; n < VECTORS; n++)
        store_aligned(apply(widen(loaded[n]), channel), dst + n * DST_AT(stride));
      return;
    }
    // The compiler cannot move a load above a store that might alias it, so all lookups come first.
    Parameters own[VECTORS];
    UNROLLED (uint n = 0; n < VECTORS; n++) own[n] = parameters_at(grid, first + n * stride);
    UNROLLED (uint n = 0; n < VECTORS; n++)
      store_aligned(apply(widen(loaded[n]), channel_from(grid, own[n])), dst + n * DST_AT(stride));
    return;
  }

  // The slow path, for the tensor's end and for buffers that are not aligned.
  NOT_UNROLLED (index_t at = first; at < grid.count && at - first < reach; at += stride) {
    uint lanes = MIN_OF(grid.count - at, WIDTH);
    Channel channel = channel_from(grid, parameters_at(grid, at));
    store_part(apply(widen(load_part(src + SRC_AT(at), lanes)), channel), dst + DST_AT(at), lanes);
  }
}
