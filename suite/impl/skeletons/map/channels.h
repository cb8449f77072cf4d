// Finds the table entry, such as a scale and a zero point, that belongs to an element.
//
// The tensor is seen as [lines][length][inner]. An index along `length` is a step, and `run`
// consecutive steps have one channel; a line's last run may be short. Each line has `per_line`
// channels of its own or, where that is 0, all lines have the same. A channel has one entry for
// each of the `inner` elements of a step. For example:
//
//   per tensor                    length = run = all elements, inner = 1
//   axis 1 of [8][64][196]        length = 64 * 196, run = 196, inner = 1, per_line = 0
//   blocks of 32 along [256][96]  length = 256, run = 32, inner = 96, per_line = 8 (axis 0)
//
//   ENTRY_FLOATS  2 for a table of pairs. With 1, an entry's second parameter lies `plane` floats
//                 after its first; or, where that is 0, it is the last of the constants
//   LAYOUT        what the build may assume:
//     WHOLE       one entry
//     RUNS        `inner` is 1; on a GPU also, no vector crosses the end of a run
//     TWO_RUNS    `inner` is 1, and no run is shorter than a vector
//     LANES       a vector before and after the table can be read; on a GPU, no vector crosses
//                 the end of a step, and the table is aligned
//     SCATTERED   nothing

typedef struct {
  const global float *table;
  index_t count, inner, length, run, per_line, plane;
  uint4 inverses;  // of `inner`, `length` and `run`
  float4 constants;
} Grid;

typedef struct { floatv first, second; } Parameters;

typedef struct {
  index_t channel;
  index_t across;      // the element's place in its step
  index_t run_steps;   // this step and those after it in the run
  index_t line_steps;  // this step and those after it in the line
} Place;

#ifndef SECOND_OF_PAIR  // a layer may derive its second parameter from the stored pair
#define SECOND_OF_PAIR(first, second) (second)
#endif

#define HAS_INNER (LAYOUT == LANES || LAYOUT == SCATTERED)  // whether `inner` may be above 1

// at / divisor. A 32-bit index is multiplied by `inverse`, 2^(31 + ceil(log2(divisor))) / divisor
// rounded up. It is below 2^31.
INLINE index_t divided(index_t at, index_t divisor, uint inverse) {
  if (sizeof(index_t) > sizeof(uint)) return at / divisor;
  return mul_hi(2u * (uint)at, inverse) >> (32u - clz((uint)divisor - 1u));
}

INLINE Place place_of(Grid grid, index_t at) {
  index_t step = HAS_INNER ? divided(at, grid.inner, grid.inverses.s0) : at;
  index_t line = divided(step, grid.length, grid.inverses.s1), along = step - line * grid.length;
  index_t run = divided(along, grid.run, grid.inverses.s2);
  Place place;
  place.channel = line * grid.per_line + run;
  place.across = HAS_INNER ? at - step * grid.inner : 0;
  place.line_steps = grid.length - along;
  place.run_steps = MIN_OF((run + 1) * grid.run - along, place.line_steps);
  return place;
}

// The start of the next run, given a place whose run is used up.
INLINE Place next_run(Grid grid, Place place) {
  place.channel++;
  if (place.line_steps == 0) {
    place.line_steps = grid.length;
    if (grid.per_line == 0) place.channel = 0;
  }
  place.run_steps = MIN_OF(grid.run, place.line_steps);
  return place;
}

INLINE const global float *entry_of(Grid grid, Place place) {
  index_t entry = HAS_INNER ? place.channel * grid.inner + place.across : place.channel;
  return grid.table + (size_t)entry * ENTRY_FLOATS;
}

INLINE Parameters in_all_lanes(Grid grid, const global float *entry) {
  Parameters all = {(floatv)entry[0], (floatv)grid.constants.s3};
  if (ENTRY_FLOATS == 2) all.second = (floatv)SECOND_OF_PAIR(entry[0], entry[1]);
  else if (grid.plane) all.second = (floatv)entry[grid.plane];
  return all;
}

INLINE floatv consecutive(const global float *from) {
  return CPU_SHAPE ? LOAD(floatv, WIDTH, from) : *(const global floatv *)from;
}

INLINE Parameters one_for_each_lane(Grid grid, const global float *entry) {
  Parameters parameters = {consecutive(entry), (floatv)grid.constants.s3};
  if (grid.plane) parameters.second = consecutive(entry + grid.plane);
  return parameters;
}

// The first `count` lanes of `early`, and the rest of `late`.
INLINE Parameters spliced(Parameters early, Parameters late, int count) {
  early.first = LANE_NUMBERS < count ? early.first : late.first;
  early.second = LANE_NUMBERS < count ? early.second : late.second;
  return early;
}
