// A work-item walks VECTORS consecutive vectors. Each starts at a multiple of WIDTH elements,
// wherever the channels change, so stores stay aligned and no packed byte is written twice.
//
// The tensor is seen as [lines][steps][step_size], and a run is consecutive steps that share their
// scales (channels.h). A stretch is the elements that one lookup in the table serves. With the
// layout LANES it is a step, whose elements have consecutive entries. Otherwise a step is one
// element, and a stretch is a run, with one entry. A `Place` is an element's position, and a
// `Channel` its parameters as `apply` takes them.

#include "stream.h"

INLINE index_t stretch_left(Grid grid, Place place) {  // in elements
  return LAYOUT == LANES ? grid.step_size - place.in_step : place.steps_left_in_run;
}

// The place `elements` later, which is at most the start of the next stretch.
INLINE Place advanced(Grid grid, Place place, index_t elements) {
  if (LAYOUT == LANES) {
    place.in_step += elements;
    if (place.in_step < grid.step_size) return place;
    place.in_step = 0;  // the step is finished, and is counted below
  }
  index_t steps_done = LAYOUT == LANES ? 1 : elements;
  place.steps_left_in_line -= steps_done;
  place.steps_left_in_run -= steps_done;
  return place.steps_left_in_run > 0 ? place : next_run(grid, place);
}

// The parameters of a vector whose element in `lane` lies at `place`. With LANES, the vector's
// entries start `lane` entries before that element's.
INLINE Parameters parameters_at(Grid grid, Place place, uint lane) {
  const global float *entry = entry_of(grid, place);
  return LAYOUT == LANES ? one_for_each_lane(grid, entry - lane) : in_all_lanes(grid, entry);
}

COMPILED_ONCE void map(const global src_t *src, global dst_t *dst, Grid grid, size_t item) {
  size_t at = item * (VECTORS * WIDTH), end = MIN_OF(at + VECTORS * WIDTH, grid.count);
  Place place = place_of(grid, at);
  bool skip_cache = can_stream(dst);

  while (at < end) {
    index_t body = MIN_OF(stretch_left(grid, place), end - at) / WIDTH * WIDTH;
    if (body > 0) {  // `body` counts the elements of the whole vectors within this stretch
      const global float *entry = entry_of(grid, place);  // used only with LANES
      Channel channel = channel_from(grid, parameters_at(grid, place, /*lane=*/0));
      for (size_t stop = at + body; at < stop; at += WIDTH, entry += WIDTH) {
        if (LAYOUT == LANES) channel = channel_from(grid, one_for_each_lane(grid, entry));
        dstv result = apply(load_streaming(src + SRC_AT(at)), channel);
        store_streaming(result, dst + DST_AT(at), skip_cache);
      }
      place = advanced(grid, place, body);
      continue;
    }

    // This vector crosses stretches or ends the tensor. Each stretch sets lanes `filled` and above.
    uint lanes = MIN_OF(end - at, WIDTH), filled = 0;
    Parameters parameters = parameters_at(grid, place, /*lane=*/0);
    while (true) {
      uint taken = MIN_OF(stretch_left(grid, place), lanes - filled);
      place = advanced(grid, place, taken);
      filled += taken;
      if (filled == lanes) break;
      parameters = spliced(parameters, parameters_at(grid, place, filled), filled);
    }
    const global src_t *from = src + SRC_AT(at);
    floatv x = lanes == WIDTH ? load_streaming(from) : widen(load_part(from, lanes));
    dstv result = apply(x, channel_from(grid, parameters));
    if (lanes == WIDTH) store_streaming(result, dst + DST_AT(at), skip_cache);
    else store_part(result, dst + DST_AT(at), lanes);
    at += lanes;
  }
  finish_stores();
}
