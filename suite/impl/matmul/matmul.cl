// matmul_gguf and matmul_gguf_experts: y[m][n] = the sum over k of x[m][k] * weights[n][k], in an
// order that is the same on every run. stack.h picks the rows and the matrix.
//
//   QUANTIZED  1 where activations.cl has quantized x, 0 for float32
//   and the macros of packing.h, gguf/gguf_decode.h and product.h

#include "storage.h"

typedef floatv Sums;

#include "weights.h"
#include "stored_step.h"

#if QUANTIZED
#include "int8.h"
#else
#include "float32.h"
#endif

typedef int Columns;  // product.h requires this hook, but the epilogue needs nothing of a column

INLINE Columns columns_at(Product p, uint column) { return 0; }

INLINE dstv epilogue(Product p, Columns unused, index_t row, Sums sums, float row_sum) {
  return p.tables.is_unknown ? (dstv)NAN : sums;
}

#include "product.h"
