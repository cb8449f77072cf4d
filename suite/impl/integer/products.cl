// quantized_fully_connected and quantized_conv2d:
//   y = stage(bias + the sum of (x - x_zero) * (w - w_zero))
//
// For K terms, that sum is sum(x * w) - x_zero * sum(w) - w_zero * sum(x) + K * x_zero * w_zero.
// The host has added the last term to the bias. ROW_SUMS is 0 if w_zero is 0, to skip sum(x).

#include "storage.h"
#include "stage.h"

typedef struct {  // what product.h passes on to the hooks below, from the kernel's MORE_ARGUMENTS
  const global uint *weight_sums, *stages;
  const global uchar *padding;
  int4 limits;
  uint x_zero, w_zero;
} Tables;

#define MORE_ARGUMENTS                                                                     \
  , const global uint *weight_sums, const global uint *stages, const global uchar *padding, \
    int4 limits, int2 zeros
#define TABLES {weight_sums, stages, padding, limits, zeros.s0, zeros.s1}

#if SHORT_WEIGHTS  // both need `Tables`
#include "shorts.h"
#else
#include "bytes.h"
#endif

typedef Stage Columns;  // for a vector of columns, the epilogue needs only their output stage

INLINE Columns columns_at(Product p, uint column) {
  uint padded_columns = p.groups * p.panels * PANEL;
  Stage stage = stage_at(p.tables.stages + column, padded_columns);
  stage.bias -= vector_at(p.tables.weight_sums + column) * p.tables.x_zero;
  return stage;
}

INLINE dstv epilogue(Product p, Columns stage, index_t row, Sums sums, uint row_sum) {
  return apply_stage(stage, ROW_SUMS ? sums - row_sum * p.tables.w_zero : sums, p.tables.limits);
}

#include "product.h"  // the kernel itself, which calls the functions above
