// Finds the table entry, such as a scale and a zero point, that belongs to an element.
//
// The tensor is seen as [lines][line_steps][step_size]. A run is `run_steps` consecutive steps with
// one channel; a line's last run may be short. Each line has `line_channels` channels of its own
// or, where that is 0, all lines have the same. A channel has an entry for each element of a step:
//
//   per tensor                    line_steps = run_steps = all elements, step_size = 1
//   axis 1 of [8][64][196]        line_steps = 64 * 196, run_steps = 196, step_size = 1
//   [256][96] in blocks of 32x1   line_steps = 256, run_steps = 32, step_size = 96, 8 channels
//
//   ENTRY_FLOATS  2 for a table of pairs. With 1, a zero point lies `zeros_at` floats after its
//                 scale; or, where that is 0, all entries have the zero point `constants.s3`
//   LAYOUT        what the build may assume:
//     WHOLE       one entry
//     RUNS        `step_size` is 1; on a GPU also, no vector crosses the end of a run
//     TWO_RUNS    `step_size` is 1, and no run is shorter than a vector
//     LANES       a vector's entries are consecutive, and the table is padded at both ends; on a
//                 GPU, no vector crosses the end of a step, and the table is aligned
//     SCATTERED   nothing

typedef struct {
  const global float *table;
  index_t count, step_size, line_steps, run_steps, line_channels, zeros_at;
  uint4 inverses;  // for `divided`: of `step_size`, `line_steps` and `run_steps`, in that order
  float4 constants;  // the layer's own two, a spare, and the common zero point
} Grid;

typedef struct { floatv first, second; } Parameters;

typedef struct {
  index_t channel;
  index_t in_step;      // the element's place in its step
  index_t left_in_run;   // this step and those after it in the run
  index_t left_in_line;  // this step and those after it in the line
} Place;

#ifndef SECOND_OF_PAIR  // a layer may derive its second parameter from the stored pair
#define SECOND_OF_PAIR(first, second) (second)
#endif

#define HAS_INNER (LAYOUT == LANES || LAYOUT == SCATTERED)  // whether `step_size` may be above 1

// at / divisor. A 32-bit `at` is below 2^31, and is multiplied by `inverse`, which is 2^(31 +
// ceil(log2(divisor))) / divisor, rounded up. mul_hi drops 32 bits, so `at` is doubled.
INLINE index_t divided(index_t at, index_t divisor, uint inverse) {
  if (sizeof(index_t) > sizeof(uint)) return at / divisor;
  return mul_hi(2u * (uint)at, inverse) >> (32u - clz((uint)divisor - 1u));
}

INLINE Place place_of(Grid grid, index_t at) {
  index_t step = HAS_INNER ? divided(at, grid.step_size, grid.inverses.s0) : at;
  index_t line = divided(step, grid.line_steps, grid.inverses.s1);
  index_t in_line = step - line * grid.line_steps;
  index_t run = divided(in_line, grid.run_steps, grid.inverses.s2);
  Place place;
  place.channel = line * grid.line_channels + run;
  place.in_step = HAS_INNER ? at - step * grid.step_size : 0;
  place.left_in_line = grid.line_steps - in_line;
  place.left_in_run = MIN_OF((run + 1) * grid.run_steps - in_line, place.left_in_line);
  return place;
}

// The start of the next run, given a place whose run is used up.
INLINE Place next_run(Grid grid, Place place) {
  place.channel++;
  if (place.left_in_line == 0) {
    place.left_in_line = grid.line_steps;
    if (grid.line_channels == 0) place.channel = 0;
  }
  place.left_in_run = MIN_OF(grid.run_steps, place.left_in_line);
  return place;
}

INLINE const global float *entry_of(Grid grid, Place place) {
  index_t entry = HAS_INNER ? place.channel * grid.step_size + place.in_step : place.channel;
  return grid.table + (size_t)entry * ENTRY_FLOATS;
}

INLINE Parameters in_all_lanes(Grid grid, const global float *entry) {
  Parameters all = {(floatv)entry[0], (floatv)grid.constants.s3};
  if (ENTRY_FLOATS == 2) all.second = (floatv)SECOND_OF_PAIR(entry[0], entry[1]);  // see ranged.cl
  else if (grid.zeros_at) all.second = (floatv)entry[grid.zeros_at];
  return all;
}

INLINE floatv consecutive(const global float *from) {  // only a GPU's entries are aligned
  return CPU_SHAPE ? LOAD(floatv, WIDTH, from) : *(const global floatv *)from;
}

INLINE Parameters one_for_each_lane(Grid grid, const global float *entry) {
  Parameters parameters = {consecutive(entry), (floatv)grid.constants.s3};
  if (grid.zeros_at) parameters.second = consecutive(entry + grid.zeros_at);
  return parameters;
}

// The first `count` lanes of `early`, and the rest of `late`.
INLINE Parameters spliced(Parameters early, Parameters late, int count) {
  early.first = LANE_NUMBERS < count ? early.first : late.first;
  early.second = LANE_NUMBERS < count ? early.second : late.second;
  return early;
}
