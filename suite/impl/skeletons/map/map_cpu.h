// A work-item walks VECTORS consecutive vectors. Each starts at a multiple of WIDTH elements,
// wherever the channels change, so stores stay aligned and no packed byte is written twice.
//
// A stretch is the elements whose parameters one lookup finds. With one scale for each row of a
// matrix it is a row (a run), and all lanes share an entry. With one for each column (LANES) it is
// also a row (a step), but each lane has its own entry. AND_OTHER and IF_OTHER keep their code only
// if the layer has a second source, `other`.

#include "stream.h"

// The elements left in the stretch. Outside LANES, a step is one element.
INLINE index_t stretch_left(Grid grid, Place place) {
  return LAYOUT == LANES ? grid.step_size - place.in_step : place.steps_left_in_run;
}

// The place `elements` later, which is at most the start of the next stretch.
INLINE Place advanced(Grid grid, Place place, index_t elements) {
  if (LAYOUT == LANES) {
    place.in_step += elements;
    if (place.in_step < grid.step_size) return place;
    place.in_step = 0;
  }
  index_t steps_done = LAYOUT == LANES ? 1 : elements;
  place.steps_left_in_line -= steps_done;
  place.steps_left_in_run -= steps_done;
  return place.steps_left_in_run > 0 ? place : next_run(grid, place);
}

// The parameters of a vector whose element in `lane` lies at `place`.
INLINE Parameters parameters_at(Grid grid, Place place, uint lane) {
  const global float *entry = entry_of(grid, place);
  return LAYOUT == LANES ? one_for_each_lane(grid, entry - lane) : in_all_lanes(grid, entry);
}

COMPILED_ONCE void map(const global src_t *src AND_OTHER(const global src_t *other),
                       global dst_t *dst, Grid grid, size_t item) {
  size_t at = item * (VECTORS * WIDTH), end = MIN_OF(at + VECTORS * WIDTH, grid.count);
  Place place = place_of(grid, at);
  bool skip_cache = can_stream(dst);

  while (at < end) {
    index_t body = MIN_OF(stretch_left(grid, place), end - at) / WIDTH * WIDTH;
    if (body > 0) {  // the elements of the whole vectors that lie within this stretch
      const global float *entry = entry_of(grid, place);
      Channel channel = channel_from(grid, parameters_at(grid, place, 0));
      for (size_t stop = at + body; at < stop; at += WIDTH, entry += WIDTH) {
        if (LAYOUT == LANES) channel = channel_from(grid, one_for_each_lane(grid, entry));
        dstv result = apply(load_streaming(src + SRC_AT(at))
                            AND_OTHER(load_streaming(other + SRC_AT(at))), channel);
        store_streaming(result, dst + DST_AT(at), skip_cache);
      }
      place = advanced(grid, place, body);
      continue;
    }

    // This vector crosses stretches or ends the tensor. Each stretch fills some of its lanes.
    uint lanes = MIN_OF(end - at, WIDTH), filled = 0;
    Parameters parameters = parameters_at(grid, place, 0);
    while (true) {
      uint taken = MIN_OF(stretch_left(grid, place), lanes - filled);
      place = advanced(grid, place, taken);
      filled += taken;
      if (filled == lanes) break;
      parameters = spliced(parameters, parameters_at(grid, place, filled), filled);
    }
    const global src_t *from = src + SRC_AT(at);
    floatv x = lanes == WIDTH ? load_streaming(from) : widen(load_part(from, lanes));
    IF_OTHER(floatv y = widen(load_part(other + SRC_AT(at), lanes));)
    dstv result = apply(x AND_OTHER(y), channel_from(grid, parameters));
    if (lanes == WIDTH) store_streaming(result, dst + DST_AT(at), skip_cache);
    else store_part(result, dst + DST_AT(at), lanes);
    at += lanes;
  }
  finish_stores();
}
