// The tiled product: y[m][n] = epilogue(the sum over k of x[m][k] * weights[n][k]).
//
// A word is four consecutive elements of K, and K is walked in steps of STEP_WORDS words. Weights
// are packed once as [panel][word][PANEL columns], so a vector's lanes are columns and no sum
// crosses lanes. Spare columns and steps are zero. Only convolutions (WINDOWS) have several groups.
//
// The including file includes operands.h, and defines:
//   MORE_ARGUMENTS, TABLES  further arguments, each after a comma, and the `Tables` they make
//   Sums                    a vector of sums, which can be added
//   Stored, load_weights    a step of a vector of columns, as it lies in memory
//   Weights, decoded        the same, ready to multiply
//   Columns, columns_at     what the epilogue needs for a vector of columns
//   epilogue                from sums to outputs
//   PROLOGUE                optional: statements that may change `p` and `work_group`, or return
//   and what the skeleton names
// The build defines:
//   SKELETON  TILES, LOCAL_TILES or WARP_TILES, for tiles.h, local_tiles.h or tensor_cores.h
//   ROW_SUMS  1 if the epilogue needs each row's own sum. It is the product with `ones()`

#define TILE_N (VECTORS + ROW_SUMS)  // a tile's vectors of sums; the row's own sum comes last
#define ROW_SUM(sums) (sums)[TILE_N - 1]  // without ROW_SUMS, the epilogue ignores this

typedef struct { index_t row; uint panel, group, column; } Corner;  // `column` is within the group

// Where work-group `number` starts, if each takes `height` rows and `width` panels. Consecutive
// work-groups go down the rows if `rows_first`, and else across the columns.
INLINE Corner corner_of(Product p, index_t number, index_t height, uint width, bool rows_first) {
  index_t row_blocks = (p.rows + height - 1) / height, column_blocks = p.groups * p.panels / width;
  index_t inner_blocks = rows_first ? row_blocks : column_blocks;
  index_t outer = number / inner_blocks, inner = number - outer * inner_blocks;
  Corner corner = {.row = (rows_first ? inner : outer) * height,
                   .panel = (rows_first ? outer : inner) * width};  // counted over all groups
  corner.group = WINDOWS ? corner.panel / p.panels : 0;
  corner.column = (corner.panel - corner.group * p.panels) * PANEL;
  return corner;
}

INLINE global dst_t *output_at(Product p, index_t row, uint group, uint column) {
  return p.y + (group * p.columns + column) + (size_t)Y_ROW(p, row) * (p.groups * p.columns);
}

INLINE bool outputs_are_aligned(Product p, uint count) {  // to `count` elements, a power of two
  return ((uint)((size_t)p.y / sizeof(dst_t)) | p.columns) % count == 0;
}

INLINE void store_outputs(Product p, index_t row, uint group, uint column, dstv outputs) {
  if (column >= p.columns) return;
  global dst_t *to = output_at(p, row, group, column);
  if (CPU_SHAPE && p.columns - column >= WIDTH) STORE(dstv, WIDTH, outputs, to);
  else if (!CPU_SHAPE && outputs_are_aligned(p, WIDTH)) store_aligned(outputs, to);
  else store_part(outputs, to, MIN_OF(p.columns - column, WIDTH));
}

#if TENSOR_CORES
#include "tensor_cores.h"
#elif SKELETON == LOCAL_TILES
#include "local_tiles.h"
#else
#include "tiles.h"
#endif

kernel GROUP_ATTRIBUTE void KERNEL(const global uchar *x, ulong x_offset,
                                   const global uint *weights, global dst_t *y, ulong y_offset,
#if USES_LOCAL
                                   local uint4 *shared,
#endif
                                   ulong rows, uint16 sizes, uint16 window MORE_ARGUMENTS) {
  // The host packs `sizes` and `window` in the order of the fields of `Product` and `Window`.
  Product p = {x + x_offset * sizeof(src_t), weights, y + y_offset, TABLES, rows,
               sizes.s0, sizes.s1, sizes.s2, sizes.s3, sizes.s4, sizes.s5, sizes.s6, sizes.s7,
               {window.s0, window.s1, window.s2, window.s3, window.s4, window.s5, window.s6,
                window.s7, window.s8, window.s9, window.sa, window.sb, window.sc}};
#if !USES_LOCAL
  local uint4 *shared = 0;
#endif
  uint height = sizes.s8, slices = sizes.s9, rows_first = sizes.sa;
  index_t work_group = get_group_id(0);
#ifdef PROLOGUE
  PROLOGUE
#endif
  multiply(p, shared, work_group, get_local_id(0), height, slices, rows_first);
}
