#include "placement.h"

#include <stdlib.h>
#include <string.h>

static int make_starts(Placement *placement) {
  free(placement->starts);
  return (placement->starts = malloc(placement->row_count * sizeof(size_t))) != NULL;
}

int place_regularly(Placement *placement, size_t first, size_t pitch, size_t run, size_t gap) {
  if (!make_starts(placement)) return 0;
  for (size_t row = 0; row < placement->row_count; row++)
    placement->starts[row] = first + row * pitch + row / run * gap;
  return 1;
}

int place_at(Placement *placement, const double *indices) {
  if (!make_starts(placement)) return 0;
  for (size_t row = 0; row < placement->row_count; row++)
    placement->starts[row] = (size_t)indices[row] * placement->row_bytes;
  return 1;
}

/* A back end may repack a tensor, and then transfers it only as a whole. */
int write_rows(const Placement *placement, const void *rows) {
  if (!placement->starts) {
    ggml_backend_tensor_set(placement->whole, rows, 0, placement->row_count * placement->row_bytes);
    return 1;
  }
  char *whole = malloc(placement->size);
  if (!whole) return 0;
  memset(whole, placement->filler, placement->size);
  for (size_t row = 0; row < placement->row_count; row++)
    memcpy(whole + placement->starts[row], (const char *)rows + row * placement->row_bytes, placement->row_bytes);
  ggml_backend_tensor_set(placement->whole, whole, 0, placement->size);
  free(whole);
  return 1;
}

int read_rows(const Placement *placement, void *rows, size_t *changed) {
  *changed = 0;
  if (!placement->starts) {
    ggml_backend_tensor_get(placement->whole, rows, 0, placement->row_count * placement->row_bytes);
    return 1;
  }
  unsigned char *whole = malloc(placement->size);
  if (!whole) return 0;
  ggml_backend_tensor_get(placement->whole, whole, 0, placement->size);
  for (size_t row = 0; row < placement->row_count; row++) {
    memcpy((char *)rows + row * placement->row_bytes, whole + placement->starts[row], placement->row_bytes);
    memset(whole + placement->starts[row], placement->filler, placement->row_bytes);
  }
  for (size_t at = 0; at < placement->size; at++) *changed += whole[at] != placement->filler;
  free(whole);
  return 1;
}

void forget_placement(Placement *placement) {
  free(placement->starts);
  memset(placement, 0, sizeof *placement);
}
