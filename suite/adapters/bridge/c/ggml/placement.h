/* Where the rows of one of clquant's dense tensors lie in a larger tensor of ggml's. */
#include <stddef.h>

#include "ggml_api.h"

typedef struct {
  Tensor *whole;
  size_t size;      /* of the whole, in bytes */
  size_t row_bytes; /* of one of the dense tensor's rows */
  size_t row_count;
  size_t *starts; /* each row's place in the whole. NULL if the rows are all that it holds */
  int filler;     /* the byte that lies everywhere else */
} Placement;

/* All return 0 if there is no memory. */

/* Rows lie `pitch` bytes apart, from byte `first` on. After each `run` of them comes a further `gap`. */
int place_regularly(Placement *placement, size_t first, size_t pitch, size_t run, size_t gap);
/* Row i is row indices[i] of the whole. */
int place_at(Placement *placement, const double *indices);
int write_rows(const Placement *placement, const void *rows);
/* Also counts the bytes between the rows that no longer are the filler. */
int read_rows(const Placement *placement, void *rows, size_t *changed);

void forget_placement(Placement *placement);
