// Many rows on a GPU. Each work-item keeps a tile of sums in registers, as in tiles.h, but a
// work-group loads and decodes each operand only once, into local memory. A stage is the steps that
// it multiplies from there at a time, while the next stage is on its way into registers.
//
//   GROUP            the work-items. PANEL_LANES of them share a panel's width
//   TILE_M, VECTORS  a work-item's rows and vectors of columns, interleaved with its neighbours'
//   STAGE_STEPS      the steps in a stage
//   UNROLLING        of the loop over a stage
//
// The including file defines what tiles.h names. `Inputs` and `Weights` are whole chunks of 16
// bytes. A stage of a vector of columns is loaded in four pieces:
//   Piece, load_piece  one of them, as it lies in memory
//   part_of            the `Weights` in it: piece i holds the stage's parts i, i + 4, ...

#define GROUP_ATTRIBUTE __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define ROW_LANES (GROUP / PANEL_LANES)
#define HEIGHT (ROW_LANES * TILE_M)  // a work-group's rows
#define PANEL_VECTORS (PANEL_LANES * VECTORS)
#define STAGE_PARTS (STAGE_STEPS * PARTS)
#define X_CHUNKS (sizeof(Inputs) / 16)
#define WEIGHT_CHUNKS (sizeof(Weights) / 16)
#define PITCH (STAGE_PARTS * X_CHUNKS | 1)  // an odd number spreads the rows over the banks
#define COPIES (HEIGHT * STAGE_PARTS / GROUP)  // the `Inputs` that each work-item loads
#define ROWS_APART (GROUP / STAGE_PARTS)       // from one of them to the next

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

// Local memory holds x as [HEIGHT][PITCH], and then weights as [part][chunk][PANEL_VECTORS].
INLINE local uint4 *x_in(local uint4 *shared, uint row, uint part) {
  return shared + row * PITCH + part * X_CHUNKS;
}

INLINE local uint4 *weights_in(local uint4 *shared, uint part, uint vector) {
  return shared + HEIGHT * PITCH + part * (WEIGHT_CHUNKS * PANEL_VECTORS) + vector;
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
    UNROLLED (uint at = 0; at < WEIGHT_CHUNKS; at++) to[at * PANEL_VECTORS] = part.chunks[at];
  }
}

INLINE void add_part(Sums sums[TILE_M][TILE_N], local uint4 *shared, uint part, uint item) {
  WeightChunks columns[TILE_N];
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    local uint4 *from = weights_in(shared, part, n * PANEL_LANES + item % PANEL_LANES);
    UNROLLED (uint at = 0; at < WEIGHT_CHUNKS; at++)
      columns[n].chunks[at] = from[at * PANEL_VECTORS];
  }
#if ROW_SUMS
  columns[VECTORS].weights = ones();  // so the last vector of sums has the row's own sum
#endif
  UNROLLED (uint m = 0; m < TILE_M; m++) {
    InputChunks x;
    local uint4 *from = x_in(shared, m * ROW_LANES + item / PANEL_LANES, part);
    UNROLLED (uint at = 0; at < X_CHUNKS; at++) x.chunks[at] = from[at];
    UNROLLED (uint n = 0; n < TILE_N; n++)
      sums[m][n] = plus_products(sums[m][n], x.inputs, columns[n].weights);
  }
}

// Work-group `number` computes its tile. `height` and `slices` serve only tiles.h.
INLINE void multiply(Product p, local uint4 *shared, index_t number, uint item, uint height,
                     uint slices, bool rows_first) {
  Corner corner = corner_of(p, number, HEIGHT, /*width=*/1, rows_first);
  uint stage_count = (p.steps + STAGE_STEPS - 1) / STAGE_STEPS;
  uint piece = item / PANEL_VECTORS, vector = item % PANEL_VECTORS;  // of the weights to load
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
      UNROLLED (uint at = 0; at < X_CHUNKS; at++) to[at] = x[n].chunks[at];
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

  UNROLLED (uint n = 0; n < VECTORS; n++) {
    uint column = (n * PANEL_LANES + item % PANEL_LANES) * WIDTH;
    Columns columns = columns_at(p, corner.panel * PANEL + column);
    UNROLLED (uint m = 0; m < TILE_M; m++) {
      index_t row = corner.row + m * ROW_LANES + item / PANEL_LANES;
      if (row >= p.rows) continue;
      dstv outputs = epilogue(p, columns, row, sums[m][n], ROW_SUM(sums[m]).s0);
      store_outputs(p, row, corner.group, corner.column + column, outputs);
    }
  }
}
