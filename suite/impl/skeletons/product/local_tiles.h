// Many rows on a GPU. Each work-item keeps a tile of sums in registers, as in tiles.h, but a
// work-group loads and decodes each operand only once, into local memory. A stage is the steps that
// it multiplies from there at a time, while the next stage is on its way into registers.
//
//   GROUP        the work-items. PANEL_LANES of them share a panel's width, with a vector each
//   TILE_M       a work-item's rows, interleaved with its neighbours'
//   STAGE_STEPS  the steps in a stage
//   UNROLLING    of the loop over a stage
//
// The including file defines what tiles.h names. `Inputs` and `Weights` are whole chunks of 16
// bytes. A stage of a vector of columns is loaded in four pieces:
//   Piece, load_piece  one of them, as it lies in memory
//   part_of            the `Weights` in it: piece i holds the stage's parts i, i + 4, ...
// It may define SHARED_X_FLIP, the bits to flip in each word of x as that enters local memory.

#define GROUP_ATTRIBUTE __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define ROW_LANES (GROUP / PANEL_LANES)
#define HEIGHT (ROW_LANES * TILE_M)  // a work-group's rows
#define STAGE_PARTS (STAGE_STEPS * PARTS)
#define X_CHUNKS (sizeof(Inputs) / 16)
#define WEIGHT_CHUNKS (sizeof(Weights) / 16)
#define PITCH (STAGE_PARTS * X_CHUNKS | 1)  // an odd number spreads the rows over the banks
#define COPIES (HEIGHT * STAGE_PARTS / GROUP)  // the `Inputs` that each work-item loads
#define ROWS_APART (GROUP / STAGE_PARTS)       // from one of them to the next
#ifndef SHARED_X_FLIP
#define SHARED_X_FLIP 0u
#endif

// A work-item's place across the panel, and down the rows. Each 32 lie 8 across and 4 down, in
// squares of four: bits 0, 2 and 3 of `item` count across, and bits 1 and 4 down. So neighbours
// read the same x or the same weights, and NVIDIA's local memory serves such a pair at once.
INLINE uint column_lane(uint item) {
  return (item & 1) | (item >> 1 & 6) | (item >> 5) % (PANEL_LANES / 8) * 8;
}

INLINE uint row_lane(uint item) {
  return (item >> 1 & 1) | (item >> 3 & 2) | (item >> 5) / (PANEL_LANES / 8) * 4;
}

#if PARTS == 1  // a piece is whole steps
typedef struct { Stored steps[STAGE_STEPS / 4]; } Piece;

INLINE Piece load_piece(Product p, uint panel, uint first_step, uint column, uint piece) {
  Piece loaded;
  UNROLLED (uint n = 0; n < STAGE_STEPS / 4; n++) {
    uint step = MIN_OF(first_step + piece + 4 * n, p.steps - 1);
    loaded.steps[n] = load_weights(p, panel, step, column);
  }
  return loaded;
}

INLINE Weights part_of(Piece loaded, uint piece, uint nth) { return decoded(loaded.steps[nth], 0); }
#endif

typedef union { Inputs inputs; uint4 chunks[X_CHUNKS]; } InputChunks;
typedef union { Weights weights; uint4 chunks[WEIGHT_CHUNKS]; } WeightChunks;

// Local memory holds x as [HEIGHT][PITCH], and then weights as [part][chunk][PANEL_LANES].
INLINE local uint4 *x_in(local uint4 *shared, uint row, uint part) {
  return shared + row * PITCH + part * X_CHUNKS;
}

INLINE local uint4 *weights_in(local uint4 *shared, uint part, uint vector) {
  return shared + HEIGHT * PITCH + part * (WEIGHT_CHUNKS * PANEL_LANES) + vector;
}

INLINE void load_x(Product p, const Row rows[COPIES], InputChunks x[COPIES], uint stage,
                   uint item) {
  uint part = item % STAGE_PARTS, step = MIN_OF(stage * STAGE_STEPS + part / PARTS, p.steps - 1);
  uint tap = tap_of(p, step), in_tap = step - tap * p.tap_steps;
  if (in_tap < whole_steps(p))  // a constant `is_whole` keeps the branch out of the loops
    UNROLLED (uint n = 0; n < COPIES; n++)
      x[n].inputs = load_inputs(p, tap_start(p, rows[n], tap), in_tap, part % PARTS, true);
  else
    UNROLLED (uint n = 0; n < COPIES; n++)
      x[n].inputs = load_inputs(p, tap_start(p, rows[n], tap), in_tap, part % PARTS, false);
}

INLINE void share_weights(local uint4 *shared, Piece loaded, uint piece, uint vector) {
  UNROLLED (uint nth = 0; nth < STAGE_PARTS / 4; nth++) {
    WeightChunks part = {part_of(loaded, piece, nth)};
    local uint4 *to = weights_in(shared, piece + 4 * nth, vector);
    UNROLLED (uint at = 0; at < WEIGHT_CHUNKS; at++) to[at * PANEL_LANES] = part.chunks[at];
  }
}

INLINE void add_part(Sums sums[TILE_M][TILE_N], local uint4 *shared, uint part, uint item) {
  WeightChunks columns[TILE_N];
  local uint4 *weights = weights_in(shared, part, column_lane(item));
  UNROLLED (uint at = 0; at < WEIGHT_CHUNKS; at++)
    columns[0].chunks[at] = weights[at * PANEL_LANES];
#if ROW_SUMS
  columns[1].weights = ones();  // so the second vector of sums has the row's own sum
#endif
  UNROLLED (uint m = 0; m < TILE_M; m++) {
    InputChunks x;
    local uint4 *from = x_in(shared, m * ROW_LANES + row_lane(item), part);
    UNROLLED (uint at = 0; at < X_CHUNKS; at++) x.chunks[at] = from[at];
    UNROLLED (uint n = 0; n < TILE_N; n++)
      sums[m][n] = plus_products(sums[m][n], x.inputs, columns[n].weights);
  }
}

// Stores a work-item's outputs, whose rows are ROW_LANES apart. It asks only once if they align.
INLINE void store_tile(Product p, index_t row, uint group, uint column,
                       const dstv outputs[TILE_M]) {
  if (column < p.columns && outputs_are_aligned(p, WIDTH)) {
    UNROLLED (uint m = 0; m < TILE_M; m++, row += ROW_LANES)
      if (row < p.rows) store_aligned(outputs[m], output_at(p, row, group, column));
  } else {
    UNROLLED (uint m = 0; m < TILE_M; m++, row += ROW_LANES)
      if (row < p.rows) store_outputs(p, row, group, column, outputs[m]);
  }
}

// Work-group `number` computes its tile. `height` and `slices` serve only tiles.h.
INLINE void multiply(Product p, local uint4 *shared, index_t number, uint item, uint height,
                     uint slices, bool rows_first) {
  Corner corner = corner_of(p, number, HEIGHT, /*width=*/1, rows_first);
  uint stage_count = (p.steps + STAGE_STEPS - 1) / STAGE_STEPS;
  uint piece = item / PANEL_LANES, vector = item % PANEL_LANES;  // of the weights to load
  Row rows[COPIES];
  UNROLLED (uint n = 0; n < COPIES; n++)
    rows[n] = row_of(p, corner.row + n * ROWS_APART + item / STAGE_PARTS, corner.group);
  Sums sums[TILE_M][TILE_N];
  UNROLLED (uint at = 0; at < TILE_M * TILE_N; at++) sums[at / TILE_N][at % TILE_N] = 0;

  InputChunks x[COPIES];
  Piece loaded;
  if (stage_count) {
    load_x(p, rows, x, /*stage=*/0, item);
    if (piece < 4) loaded = load_piece(p, corner.panel, 0, vector * WIDTH, piece);
  }
  NOT_UNROLLED (uint stage = 0; stage < stage_count; stage++) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED (uint n = 0; n < COPIES; n++) {
      local uint4 *to = x_in(shared, n * ROWS_APART + item / STAGE_PARTS, item % STAGE_PARTS);
      UNROLLED (uint at = 0; at < X_CHUNKS; at++) to[at] = x[n].chunks[at] ^ SHARED_X_FLIP;
    }
    if (piece < 4) share_weights(shared, loaded, piece, vector);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (stage + 1 < stage_count) {
      load_x(p, rows, x, stage + 1, item);
      uint first_step = (stage + 1) * STAGE_STEPS;
      if (piece < 4) loaded = load_piece(p, corner.panel, first_step, vector * WIDTH, piece);
    }
    uint steps_left = p.steps - stage * STAGE_STEPS;
    if (STAGE_STEPS == 1 || (UNROLLING > 1 && steps_left >= STAGE_STEPS)) {
#pragma unroll UNROLLING
      for (uint part = 0; part < STAGE_PARTS; part++) add_part(sums, shared, part, item);
    } else {
      NOT_UNROLLED (uint part = 0; part < MIN_OF(steps_left, STAGE_STEPS); part++)
        add_part(sums, shared, part, item);
    }
  }

  index_t row = corner.row + row_lane(item);
  uint column = column_lane(item) * WIDTH;
  Columns columns = columns_at(p, corner.panel * PANEL + column);
  dstv outputs[TILE_M];
  UNROLLED (uint m = 0; m < TILE_M; m++)
    outputs[m] = epilogue(p, columns, MIN_OF(row + m * ROW_LANES, p.rows - 1), sums[m][0],
                          ROW_SUM(sums[m]).s0);
  store_tile(p, row, corner.group, corner.column + column, outputs);
}
