// Each work-item keeps a tile of sums in registers, and reads its operands from global memory. A
// work-group takes one panel of columns. PANEL_LANES work-items share its width; the other
// work-items take further rows or, with USES_LOCAL, slices of K, whose sums are added in order. K
// is walked in steps, tap by tap: a tap is one pixel of a convolution's window, or a whole row.
//
//   TILE_M, VECTORS  a tile's rows, and its vectors of columns. TILE_N adds one if ROW_SUMS
//   STEPS            the factor by which the loop over K is unrolled
//   PANEL_LANES      1 on a CPU, where a work-item takes several tiles, one below the other
//   LOADS_AHEAD      1 to load weights STEPS steps ahead, where a plain matrix has few rows
//   OWN_X            1 if the including file's `make_own_x` puts x into local memory, to spare a
//                    launch, and its `own_row` finds a row there. It needs LOADS_AHEAD
//
// The including file defines `Stored`, `Weights` and `decoded`, as product.h says, and also:
//   PARTS                 into how many parts a step is decoded, to spare registers
//   Inputs, load_inputs   that part of a row of x
//   HAS_PARTIAL_STEPS     1 if a step can be short or unaligned
//   whole_steps           how many steps of a tap need no care for alignment or for its end
//   plus_products         adds the products of `Inputs` and `Weights` to the sums

#define GROUP_ATTRIBUTE  // the kernel takes work-groups of any size

INLINE void load_step(Product p, Stored stored[TILE_N], uint panel, uint column, uint step) {
  UNROLLED (uint n = 0; n < VECTORS; n++)
    stored[n] = load_weights(p, panel, step, column + n * WIDTH);
#if ROW_SUMS
  stored[VECTORS] = ones();  // so the last vector of sums has the row's own sum in every lane
#endif
}

#if defined(X86) && SIGN_FLIP
#include "flipped_runs.h"
#endif

INLINE void add_step(Product p, Sums sums[TILE_M][TILE_N], XPointer x[TILE_M],
                     const Stored stored[TILE_N], uint in_tap, bool is_whole) {
  UNROLLED (uint part = 0; part < PARTS; part++) {
    Weights weights[TILE_N];
    UNROLLED (uint n = 0; n < TILE_N; n++) weights[n] = decoded(stored[n], part);
    UNROLLED (uint m = 0; m < TILE_M; m++) {
      Inputs inputs = load_inputs(p, x[m], in_tap, part, is_whole);
      UNROLLED (uint n = 0; n < TILE_N; n++)
        sums[m][n] = plus_products(sums[m][n], inputs, weights[n]);
    }
  }
}

// Sets `sums` to the products of the steps from `step` up to `end`.
#if LOADS_AHEAD

INLINE void add_any_step(Product p, Sums sums[TILE_M][TILE_N], XPointer x[TILE_M],
                         const Stored stored[TILE_N], uint step) {
  if (!HAS_PARTIAL_STEPS || step < whole_steps(p)) add_step(p, sums, x, stored, step, true);
  else add_step(p, sums, x, stored, step, /*is_whole=*/false);
}

INLINE void sum_steps(Product p, local uint4 *shared, Sums sums[TILE_M][TILE_N], Corner corner,
                      uint column, uint step, uint end) {
  Stored ahead[STEPS][TILE_N];
  UNROLLED (uint n = 0; n < STEPS; n++)
    load_step(p, ahead[n], corner.panel, column, step + n < end ? step + n : 0);
  XPointer x[TILE_M];
#if OWN_X
  make_own_x(p, shared);  // while the first weights are on their way
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLLED (uint m = 0; m < TILE_M; m++)
    x[m] = own_row(p, shared, MIN_OF(corner.row + m, p.rows - 1));
#else
  UNROLLED (uint m = 0; m < TILE_M; m++)
    x[m] = tap_start(p, row_of(p, corner.row + m, corner.group), /*tap=*/0);
#endif
  UNROLLED (uint at = 0; at < TILE_M * TILE_N; at++) sums[at / TILE_N][at % TILE_N] = 0;
  // The last steps have a loop of their own, since a branch around a load would wait for it.
  NOT_UNROLLED (; step + STEPS < end; step += STEPS)
    UNROLLED (uint n = 0; n < STEPS; n++) {
      add_any_step(p, sums, x, ahead[n], step + n);
      load_step(p, ahead[n], corner.panel, column, MIN_OF(step + n + STEPS, end - 1));
    }
  UNROLLED (uint n = 0; n < STEPS; n++)
    if (step + n < end) add_any_step(p, sums, x, ahead[n], step + n);
  if (OWN_X) barrier(CLK_LOCAL_MEM_FENCE);  // `shared` takes the slices' sums next
}

#else

INLINE void sum_steps(Product p, local uint4 *shared, Sums sums[TILE_M][TILE_N], Corner corner,
                      uint column, uint step, uint end) {
  Row rows[TILE_M];
  UNROLLED (uint m = 0; m < TILE_M; m++) {
    rows[m] = row_of(p, corner.row + m, corner.group);
    UNROLLED (uint n = 0; n < TILE_N; n++) sums[m][n] = 0;
  }
  for (uint tap = tap_of(p, step); step < end; tap++) {
    XPointer x[TILE_M];
    UNROLLED (uint m = 0; m < TILE_M; m++) x[m] = tap_start(p, rows[m], tap);
    uint first = tap * p.tap_steps, stop = MIN_OF(first + whole_steps(p), end);  // the tap's steps
#ifdef RUN_STEPS
    for (; step + RUN_STEPS <= stop; step += RUN_STEPS)
      add_run(p, sums, x, corner.panel, column, step, /*in_tap=*/step - first);
#endif
    Stored stored[TILE_N];
#pragma unroll STEPS
    for (; step < stop; step++) {
      load_step(p, stored, corner.panel, column, step);
      add_step(p, sums, x, stored, /*in_tap=*/step - first, /*is_whole=*/true);
    }
#if HAS_PARTIAL_STEPS
    stop = MIN_OF(first + p.tap_steps, end);
    NOT_UNROLLED (; step < stop; step++) {
      load_step(p, stored, corner.panel, column, step);
      add_step(p, sums, x, stored, /*in_tap=*/step - first, /*is_whole=*/false);
    }
#endif
    if (!WINDOWS) break;  // only a convolution has more than one tap
  }
}

#endif

INLINE void finish_row(Product p, Corner corner, uint column, const Columns columns[VECTORS],
                       index_t row, const Sums sums[TILE_N]) {
  if (row >= p.rows) return;
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    dstv outputs = epilogue(p, columns[n], row, sums[n], ROW_SUM(sums).s0);
    store_outputs(p, row, corner.group, corner.column + column + n * WIDTH, outputs);
  }
}

// Work-item `item` of work-group `number`, which has `height` rows. Work-items are numbered as
// [tile][slice of K][PANEL_LANES]. `slices` is a power of two.
COMPILED_ONCE void multiply(Product p, local uint4 *shared, index_t number, uint item, uint height,
                            uint slices, bool rows_first) {
  Corner corner = corner_of(p, number, height, /*width=*/1, rows_first);  // one panel wide
  uint column = item % PANEL_LANES * (VECTORS * WIDTH);  // the tile's first, within the panel
  uint tile_slice = CPU_SHAPE ? 0 : item / PANEL_LANES;  // tile * slices + slice
  Sums sums[TILE_M][TILE_N];
  Columns columns[VECTORS];  // the epilogue's constants for the tile's columns
  UNROLLED (uint n = 0; n < VECTORS; n++)
    columns[n] = columns_at(p, corner.panel * PANEL + column + n * WIDTH);

#if USES_LOCAL
  uint slice = tile_slice & (slices - 1), slice_steps = (p.steps + slices - 1) / slices;
  corner.row += tile_slice / slices * TILE_M;
  uint first_step = slice * slice_steps, end_step = MIN_OF((slice + 1) * slice_steps, p.steps);
  sum_steps(p, shared, sums, corner, column, first_step, end_step);
  local Sums *own = (local Sums *)shared + item;  // `shared` is laid out as [m][n][work-item]
  uint pitch = get_local_size(0);
  UNROLLED (uint at = 0; at < TILE_M * TILE_N; at++)
    own[at * pitch] = sums[at / TILE_N][at % TILE_N];
  barrier(CLK_LOCAL_MEM_FENCE);
  // The slices now share out the tile's rows, and add up all slices' sums for those rows.
  local Sums *first_slice = own - slice * PANEL_LANES;  // slices lie PANEL_LANES work-items apart
  for (uint m = slice; m < TILE_M; m += slices) {
    Sums totals[TILE_N];
    UNROLLED (uint n = 0; n < TILE_N; n++) {
      totals[n] = 0;
#pragma unroll 8
      for (uint other = 0; other < slices; other++)
        totals[n] += first_slice[(m * TILE_N + n) * pitch + other * PANEL_LANES];
    }
    finish_row(p, corner, column, columns, corner.row + m, totals);
  }
#else
  corner.row += tile_slice * TILE_M;
  index_t end = MIN_OF(corner.row + (CPU_SHAPE ? height : TILE_M), p.rows);
  for (; corner.row < end; corner.row += TILE_M) {
    sum_steps(p, shared, sums, corner, column, 0, p.steps);
    UNROLLED (uint m = 0; m < TILE_M; m++)
      finish_row(p, corner, column, columns, corner.row + m, sums[m]);
    if (!CPU_SHAPE) break;  // a GPU's work-item has one tile, and its compiler drops the loop
  }
#endif
}
