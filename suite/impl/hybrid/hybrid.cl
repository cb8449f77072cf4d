// hybrid_fully_connected, once symm8.cl has quantized x:
//   y[m][n] = float(sum over k of codes[m][k] * weights[n][k]) * (s[m] * s_weight[n]) + bias[n]
//
//   OWN_CODES  1 where x is still floats: see own_codes.h

#if OWN_CODES
#include "../symm8/symm8.h"
#else
#include "storage.h"
#endif

typedef struct {
  const global uint *weight_sums, *columns;  // `columns` has every s_weight, then every bias
  const global float *row_scales;
  uint code_offset;  // 128 where bytes.h adds that to make x unsigned, else 0
} Tables;

#define MORE_ARGUMENTS                                           \
  , const global uint *weight_sums, const global uint *columns, \
    global char *codes, global float *row_scales, uint code_offset
#define TABLES {weight_sums, columns, row_scales, code_offset}

#define X_SYMMETRIC  // tells bytes.h that no code is -128
#include "bytes.h"

typedef struct {
  uintv excess;  // an unsigned dot takes code + code_offset, which adds code_offset * sum(weights)
  floatv scale, bias;
} Columns;

INLINE Columns columns_at(Product p, uint column) {
  const global uint *scales = p.tables.columns + column;  // the bits of floats, as are the biases
  uint offset = SIGNED_DOT ? 0 : p.tables.code_offset, padded_columns = p.panels * PANEL;
  return (Columns){.excess = vector_at(p.tables.weight_sums + column) * offset,
                   .scale = as_floatv(vector_at(scales)),
                   .bias = as_floatv(vector_at(scales + padded_columns))};
}

INLINE dstv epilogue(Product p, Columns columns, index_t row, Sums sums, uint row_sum) {
  floatv total = CONVERT(float, as_intv(sums - columns.excess));
  return total * (p.tables.row_scales[row] * columns.scale) + columns.bias;
}

#if OWN_CODES
#include "own_codes.h"
#endif
#include "product.h"
