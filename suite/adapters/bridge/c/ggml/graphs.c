/* Makes each case a graph of one operation. Back ends choose kernels by a tensor's name, flags and
 * buffer, so all are as llama.cpp has them.
 *
 *   matmul_gguf          MUL_MAT     a feed-forward layer's weights, times its input
 *   matmul_gguf_experts  MUL_MAT_ID  the same for the experts that each token picks
 *   dequantize_gguf      GET_ROWS    the embeddings of a prompt's tokens
 *   quantize_gguf        SET_ROWS    new keys, which go into a KV cache
 */
#include "graphs.h"

enum { CONTEXT_BYTES = 1 << 20 }; /* for a few tensors' descriptions, and a graph */

Blocks blocks;
Inputs inputs;
Result result;
Eviction eviction;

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

void free_inputs(void) {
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
  if (current.operation == MUL_MAT) return current.data->rank == 3 ? "blk.0.attn_k_b.weight" : "blk.0.ffn_up.weight";
  return current.x_sizes[1] == 1 ? "blk.0.ffn_up_exps.weight" : "blk.0.ffn_down_exps.weight";
}

static int make_weights(void) {
  if (!make_placed(&blocks.rows, &blocks.arena, name_of_weights(), current.block_type, current.data_sizes,
                   current.data_margins))
    return 0;
  blocks.tensor = blocks.rows.whole;
  return allocate(&blocks.arena, blocks.buffer_type, USAGE_WEIGHTS);
}

static int make_embeddings(void) {
  blocks.tensor = new_matrix(&blocks.arena, "token_embd.weight", current.block_type, current.k, current.table_rows);
  blocks.rows = filling(blocks.tensor, ggml_row_size(current.block_type, current.k), current.rows);
  if (current.scattered_rows && !place_at(&blocks.rows, current.scattered_rows->numbers)) return 0;
  return allocate(&blocks.arena, blocks.buffer_type, USAGE_WEIGHTS);
}

/* Only to restore a saved cache does llama.cpp write it with ggml_backend_tensor_set. That makes a
 * back end repack it, and run other kernels. Otherwise the cache is filled through `bytes`, another
 * tensor in the same memory, which ends in a guard. */
static int make_cache(void) {
  blocks.tensor = new_matrix(&blocks.arena, "cache_k_l0", current.block_type, current.k, current.table_rows);
  size_t row_bytes = ggml_row_size(current.block_type, current.k);
  size_t size = ggml_backend_buft_get_alloc_size(plain_buffer_type, blocks.tensor) + GUARD_BYTES;
  Tensor *bytes = new_matrix(&blocks.arena, "bytes", TYPE_I8, (int64_t)size, 1);
  if (!(blocks.arena.buffer = ggml_backend_buft_alloc_buffer(plain_buffer_type, size))) return 0;
  void *start = ggml_backend_buffer_get_base(blocks.arena.buffer);
  ggml_backend_tensor_alloc(blocks.arena.buffer, blocks.tensor, start);
  ggml_backend_tensor_alloc(blocks.arena.buffer, bytes, start);
  blocks.rows = filling(current.is_restored ? blocks.tensor : bytes, row_bytes, current.rows);
  if (current.scattered_rows) return place_at(&blocks.rows, current.scattered_rows->numbers);
  return place_regularly(&blocks.rows, row_bytes, row_bytes, 1, 0); /* after an earlier token's row */
}

int make_blocks(BufferType *buffer_type) {
  free_blocks();
  blocks.arena = new_arena();
  blocks.buffer_type = buffer_type;
  if (current.operation == SET_ROWS) return make_cache();
  return current.operation == GET_ROWS ? make_embeddings() : make_weights();
}

/* llama.cpp sorts all experts for each token, and its ids are a view of the first few. Back ends
 * rely on that pitch. */
static Margins margins_of_ids(int64_t *sizes) {
  int64_t experts = current.data_sizes[2], used = current.ids->shape[1];
  Margins margins = {0, 0, experts > used ? experts - used : 0};
  sizes[0] = used, sizes[1] = current.ids->shape[0], sizes[2] = sizes[3] = 1;
  return margins;
}

int make_inputs(void) {
  free_inputs();
  inputs.arena = new_arena();
  const char *name = current.operation == SET_ROWS ? "Kcur-0" : "ffn_norm-0";
  if (current.operation != GET_ROWS &&
      !make_placed(&inputs.floats, &inputs.arena, name, TYPE_F32, current.x_sizes, current.x_margins))
    return 0;
  if (current.operation == MUL_MAT_ID) {
    int64_t sizes[MOST_AXES];
    Margins margins = margins_of_ids(sizes);
    if (!make_placed(&inputs.ids, &inputs.arena, "ffn_moe_argsort-0", TYPE_I32, sizes, margins)) return 0;
    inputs.ids.filler = 0; /* the first expert, so that reading too far is an error and no crash */
    inputs.scores = new_matrix(&inputs.arena, "ffn_moe_probs-0", TYPE_F32, 1, sizes[1]);
  } else if (current.operation != MUL_MAT) {
    const char *indices_name = current.operation == SET_ROWS ? "k_idxs" : "inp_tokens";
    inputs.indices = new_matrix(&inputs.arena, indices_name, current.index_type, current.rows, 1);
    ggml_set_input(inputs.indices);
  }
  return allocate(&inputs.arena, plain_buffer_type, USAGE_COMPUTE);
}

static Tensor *new_node(Context *context) {
  if (current.operation == GET_ROWS)
    return ggml_set_name(ggml_get_rows(context, blocks.tensor, inputs.indices), "inp_embd");
  if (current.operation == SET_ROWS)
    return ggml_set_rows(context, blocks.tensor, inputs.floats.whole, inputs.indices);
  Tensor *weights = operand_in(blocks.tensor, current.block_type, current.data_sizes, current.data_margins);
  Tensor *floats = operand_in(inputs.floats.whole, TYPE_F32, current.x_sizes, current.x_margins);
  if (current.operation == MUL_MAT) return ggml_set_name(ggml_mul_mat(context, weights, floats), "ffn_up-0");
  int64_t sizes[MOST_AXES];
  Margins margins = margins_of_ids(sizes);
  Tensor *picked = ggml_set_name(operand_in(inputs.ids.whole, TYPE_I32, sizes, margins), "ffn_moe_topk-0");
  return ggml_set_name(ggml_mul_mat_id(context, weights, floats, picked), "ffn_moe_up-0");
}

static Graph *graph_of(Arena *arena, Tensor *node) {
  Graph *graph = ggml_new_graph(arena->context);
  ggml_build_forward_expand(graph, node);
  return graph;
}

int make_result(void) {
  free_result();
  result.arena = new_arena();
  result.node = new_node(result.arena.context);
  /* ggml lays tensors out in the order of their making, so this one follows the output. */
  result.guard = new_matrix(&result.arena, "guard", TYPE_I8, GUARD_BYTES, 1);
  Tensor *sort = inputs.scores ? ggml_argsort(result.arena.context, inputs.scores, SORT_DESCENDING) : NULL;
  if (!allocate(&result.arena, plain_buffer_type, USAGE_COMPUTE)) return 0;
  result.graph = graph_of(&result.arena, result.node);
  if (sort && ggml_backend_dev_supports_op(device, sort)) result.routing = graph_of(&result.arena, sort);
  return 1;
}

int make_eviction(size_t size) {
  enum { ROW_LENGTH = 4096 };
  Arena *arena = &eviction.arena;
  free_arena(arena);
  memset(&eviction, 0, sizeof eviction);
  *arena = new_arena();
  int64_t rows = (int64_t)(size / (ROW_LENGTH * sizeof(float))) + 1;
  Tensor *product = ggml_mul_mat(arena->context, new_matrix(arena, "other", TYPE_F32, ROW_LENGTH, rows),
                                 new_matrix(arena, "other_x", TYPE_F32, ROW_LENGTH, 1));
  if (ggml_backend_dev_supports_op(device, product)) {
    if (!allocate(arena, plain_buffer_type, USAGE_COMPUTE)) return 0;
    ggml_backend_buffer_clear(arena->buffer, 0); /* unwritten pages share their memory */
    eviction.graph = graph_of(arena, product);
  }
  eviction.size = size;
  return 1;
}
