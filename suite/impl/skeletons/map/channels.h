// Finds the table entry, such as a scale and a zero point, that belongs to an element.
//
// The tensor is seen as [lines][line_steps][step_size]. A run is `run_steps` consecutive steps that
// share their entries, and a channel is a run's number in the table. Element [line][step][in_step]
// has entry channel * step_size + in_step, with channel = line * line_channels + step / run_steps.
// So [4][256][96] in blocks of 1x32x1 is 4 lines of 256 steps of 96 elements, in runs of 32 steps.
// The channel advances by `line_channels` for each line: 8 here, and 0 if all lines share entries.
//
//   ENTRY_FLOATS  2 for a table of pairs. With 1, a zero point lies `zeros_at` floats after its
//                 scale; or, where that is 0, all entries have the zero point COMMON_ZERO
//   LAYOUT        what the build may assume:
//     WHOLE       one entry
//     RUNS        `step_size` is 1; on a GPU also, no vector crosses the end of a run
//     TWO_RUNS    `step_size` is 1, and no run is shorter than a vector
//     LANES       a vector's entries are consecutive, and the table is padded at both ends; on a
//                 GPU, no vector crosses the end of a step, and the table is aligned
//     SCATTERED   nothing

#include "quotient.h"

typedef struct {
  const global float *table;
  index_t count, step_size, line_steps, run_steps, line_channels, zeros_at;
  uint4 inverses;  // for `divided`: of `step_size`, `line_steps` and `run_steps`, in that order
  float4 constants;  // s0 and s1 are for the layer's `channel_of`, s2 is unused, s3 is COMMON_ZERO
} Grid;
#define COMMON_ZERO constants.s3

typedef struct { floatv first, second; } Parameters;  // such as a scale and a zero point

// Where an element lies. Both counts of the steps left include the element's own step.
typedef struct { index_t channel, in_step, steps_left_in_run, steps_left_in_line; } Place;

#ifndef SECOND_OF_PAIR  // a layer may derive its second parameter from the stored pair
#define SECOND_OF_PAIR(first, second) (second)
#endif

#define HAS_WIDE_STEPS (LAYOUT == LANES || LAYOUT == SCATTERED)  // else `step_size` is 1

INLINE Place place_of(Grid grid, index_t at) {
  index_t step = HAS_WIDE_STEPS ? divided(at, grid.step_size, grid.inverses.s0) : at;
  index_t line = divided(step, grid.line_steps, grid.inverses.s1);
  index_t in_line = step - line * grid.line_steps;
  index_t run = divided(in_line, grid.run_steps, grid.inverses.s2);
  Place place;
  place.channel = line * grid.line_channels + run;
  place.in_step = HAS_WIDE_STEPS ? at - step * grid.step_size : 0;
  place.steps_left_in_line = grid.line_steps - in_line;
  // A line's last run may be short.
  place.steps_left_in_run = MIN_OF((run + 1) * grid.run_steps - in_line, place.steps_left_in_line);
  return place;
}

// The start of the next run. The caller has already taken the finished run's steps off `place`.
INLINE Place next_run(Grid grid, Place place) {
  place.channel++;
  if (place.steps_left_in_line == 0) {
    place.steps_left_in_line = grid.line_steps;
    if (grid.line_channels == 0) place.channel = 0;  // all lines share the same channels
  }
  place.steps_left_in_run = MIN_OF(grid.run_steps, place.steps_left_in_line);
  return place;
}

INLINE const global float *entry_of(Grid grid, Place place) {
  index_t entry = HAS_WIDE_STEPS ? place.channel * grid.step_size + place.in_step : place.channel;
  return grid.table + (size_t)entry * ENTRY_FLOATS;
}

INLINE Parameters in_all_lanes(Grid grid, const global float *entry) {
  Parameters all = {(floatv)entry[0], (floatv)grid.COMMON_ZERO};
  if (ENTRY_FLOATS == 2) all.second = (floatv)SECOND_OF_PAIR(entry[0], entry[1]);
  else if (grid.zeros_at) all.second = (floatv)entry[grid.zeros_at];
  return all;
}

INLINE floatv consecutive(const global float *from) {  // only a GPU's entries are aligned
  return CPU_SHAPE ? LOAD(floatv, WIDTH, from) : *(const global floatv *)from;
}

INLINE Parameters one_for_each_lane(Grid grid, const global float *entry) {
  Parameters parameters = {consecutive(entry), (floatv)grid.COMMON_ZERO};
  if (grid.zeros_at) parameters.second = consecutive(entry + grid.zeros_at);
  return parameters;
}

// Lanes below `count` come from `early`, and the others from `late`.
INLINE Parameters spliced(Parameters early, Parameters late, int count) {
  early.first = LANE_NUMBERS < count ? early.first : late.first;
  early.second = LANE_NUMBERS < count ? early.second : late.second;
  return early;
}
