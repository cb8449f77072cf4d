// matmul_blocks: y[m][n] = bias[n] + the sum over k of x[m][k] * weights[n][k], in an order that is
// the same on every run. It multiplies as matmul_gguf does, and reads other weights.
//
//   QUANTIZED  1 where activations.cl has quantized x, 0 for float32
//   and the macros of weights.h and product.h

#include "storage.h"

typedef floatv Sums;

#include "weights.h"
#include "../matmul/stored_step.h"

#if QUANTIZED
#include "../matmul/int8.h"
#else
#include "../matmul/float32.h"
#endif

typedef floatv Columns;  // their bias

INLINE Columns columns_at(Product p, uint column) {
  return *(const global floatv *)(p.tables.bias + column);
}

INLINE dstv epilogue(Product p, Columns bias, index_t row, Sums sums, float row_sum) {
  return narrow(sums + bias);
}

#include "product.h"
