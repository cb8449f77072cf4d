/* Makes each case a graph of one operation. Back ends choose kernels by a tensor's name, flags and
 * buffer, so all are as llama.cpp has them.
 *
 *   matmul_gguf          MUL_MAT     a feed-forward layer's weights, times its input
 *   matmul_gguf_experts  MUL_MAT_ID  the same for the experts that each token picks
 *   dequantize_gguf      GET_ROWS    the embeddings of a prompt's tokens
 *   quantize_gguf        SET_ROWS    new keys, which go into a KV cache
 */
#include <stdio.h>
#include <stdlib.h>

#include "backend.h"
#include "placement.h"

enum { CONTEXT_BYTES = 1 << 20 }; /* for a few tensors' descriptions, and a graph */
/* Repeated, this byte is a huge finite float and a valid scale, so a sum that reads it is wrong. */
enum { GUARD_BYTES = 4096, GUARD_BYTE = 0x7B };
typedef enum { MUL_MAT, MUL_MAT_ID, GET_ROWS, SET_ROWS, OPERATION_COUNT } Operation;

static const struct { const char *layer, *name; } operations[OPERATION_COUNT] = {
    {"matmul_gguf", "MUL_MAT"}, {"matmul_gguf_experts", "MUL_MAT_ID"},
    {"dequantize_gguf", "GET_ROWS"}, {"quantize_gguf", "SET_ROWS"}};
static const struct { const char *name; int type; } formats[] = {
#include "formats.h"
};

/* Tensors that share a buffer. */
typedef struct { Context *context; Buffer *buffer; } Arena;
/* A view's margins in the tensor that holds it: rows above each matrix, and elements beside each row. */
typedef struct { int64_t above, left, right; } Margins;

/* The GGUF blocks: weights, or the cache. Weights outlive their case, since the next may keep them. */
static struct {
  Arena arena;
  BufferType *buffer_type;
  Tensor *tensor;
  Placement rows;
  int is_written;
} blocks;

static struct {
  Arena arena;
  Placement floats, ids;
  Tensor *indices, *scores;
} inputs;

/* What follows from those tensors. It is made anew once the weights are loaded, as in llama.cpp. */
static struct {
  Arena arena;
  Graph *graph, *routing;
  Tensor *node, *guard;
} result;

/* The current case. */
static Operation operation;
static int block_type, index_type, is_restored;
static const clquant_tensor *x, *data, *ids;
static const clquant_parameter *scattered_rows; /* NULL if the blocks' rows are in order */
static Margins x_margins, data_margins;
static int64_t k, rows, table_rows; /* the floats in a row; the rows of `data`, and of its table */
static int64_t x_sizes[MOST_AXES], data_sizes[MOST_AXES]; /* innermost first, as ggml has them */

static Arena new_arena(void) {
  ContextSettings settings = {.mem_size = CONTEXT_BYTES, .no_alloc = true};
  Arena arena = {ggml_init(settings), NULL};
  return arena;
}

/* From here on, a function that gives an int gives 0 if there is no memory. */
static int allocate(Arena *arena, BufferType *type, int usage) {
  arena->buffer = ggml_backend_alloc_ctx_tensors_from_buft(arena->context, type);
  if (arena->buffer) ggml_backend_buffer_set_usage(arena->buffer, usage);
  return arena->buffer != NULL;
}

static void free_arena(Arena *arena) {
  if (arena->buffer) ggml_backend_buffer_free(arena->buffer);
  if (arena->context) ggml_free(arena->context);
}

static void free_result(void) {
  free_arena(&result.arena);
  memset(&result, 0, sizeof result);
}

static void free_inputs(void) {
  free_result();
  free_arena(&inputs.arena);
  forget_placement(&inputs.floats);
  forget_placement(&inputs.ids);
  memset(&inputs, 0, sizeof inputs);
}

static void free_blocks(void) {
  free_result();
  free_arena(&blocks.arena);
  forget_placement(&blocks.rows);
  memset(&blocks, 0, sizeof blocks);
}

static Tensor *new_matrix(Arena *arena, const char *name, int type, int64_t length, int64_t count) {
  int64_t sizes[] = {length, count};
  return ggml_set_name(ggml_new_tensor(arena->context, type, 2, sizes), name);
}

static Placement filling(Tensor *whole, size_t row_bytes, int64_t row_count) {
  Placement placement = {whole, ggml_nbytes(whole), row_bytes, (size_t)row_count, NULL, GUARD_BYTE};
  return placement;
}

static int is_view(Margins margins) { return margins.above || margins.left || margins.right; }

static size_t pitch_of(int type, const int64_t *sizes, Margins margins) {
  return ggml_row_size(type, margins.left + sizes[0] + margins.right);
}

static size_t start_of(int type, const int64_t *sizes, Margins margins) {
  return (size_t)margins.above * pitch_of(type, sizes, margins) + ggml_row_size(type, margins.left);
}

/* Makes a tensor with room for the margins. `operand_in` gives the view of it. */
static int make_placed(Placement *placement, Arena *arena, const char *name, int type,
                       const int64_t *sizes, Margins margins) {
  int64_t larger[] = {margins.left + sizes[0] + margins.right, margins.above + sizes[1], sizes[2], sizes[3]};
  Tensor *whole = ggml_set_name(ggml_new_tensor(arena->context, type, MOST_AXES, larger), name);
  size_t pitch = pitch_of(type, sizes, margins), gap = (size_t)margins.above * pitch;
  *placement = filling(whole, ggml_row_size(type, sizes[0]), sizes[1] * sizes[2] * sizes[3]);
  return !is_view(margins) ||
         place_regularly(placement, start_of(type, sizes, margins), pitch, (size_t)sizes[1], gap);
}

static Tensor *operand_in(Tensor *whole, int type, const int64_t *sizes, Margins margins) {
  if (!is_view(margins)) return whole;
  size_t pitch = pitch_of(type, sizes, margins), matrix = pitch * (size_t)(margins.above + sizes[1]);
  return ggml_view_4d(result.arena.context, whole, sizes[0], sizes[1], sizes[2], sizes[3], pitch, matrix,
                      matrix * (size_t)sizes[2], start_of(type, sizes, margins));
}

static const char *name_of_weights(void) {
  if (operation == MUL_MAT) return data->rank == 3 ? "blk.0.attn_k_b.weight" : "blk.0.ffn_up.weight";
  return x_sizes[1] == 1 ? "blk.0.ffn_up_exps.weight" : "blk.0.ffn_down_exps.weight";
}

static int make_weights(void) {
  if (!make_placed(&blocks.rows, &blocks.arena, name_of_weights(), block_type, data_sizes, data_margins)) return 0;
  blocks.tensor = blocks.rows.whole;
  return allocate(&blocks.arena, blocks.buffer_type, USAGE_WEIGHTS);
}

static int make_embeddings(void) {
  blocks.tensor = new_matrix(&blocks.arena, "token_embd.weight", block_type, k, table_rows);
  blocks.rows = filling(blocks.tensor, ggml_row_size(block_type, k), rows);
  if (scattered_rows && !place_at(&blocks.rows, scattered_rows->numbers)) return 0;
  return allocate(&blocks.arena, blocks.buffer_type, USAGE_WEIGHTS);
}

/* Only to restore a saved cache does llama.cpp write it with ggml_backend_tensor_set. That makes a
 * back end repack it, and run other kernels. Otherwise the cache is filled through `bytes`, another
 * tensor in the same memory, which ends in a guard. */
static int make_cache(void) {
  blocks.tensor = new_matrix(&blocks.arena, "cache_k_l0", block_type, k, table_rows);
  size_t row_bytes = ggml_row_size(block_type, k);
  size_t size = ggml_backend_buft_get_alloc_size(plain_buffer_type, blocks.tensor) + GUARD_BYTES;
  Tensor *bytes = new_matrix(&blocks.arena, "bytes", TYPE_I8, (int64_t)size, 1);
  if (!(blocks.arena.buffer = ggml_backend_buft_alloc_buffer(plain_buffer_type, size))) return 0;
  void *start = ggml_backend_buffer_get_base(blocks.arena.buffer);
  ggml_backend_tensor_alloc(blocks.arena.buffer, blocks.tensor, start);
  ggml_backend_tensor_alloc(blocks.arena.buffer, bytes, start);
  blocks.rows = filling(is_restored ? blocks.tensor : bytes, row_bytes, rows);
  if (scattered_rows) return place_at(&blocks.rows, scattered_rows->numbers);
  return place_regularly(&blocks.rows, row_bytes, row_bytes, 1, 0); /* after an earlier token's row */
}

static int make_blocks(BufferType *buffer_type) {
  free_blocks();
  blocks.arena = new_arena();
  blocks.buffer_type = buffer_type;
  return operation == SET_ROWS ? make_cache() : operation == GET_ROWS ? make_embeddings() : make_weights();
}

static int write_indices(void) {
  size_t size = ggml_nbytes(inputs.indices);
  void *values = malloc(size);
  if (!values) return 0;
  for (size_t row = 0; row < blocks.rows.row_count; row++) {
    size_t index = blocks.rows.starts ? blocks.rows.starts[row] / blocks.rows.row_bytes : row;
    if (index_type == TYPE_I64) ((int64_t *)values)[row] = (int64_t)index;
    else ((int32_t *)values)[row] = (int32_t)index;
  }
  ggml_backend_tensor_set(inputs.indices, values, 0, size);
  free(values);
  return 1;
}

/* llama.cpp sorts all experts for each token, and its ids are a view of the first few. Back ends
 * rely on that pitch. */
static Margins margins_of_ids(int64_t *sizes) {
  int64_t experts = data_sizes[2], used = ids->shape[1];
  Margins margins = {0, 0, experts > used ? experts - used : 0};
  sizes[0] = used, sizes[1] = ids->shape[0], sizes[2] = sizes[3] = 1;
  return margins;
}

static int make_inputs(void) {
  free_inputs();
  inputs.arena = new_arena();
  const char *name = operation == SET_ROWS ? "Kcur-0" : "ffn_norm-0";
  if (operation != GET_ROWS && !make_placed(&inputs.floats, &inputs.arena, name, TYPE_F32, x_sizes, x_margins))
    return 0;
  if (operation == MUL_MAT_ID) {
    int64_t sizes[MOST_AXES];
    Margins margins = margins_of_ids(sizes);
    if (!make_placed(&inputs.ids, &inputs.arena, "ffn_moe_argsort-0", TYPE_I32, sizes, margins)) return 0;
    inputs.ids.filler = 0; /* the first expert, so that reading too far is an error and no crash */
    inputs.scores = new_matrix(&inputs.arena, "ffn_moe_probs-0", TYPE_F32, 1, sizes[1]);
  } else if (operation != MUL_MAT) {
    inputs.indices = new_matrix(&inputs.arena, operation == SET_ROWS ? "k_idxs" : "inp_tokens", index_type, rows, 1);
    ggml_set_input(inputs.indices);
  }
  return allocate(&inputs.arena, plain_buffer_type, USAGE_COMPUTE);
}

static Tensor *new_node(Context *context) {
  if (operation == GET_ROWS) return ggml_set_name(ggml_get_rows(context, blocks.tensor, inputs.indices), "inp_embd");
  if (operation == SET_ROWS) return ggml_set_rows(context, blocks.tensor, inputs.floats.whole, inputs.indices);
  Tensor *weights = operand_in(blocks.tensor, block_type, data_sizes, data_margins);
  Tensor *floats = operand_in(inputs.floats.whole, TYPE_F32, x_sizes, x_margins);
  if (operation == MUL_MAT) return ggml_set_name(ggml_mul_mat(context, weights, floats), "ffn_up-0");
  int64_t sizes[MOST_AXES];
  Margins margins = margins_of_ids(sizes);
  Tensor *picked = ggml_set_name(operand_in(inputs.ids.whole, TYPE_I32, sizes, margins), "ffn_moe_topk-0");
  return ggml_set_name(ggml_mul_mat_id(context, weights, floats, picked), "ffn_moe_up-0");
}

static Graph *graph_of(Tensor *node) {
  Graph *graph = ggml_new_graph(result.arena.context);
  ggml_build_forward_expand(graph, node);
  return graph;
}

static int make_result(void) {
  free_result();
  result.arena = new_arena();
  result.node = new_node(result.arena.context);
  /* ggml lays tensors out in the order of their making, so this one follows the output. */
  result.guard = new_matrix(&result.arena, "guard", TYPE_I8, GUARD_BYTES, 1);
  Tensor *sort = inputs.scores ? ggml_argsort(result.arena.context, inputs.scores, SORT_DESCENDING) : NULL;
  if (!allocate(&result.arena, plain_buffer_type, USAGE_COMPUTE)) return 0;
  result.graph = graph_of(result.node);
  if (sort && ggml_backend_dev_supports_op(device, sort)) result.routing = graph_of(sort);
  return 1;
}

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
  sizes[0] = k;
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
  int is_product = operation == MUL_MAT || operation == MUL_MAT_ID;
  k = x->shape[x->rank - 1];
  rows = (int64_t)(data->size / ggml_row_size(block_type, k));
  take_sizes(x_sizes, x, !is_product ? 2 : data->rank == 3 ? 3 : MOST_AXES);
  take_sizes(data_sizes, data, 3);
  x_margins = margins_named(problem, "x_view");
  data_margins = margins_named(problem, "data_view");
  is_restored = clquant_parameter_named(problem, "restored") != NULL;
  index_type = operation == SET_ROWS ? TYPE_I64 : TYPE_I32;
  table_rows = operation == SET_ROWS ? 1 + rows : rows;
  if (!(scattered_rows = clquant_parameter_named(problem, "scattered_rows"))) return;
  index_type = strcmp(clquant_parameter_named(problem, "rows_type")->text, "int64") ? TYPE_I32 : TYPE_I64;
  table_rows = (int64_t)clquant_parameter_named(problem, "table_rows")->numbers[0];
}

static clquant_status take_case(const clquant_case *problem) {
  static const char *const known[] = {"format", "arithmetic", "batched_weights", "x_view", "data_view",
                                      "scattered_rows", "rows_type", "table_rows", "restored", NULL};
  const char *unknown = clquant_unknown_parameter(problem, known);
  const char *format = clquant_parameter_named(problem, "format")->text;
  operation = operation_of(problem->layer);
  x = clquant_tensor_named(problem, "x");
  data = clquant_tensor_named(problem, "data");
  ids = clquant_tensor_named(problem, "ids");
  block_type = -1;
  for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
    if (!strcmp(formats[i].name, format) && has_format(format)) block_type = formats[i].type;
  if (unknown || block_type < 0 || strcmp(x->type, "float32"))
    return because(CLQUANT_UNSUPPORTED, "ggml's %s takes no %s", problem->layer,
                   unknown ? unknown : block_type < 0 ? format : x->type);
  for (size_t i = 0; i < problem->tensor_count; i++) {
    if (!problem->tensors[i].size) return because(CLQUANT_UNSUPPORTED, "ggml takes no empty tensor");
    if (problem->tensors[i].size > ggml_backend_buft_get_max_size(plain_buffer_type))
      return because(CLQUANT_UNSUPPORTED, "too large for one buffer of ggml's %s", ggml_backend_dev_name(device));
  }
  take_arrangement(problem);
  if (operation == GET_ROWS && index_type == TYPE_I64)
    return because(CLQUANT_UNSUPPORTED, "ggml's GET_ROWS takes no int64 indices");
  return CLQUANT_OK;
}

static clquant_status no_memory(void) { return because(CLQUANT_NO_MEMORY, "ggml has no memory for a buffer"); }

clquant_status clquant_prepare(const clquant_case *problem) {
  BufferType *plain_only[] = {plain_buffer_type, NULL};
  char form[256];
  int is_supported = 0;
  clquant_status status = take_case(problem);
  if (status != CLQUANT_OK) return status;
  if (!make_inputs()) return no_memory();
  if (data->is_unchanged && blocks.is_written) {
    if (!make_result()) return no_memory();
    is_supported = ggml_backend_dev_supports_op(device, result.node);
  } else {
    int may_repack = data->role == CLQUANT_CONSTANT && !is_view(data_margins);
    for (BufferType **types = may_repack ? weight_buffer_types : plain_only; *types && !is_supported; types++) {
      if (!make_blocks(*types) || !make_result()) return no_memory();
      is_supported = ggml_backend_dev_supports_op(device, result.node);
    }
  }
  if (!is_supported)
    return because(CLQUANT_UNSUPPORTED, "ggml's %s has no %s for this type and shape",
                   ggml_backend_dev_name(device), operations[operation].name);
  if (inputs.indices && !write_indices()) return no_memory();
  snprintf(form, sizeof form, "%s on %s", operations[operation].name, ggml_backend_buft_name(blocks.buffer_type));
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
  if (data->is_unchanged && blocks.is_written) return CLQUANT_OK;
  /* A back end may repack what it gets, and then takes neither a part nor a second write. */
  if (size < data->size) return because(CLQUANT_UNSUPPORTED, "ggml takes blocks only as a whole");
  if (blocks.is_written && !make_blocks(blocks.buffer_type)) return no_memory();
  if (!write_rows(&blocks.rows, values) || !make_result()) return no_memory();
  blocks.is_written = 1;
  return CLQUANT_OK;
}

static clquant_status write_floats(const void *values, size_t size) {
  const Placement *floats = &inputs.floats;
  if (size == x->size) return write_rows(floats, values) ? CLQUANT_OK : no_memory();
  if (floats->starts && size > floats->row_bytes) return because(CLQUANT_UNSUPPORTED, "that spans rows of a view");
  ggml_backend_tensor_set(floats->whole, values, floats->starts ? floats->starts[0] : 0, size);
  return CLQUANT_OK;
}

/* A back end may group the tokens by expert only after it has seen the router's sort. */
static clquant_status write_ids(const void *values, size_t size) {
  if (size < ids->size) return because(CLQUANT_UNSUPPORTED, "ids are taken only as a whole");
  if (!write_rows(&inputs.ids, values)) return no_memory();
  return result.routing ? compute(result.routing) : CLQUANT_OK;
}

clquant_status clquant_write(const clquant_tensor *tensor, const void *values, size_t size) {
  clquant_status status = CLQUANT_OK;
  if (tensor == data) status = write_blocks(values, size);
  else if (tensor == ids) status = write_ids(values, size);
  else if (tensor->role == CLQUANT_INPUT) status = write_floats(values, size);
  else ggml_backend_tensor_set(result.node, values, 0, size);
  if (status == CLQUANT_OK && tensor->role == CLQUANT_OUTPUT) write_guard();
  return status;
}

clquant_status clquant_run(void) { return compute(result.graph); }

clquant_status clquant_read(const clquant_tensor *tensor, void *values) {
  size_t changed = 0;
  stop_threads();
  if (tensor == data && blocks.buffer_type != plain_buffer_type)
    return because(CLQUANT_UNSUPPORTED, "ggml cannot read these weights back");
  if (tensor != data && tensor->role == CLQUANT_OUTPUT) ggml_backend_tensor_get(result.node, values, 0, tensor->size);
  else if (!read_rows(tensor == data ? &blocks.rows : tensor == ids ? &inputs.ids : &inputs.floats, values, &changed))
    return no_memory();
  if (tensor->role == CLQUANT_OUTPUT && (changed += changed_in_guard()))
    return because(CLQUANT_STRAY_WRITE, "%zu bytes beside it have changed", changed);
  return CLQUANT_OK;
}

void clquant_release(void) { free_inputs(); }
