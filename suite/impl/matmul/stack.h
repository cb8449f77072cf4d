// A launch may hold several products, each with one matrix from a stack of weights. Its work-groups
// are shared out equally among them. A *pair* is one of a token's experts, and so a row of y. The
// argument `stack` has the fields of `Stack`, whose `method` says what a product is:
//
//   BY_SHARE   matrix i, and the ith share of the rows. A plain product is one share
//   BY_PAIR    pair i alone. `picks` holds each pair's id
//   BY_EXPERT  tile i of the pairs, which route.cl has sorted by expert into `picks`
//
// These are arguments and not macros, so that all three share their builds. But only tiles.h has
// registers to spare, so elsewhere a plain product is built with IS_STACK 0.

#define BY_SHARE 0
#define BY_PAIR 1
#define BY_EXPERT 2

typedef struct { uint method, products, matrices, token_pairs, token_rows; } Stack;

typedef struct {
  const global ushort *scales;  // these two are tables of packing.h
  const global uint *block_scales;
  Stack stack;
  const global uint *pairs;  // with BY_EXPERT, the pair that each of the product's rows is
  uint first_panel;          // of the product's matrix
  uint is_unknown;           // whether the id names no expert
} Tables;

#define MORE_ARGUMENTS                                            \
  , const global ushort *scales, const global uint *block_scales, \
      const global uint *picks, ulong picks_offset, uint8 stack
#define TABLES {scales, block_scales, {stack.s0, stack.s1, stack.s2, stack.s3, stack.s4}, picks}

INLINE uint x_row_of(Stack stack, uint pair) {  // `token_rows` divides `token_pairs`
  return pair / stack.token_pairs * stack.token_rows + pair % stack.token_rows;
}

#define IS_SORTED(p) (IS_STACK && p.tables.stack.method == BY_EXPERT)
#define X_ROW(p, row) (IS_SORTED(p) ? x_row_of(p.tables.stack, p.tables.pairs[row]) : (row))
#define Y_ROW(p, row) (IS_SORTED(p) ? p.tables.pairs[row] : (row))

#include "operands.h"

INLINE Product narrowed_to(Product p, uint product, const global uint *picks) {
  Stack stack = p.tables.stack;
  uint matrix = product;
  if (stack.method == BY_EXPERT) {
    const global uint *tile = picks + (size_t)product * 3;
    matrix = tile[0];
    p.tables.pairs = picks + (size_t)stack.products * 3 + tile[1];
    p.rows = tile[2];
  } else {
    size_t y_row = (size_t)product * p.rows, x_row = y_row;
    if (stack.method == BY_PAIR) matrix = picks[product], x_row = x_row_of(stack, product);
    p.x += x_row * p.pitch;
    p.y += y_row * p.columns;
  }
  p.tables.is_unknown = matrix >= stack.matrices;
  p.tables.first_panel = p.tables.is_unknown ? 0 : matrix * p.panels;
  return p;
}

// With `rows_first`, consecutive work-groups take different products, which may share a matrix.
INLINE uint product_of(Product p, index_t *work_group, bool rows_first) {
  index_t products = p.tables.stack.products;
  index_t inner_count = rows_first ? products : (index_t)get_num_groups(0) / products;
  index_t outer = *work_group / inner_count, inner = *work_group - outer * inner_count;
  *work_group = rows_first ? outer : inner;  // its number within the product
  return rows_first ? inner : outer;
}

// A tile without rows gets nothing to sum or to store. PoCL miscompiles a return before a barrier.
INLINE Product idle(Product p) {
  p.tables.stack.method = BY_SHARE;
  p.rows = 1;
  p.steps = p.columns = 0;
  return p;
}

#if IS_STACK
#define PROLOGUE                                                                    \
  p = narrowed_to(p, product_of(p, &work_group, rows_first), picks + picks_offset); \
  if (!p.rows && TENSOR_CORES) return;                                              \
  if (!p.rows) p = idle(p);
#endif
