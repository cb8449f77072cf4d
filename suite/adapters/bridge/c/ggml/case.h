/* The current case, in ggml's terms. */
#ifndef CASE_H
#define CASE_H
#include "backend.h"

typedef enum { MUL_MAT, MUL_MAT_ID, GET_ROWS, SET_ROWS, OPERATION_COUNT } Operation;
/* A view's margins in the tensor that holds it: rows above each matrix, and elements beside each row. */
typedef struct { int64_t above, left, right; } Margins;

typedef struct {
  Operation operation;
  int block_type, index_type, is_restored;
  const clquant_tensor *x, *data, *ids;
  const clquant_parameter *scattered_rows; /* NULL if the blocks' rows are in order */
  Margins x_margins, data_margins;
  int64_t k, rows, table_rows; /* the floats in a row; the rows of `data`, and of its table */
  int64_t x_sizes[MOST_AXES], data_sizes[MOST_AXES]; /* innermost first, as ggml has them */
} Case;

#pragma GCC visibility push(hidden) /* ggml's libraries must not bind to these short names */
extern Case current;

clquant_status take_case(const clquant_case *problem); /* fills `current`, or says why ggml cannot take it */
const char *name_of(Operation operation);
int is_view(Margins margins);
#pragma GCC visibility pop
#endif
