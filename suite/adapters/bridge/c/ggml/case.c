#include "case.h"

static const struct { const char *layer, *name; } operations[OPERATION_COUNT] = {
    {"matmul_gguf", "MUL_MAT"}, {"matmul_gguf_experts", "MUL_MAT_ID"},
    {"dequantize_gguf", "GET_ROWS"}, {"quantize_gguf", "SET_ROWS"}};
static const struct { const char *name; int type; } formats[] = {
#include "formats.h"
};

Case current;

const char *name_of(Operation operation) { return operations[operation].name; }

int is_view(Margins margins) { return margins.above || margins.left || margins.right; }

static Operation operation_of(const char *layer) { /* OPERATION_COUNT if there is none */
  Operation found = MUL_MAT;
  while (found < OPERATION_COUNT && strcmp(operations[found].layer, layer)) found++;
  return found;
}

int clquant_supports(const char *layer) {
  return operation_of(layer) == SET_ROWS ? ggml_set_rows != NULL : operation_of(layer) < OPERATION_COUNT;
}

/* Any axes beyond `axes` are merged into the outermost. */
static void take_sizes(int64_t *sizes, const clquant_tensor *tensor, size_t axes) {
  sizes[0] = current.k;
  sizes[1] = sizes[2] = sizes[3] = 1;
  for (size_t axis = 1; axis < tensor->rank; axis++)
    sizes[axis < axes ? axis : axes - 1] *= tensor->shape[tensor->rank - 1 - axis];
}

static Margins margins_named(const clquant_case *problem, const char *name) {
  const clquant_parameter *view = clquant_parameter_named(problem, name);
  Margins margins = {0, 0, 0};
  if (view) margins = (Margins){(int64_t)view->numbers[0], (int64_t)view->numbers[1], (int64_t)view->numbers[2]};
  return margins;
}

static void take_arrangement(const clquant_case *problem) {
  int is_product = current.operation == MUL_MAT || current.operation == MUL_MAT_ID;
  current.k = current.x->shape[current.x->rank - 1];
  current.rows = (int64_t)(current.data->size / ggml_row_size(current.block_type, current.k));
  take_sizes(current.x_sizes, current.x, !is_product ? 2 : current.data->rank == 3 ? 3 : MOST_AXES);
  take_sizes(current.data_sizes, current.data, 3);
  current.x_margins = margins_named(problem, "x_view");
  current.data_margins = margins_named(problem, "data_view");
  current.is_restored = clquant_parameter_named(problem, "restored") != NULL;
  current.index_type = current.operation == SET_ROWS ? TYPE_I64 : TYPE_I32;
  current.table_rows = current.operation == SET_ROWS ? 1 + current.rows : current.rows;
  if (!(current.scattered_rows = clquant_parameter_named(problem, "scattered_rows"))) return;
  current.index_type = strcmp(clquant_parameter_named(problem, "rows_type")->text, "int64") ? TYPE_I32 : TYPE_I64;
  current.table_rows = (int64_t)clquant_parameter_named(problem, "table_rows")->numbers[0];
}

clquant_status take_case(const clquant_case *problem) {
  static const char *const known[] = {"format", "arithmetic", "batched_weights", "x_view", "data_view",
                                      "scattered_rows", "rows_type", "table_rows", "restored", NULL};
  const char *unknown = clquant_unknown_parameter(problem, known);
  const char *format = clquant_parameter_named(problem, "format")->text;
  current.operation = operation_of(problem->layer);
  current.x = clquant_tensor_named(problem, "x");
  current.data = clquant_tensor_named(problem, "data");
  current.ids = clquant_tensor_named(problem, "ids");
  current.block_type = -1;
  for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
    if (!strcmp(formats[i].name, format) && has_format(format)) current.block_type = formats[i].type;
  if (unknown || current.block_type < 0 || strcmp(current.x->type, "float32"))
    return because(CLQUANT_UNSUPPORTED, "ggml's %s takes no %s", problem->layer,
                   unknown ? unknown : current.block_type < 0 ? format : current.x->type);
  for (size_t i = 0; i < problem->tensor_count; i++) {
    if (!problem->tensors[i].size) return because(CLQUANT_UNSUPPORTED, "ggml takes no empty tensor");
    if (problem->tensors[i].size > ggml_backend_buft_get_max_size(plain_buffer_type))
      return because(CLQUANT_UNSUPPORTED, "too large for one buffer of ggml's %s", ggml_backend_dev_name(device));
  }
  take_arrangement(problem);
  if (current.operation == GET_ROWS && current.index_type == TYPE_I64)
    return because(CLQUANT_UNSUPPORTED, "ggml's GET_ROWS takes no int64 indices");
  return CLQUANT_OK;
}
