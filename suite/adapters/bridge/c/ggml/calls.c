/* Answers clquant's calls for one case: prepare, write, evict, run, read and release. */
#include <stdio.h>
#include <stdlib.h>

#include "graphs.h"

static clquant_status no_memory(void) { return because(CLQUANT_NO_MEMORY, "ggml has no memory for a buffer"); }

static int write_indices(void) {
  size_t size = ggml_nbytes(inputs.indices);
  void *values = malloc(size);
  if (!values) return 0;
  for (size_t row = 0; row < blocks.rows.row_count; row++) {
    size_t index = blocks.rows.starts ? blocks.rows.starts[row] / blocks.rows.row_bytes : row;
    if (current.index_type == TYPE_I64) ((int64_t *)values)[row] = (int64_t)index;
    else ((int32_t *)values)[row] = (int32_t)index;
  }
  ggml_backend_tensor_set(inputs.indices, values, 0, size);
  free(values);
  return 1;
}

clquant_status clquant_prepare(const clquant_case *problem) {
  BufferType *plain_only[] = {plain_buffer_type, NULL};
  char form[256];
  int is_supported = 0;
  clquant_status status = take_case(problem);
  if (status != CLQUANT_OK) return status;
  if (!make_inputs()) return no_memory();
  if (current.data->is_unchanged && blocks.is_written) {
    if (!make_result()) return no_memory();
    is_supported = ggml_backend_dev_supports_op(device, result.node);
  } else {
    int may_repack = current.data->role == CLQUANT_CONSTANT && !is_view(current.data_margins);
    for (BufferType **types = may_repack ? weight_buffer_types : plain_only; *types && !is_supported; types++) {
      if (!make_blocks(*types) || !make_result()) return no_memory();
      is_supported = ggml_backend_dev_supports_op(device, result.node);
    }
  }
  if (!is_supported)
    return because(CLQUANT_UNSUPPORTED, "ggml's %s has no %s for this type and shape",
                   ggml_backend_dev_name(device), name_of(current.operation));
  if (inputs.indices && !write_indices()) return no_memory();
  snprintf(form, sizeof form, "%s on %s", name_of(current.operation), ggml_backend_buft_name(blocks.buffer_type));
  host->declare("form", form);
  return CLQUANT_OK;
}

static void write_guard(void) {
  unsigned char bytes[GUARD_BYTES];
  memset(bytes, GUARD_BYTE, sizeof bytes);
  ggml_backend_tensor_set(result.guard, bytes, 0, sizeof bytes);
}

static size_t changed_in_guard(void) {
  unsigned char bytes[GUARD_BYTES];
  size_t changed = 0;
  ggml_backend_tensor_get(result.guard, bytes, 0, sizeof bytes);
  for (size_t i = 0; i < sizeof bytes; i++) changed += bytes[i] != GUARD_BYTE;
  return changed;
}

static clquant_status write_blocks(const void *values, size_t size) {
  if (current.data->is_unchanged && blocks.is_written) return CLQUANT_OK;
  /* A back end may repack what it gets, and then takes neither a part nor a second write. */
  if (size < current.data->size) return because(CLQUANT_UNSUPPORTED, "ggml takes blocks only as a whole");
  if (blocks.is_written && !make_blocks(blocks.buffer_type)) return no_memory();
  if (!write_rows(&blocks.rows, values) || !make_result()) return no_memory();
  blocks.is_written = 1;
  return CLQUANT_OK;
}

static clquant_status write_floats(const void *values, size_t size) {
  const Placement *floats = &inputs.floats;
  if (size == current.x->size) return write_rows(floats, values) ? CLQUANT_OK : no_memory();
  if (floats->starts && size > floats->row_bytes) return because(CLQUANT_UNSUPPORTED, "that spans rows of a view");
  ggml_backend_tensor_set(floats->whole, values, floats->starts ? floats->starts[0] : 0, size);
  return CLQUANT_OK;
}

/* A back end may group the tokens by expert only after it has seen the router's sort. */
static clquant_status write_ids(const void *values, size_t size) {
  if (size < current.ids->size) return because(CLQUANT_UNSUPPORTED, "ids are taken only as a whole");
  if (!write_rows(&inputs.ids, values)) return no_memory();
  return result.routing ? compute(result.routing) : CLQUANT_OK;
}

clquant_status clquant_write(const clquant_tensor *tensor, const void *values, size_t size) {
  clquant_status status = CLQUANT_OK;
  if (tensor == current.data) status = write_blocks(values, size);
  else if (tensor == current.ids) status = write_ids(values, size);
  else if (tensor->role == CLQUANT_INPUT) status = write_floats(values, size);
  else ggml_backend_tensor_set(result.node, values, 0, size);
  if (status == CLQUANT_OK && tensor->role == CLQUANT_OUTPUT) write_guard();
  return status;
}

clquant_status clquant_evict(size_t size) {
  if (size != eviction.size && !make_eviction(size)) return no_memory();
  return eviction.graph ? compute(eviction.graph) : CLQUANT_UNSUPPORTED;
}

clquant_status clquant_run(void) { return compute(result.graph); }

static const Placement *placement_of(const clquant_tensor *tensor) {
  if (tensor == current.data) return &blocks.rows;
  return tensor == current.ids ? &inputs.ids : &inputs.floats;
}

clquant_status clquant_read(const clquant_tensor *tensor, void *values) {
  size_t changed = 0;
  stop_threads();
  if (tensor == current.data && blocks.buffer_type != plain_buffer_type)
    return because(CLQUANT_UNSUPPORTED, "ggml cannot read these weights back");
  if (tensor != current.data && tensor->role == CLQUANT_OUTPUT)
    ggml_backend_tensor_get(result.node, values, 0, tensor->size);
  else if (!read_rows(placement_of(tensor), values, &changed))
    return no_memory();
  if (tensor->role == CLQUANT_OUTPUT && (changed += changed_in_guard()))
    return because(CLQUANT_STRAY_WRITE, "%zu bytes beside it have changed", changed);
  return CLQUANT_OK;
}

void clquant_release(void) { free_inputs(); }
