/* Makes each case a graph of one operation. Back ends choose kernels by a tensor's name, flags and
 * buffer, so all are as llama.cpp has them.
 *
 *   matmul_gguf      MUL_MAT   a feed-forward layer's weights, times its input
 *   dequantize_gguf  GET_ROWS  the embeddings of a prompt's tokens
 *   quantize_gguf    SET_ROWS  new keys, which go into a KV cache
 */
#include <stdio.h>
#include <stdlib.h>

#include "backend.h"

enum { CONTEXT_BYTES = 1 << 20 }; /* for a few tensors' descriptions, and a graph */
enum { GUARD_BYTES = 4096, GUARD_BYTE = 0xA5 };
typedef enum { MUL_MAT, GET_ROWS, SET_ROWS, OPERATION_COUNT } Operation;

static const struct { const char *layer, *name; } operations[OPERATION_COUNT] = {
    {"matmul_gguf", "MUL_MAT"}, {"dequantize_gguf", "GET_ROWS"}, {"quantize_gguf", "SET_ROWS"}};
static const struct { const char *name; int type; } formats[] = {
#include "formats.h"
};

/* Tensors that share a buffer. */
typedef struct { Context *context; Buffer *buffer; } Arena;

/* The GGUF blocks: weights, or the cache. Weights outlive their case, since the next may keep them. */
static struct {
  Arena arena;
  BufferType *buffer_type;
  Tensor *tensor;
  int is_written;
  Tensor *bytes; /* the cache's memory as plain bytes, with a guard after it */
} blocks;

static struct {
  Arena arena;
  Graph *graph;
  Tensor *floats, *product, *guard, *node; /* `floats` is the layer's x, an input or an output */
} work;

/* The current case. */
static Operation operation;
static int block_type;
static const clquant_tensor *x, *data;
static int64_t k, rows; /* the floats in a row, and the rows of `data` */

static Arena new_arena(void) {
  ContextSettings settings = {.mem_size = CONTEXT_BYTES, .no_alloc = true};
  Arena arena = {ggml_init(settings), NULL};
  return arena;
}

static void free_arena(Arena *arena) {
  if (arena->buffer) ggml_backend_buffer_free(arena->buffer);
  if (arena->context) ggml_free(arena->context);
}

static void free_work(void) {
  free_arena(&work.arena);
  memset(&work, 0, sizeof work);
}

static void free_blocks(void) {
  free_work();
  free_arena(&blocks.arena);
  memset(&blocks, 0, sizeof blocks);
}

static Tensor *new_matrix(Arena *arena, const char *name, int type, int64_t length, int64_t count) {
  int64_t sizes[] = {length, count};
  return ggml_set_name(ggml_new_tensor(arena->context, type, 2, sizes), name);
}

/* x with its own batch axes, as far as ggml has axes for them. */
static Tensor *new_activations(const char *name) {
  int64_t sizes[MOST_AXES] = {1, 1, 1, 1};
  for (size_t axis = 0; axis < x->rank; axis++)
    sizes[axis < MOST_AXES ? axis : MOST_AXES - 1] *= x->shape[x->rank - 1 - axis];
  return ggml_set_name(ggml_new_tensor(work.arena.context, TYPE_F32, MOST_AXES, sizes), name);
}

static int make_weights(BufferType *buffer_type) { /* returns 0 if there is no memory */
  const char *name = operation == MUL_MAT ? "blk.0.ffn_up.weight" : "token_embd.weight";
  blocks.tensor = new_matrix(&blocks.arena, name, block_type, k, rows);
  blocks.arena.buffer = ggml_backend_alloc_ctx_tensors_from_buft(blocks.arena.context, buffer_type);
  if (blocks.arena.buffer) ggml_backend_buffer_set_usage(blocks.arena.buffer, USAGE_WEIGHTS);
  return blocks.arena.buffer != NULL;
}

/* llama.cpp never writes a cache with ggml_backend_tensor_set. That makes a back end repack it, and
 * run other kernels. So the cache is filled through `bytes`, another tensor in the same memory.
 * Its first row stands for an earlier token, and must stay as it is. */
static int make_cache(void) {
  blocks.tensor = new_matrix(&blocks.arena, "cache_k_l0", block_type, k, 1 + rows);
  size_t size = ggml_backend_buft_get_alloc_size(plain_buffer_type, blocks.tensor) + GUARD_BYTES;
  blocks.bytes = new_matrix(&blocks.arena, "bytes", TYPE_I8, (int64_t)size, 1);
  if (!(blocks.arena.buffer = ggml_backend_buft_alloc_buffer(plain_buffer_type, size))) return 0;
  void *start = ggml_backend_buffer_get_base(blocks.arena.buffer);
  ggml_backend_tensor_alloc(blocks.arena.buffer, blocks.tensor, start);
  ggml_backend_tensor_alloc(blocks.arena.buffer, blocks.bytes, start);
  return 1;
}

static int make_blocks(BufferType *buffer_type) {
  free_blocks();
  blocks.arena = new_arena();
  blocks.buffer_type = buffer_type;
  return operation == SET_ROWS ? make_cache() : make_weights(buffer_type);
}

/* GET_ROWS takes every row, and SET_ROWS fills every row but the first. */
static int write_indices(Tensor *indices) {
  size_t width = operation == SET_ROWS ? sizeof(int64_t) : sizeof(int32_t);
  void *values = malloc((size_t)rows * width);
  if (!values) return 0;
  for (int64_t row = 0; row < rows; row++) {
    if (operation == SET_ROWS) ((int64_t *)values)[row] = 1 + row;
    else ((int32_t *)values)[row] = (int32_t)row;
  }
  ggml_backend_tensor_set(indices, values, 0, (size_t)rows * width);
  free(values);
  return 1;
}

static int make_work(void) { /* returns 0 if there is no memory */
  Tensor *indices = NULL;
  free_work();
  work.arena = new_arena();
  Context *context = work.arena.context;
  if (operation == MUL_MAT) {
    work.floats = new_activations("ffn_norm-0");
    work.node = work.product = ggml_set_name(ggml_mul_mat(context, blocks.tensor, work.floats), "ffn_up-0");
  } else if (operation == GET_ROWS) {
    indices = new_matrix(&work.arena, "inp_tokens", TYPE_I32, rows, 1);
    work.node = work.floats = ggml_set_name(ggml_get_rows(context, blocks.tensor, indices), "inp_embd");
  } else {
    indices = new_matrix(&work.arena, "k_idxs", TYPE_I64, rows, 1);
    work.floats = new_matrix(&work.arena, "Kcur-0", TYPE_F32, k, rows);
    work.node = ggml_set_rows(context, blocks.tensor, work.floats, indices);
  }
  if (indices) ggml_set_input(indices);
  /* ggml lays tensors out in the order of their making, so this one follows the output. */
  work.guard = new_matrix(&work.arena, "guard", TYPE_I8, GUARD_BYTES, 1);
  if (!(work.arena.buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, plain_buffer_type))) return 0;
  ggml_backend_buffer_set_usage(work.arena.buffer, USAGE_COMPUTE);
  work.graph = ggml_new_graph(context);
  ggml_build_forward_expand(work.graph, work.node);
  return !indices || write_indices(indices);
}

static Operation operation_of(const char *layer) { /* OPERATION_COUNT if there is none */
  Operation found = MUL_MAT;
  while (found < OPERATION_COUNT && strcmp(operations[found].layer, layer)) found++;
  return found;
}

int clquant_supports(const char *layer) {
  return operation_of(layer) == SET_ROWS ? ggml_set_rows != NULL : operation_of(layer) < OPERATION_COUNT;
}

static clquant_status take_case(const clquant_case *problem) {
  static const char *const known[] = {"format", "arithmetic", NULL};
  const char *unknown = clquant_unknown_parameter(problem, known);
  const char *format = clquant_parameter_named(problem, "format")->text;
  operation = operation_of(problem->layer);
  x = clquant_tensor_named(problem, "x");
  data = clquant_tensor_named(problem, "data");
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
  k = x->shape[x->rank - 1];
  rows = (int64_t)(data->size / ggml_row_size(block_type, k));
  return CLQUANT_OK;
}

static clquant_status no_memory(void) { return because(CLQUANT_NO_MEMORY, "ggml has no memory for a buffer"); }

clquant_status clquant_prepare(const clquant_case *problem) {
  BufferType *plain_only[] = {plain_buffer_type, NULL}, **types = plain_only;
  char form[256];
  int is_supported = 0;
  clquant_status status = take_case(problem);
  if (status != CLQUANT_OK) return status;
  if (data->is_unchanged && blocks.is_written) {
    if (!make_work()) return no_memory();
    is_supported = ggml_backend_dev_supports_op(device, work.node);
  } else {
    for (types = operation == MUL_MAT ? weight_buffer_types : types; *types && !is_supported; types++) {
      if (!make_blocks(*types) || !make_work()) return no_memory();
      is_supported = ggml_backend_dev_supports_op(device, work.node);
    }
  }
  if (!is_supported)
    return because(CLQUANT_UNSUPPORTED, "ggml's %s has no %s for this type and shape",
                   ggml_backend_dev_name(device), operations[operation].name);
  snprintf(form, sizeof form, "%s on %s", operations[operation].name, ggml_backend_buft_name(blocks.buffer_type));
  host->declare("form", form);
  return CLQUANT_OK;
}

/* Writes the guard's pattern, or else returns how many bytes have lost it. */
static size_t visit_guard(Tensor *tensor, size_t start, size_t size, int is_writing) {
  unsigned char bytes[GUARD_BYTES];
  size_t changed = 0;
  memset(bytes, GUARD_BYTE, sizeof bytes);
  for (size_t at = start, count; at < start + size; at += count) {
    count = start + size - at < sizeof bytes ? start + size - at : sizeof bytes;
    if (is_writing) ggml_backend_tensor_set(tensor, bytes, at, count);
    else ggml_backend_tensor_get(tensor, bytes, at, count);
    for (size_t i = 0; i < count; i++) changed += bytes[i] != GUARD_BYTE;
  }
  return changed;
}

static size_t visit_guards(int is_writing) {
  size_t row = ggml_row_size(block_type, k);
  if (operation != SET_ROWS) return visit_guard(work.guard, 0, GUARD_BYTES, is_writing);
  return visit_guard(blocks.bytes, 0, row, is_writing) +
         visit_guard(blocks.bytes, row + data->size, GUARD_BYTES, is_writing);
}

static clquant_status write_blocks(const void *values, size_t size) {
  if (operation == SET_ROWS) {
    ggml_backend_tensor_set(blocks.bytes, values, ggml_row_size(block_type, k), size);
    return CLQUANT_OK;
  }
  if (data->is_unchanged && blocks.is_written) return CLQUANT_OK;
  /* A back end may repack what it gets, and then takes neither a part nor a second write. */
  if (size < data->size) return because(CLQUANT_UNSUPPORTED, "ggml takes blocks only as a whole");
  if (blocks.is_written && !(make_blocks(blocks.buffer_type) && make_work())) return no_memory();
  ggml_backend_tensor_set(blocks.tensor, values, 0, size);
  blocks.is_written = 1;
  return CLQUANT_OK;
}

clquant_status clquant_write(const clquant_tensor *tensor, const void *values, size_t size) {
  if (tensor->role == CLQUANT_OUTPUT) visit_guards(1);
  if (tensor == data) return write_blocks(values, size);
  ggml_backend_tensor_set(tensor == x ? work.floats : work.product, values, 0, size);
  return CLQUANT_OK;
}

clquant_status clquant_run(void) { return compute(work.graph); }

clquant_status clquant_read(const clquant_tensor *tensor, void *values) {
  size_t changed, first_row = operation == SET_ROWS ? ggml_row_size(block_type, k) : 0;
  stop_threads();
  if (tensor == data && blocks.buffer_type != plain_buffer_type)
    return because(CLQUANT_UNSUPPORTED, "ggml cannot read these weights back");
  if (tensor == data) ggml_backend_tensor_get(blocks.tensor, values, first_row, tensor->size);
  else ggml_backend_tensor_get(tensor == x ? work.floats : work.product, values, 0, tensor->size);
  if (tensor->role == CLQUANT_OUTPUT && (changed = visit_guards(0)))
    return because(CLQUANT_STRAY_WRITE, "%zu bytes beside it have changed", changed);
  return CLQUANT_OK;
}

void clquant_release(void) { free_work(); }
