/* The part of ggml's public interface that the bridge calls, so that a build needs no headers.
 * ggml's structures change between versions, and stay opaque here.
 */
#ifndef GGML_API_H
#define GGML_API_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ggml_context Context;
typedef struct ggml_tensor Tensor;
typedef struct ggml_cgraph Graph;
typedef struct ggml_backend Backend;
typedef struct ggml_backend_reg Registry;
typedef struct ggml_backend_device Device;
typedef struct ggml_backend_buffer Buffer;
typedef struct ggml_backend_buffer_type BufferType;
typedef struct { size_t mem_size; void *mem_buffer; bool no_alloc; } ContextSettings;

enum { TYPE_F32 = 0, TYPE_I8 = 24, TYPE_I32 = 26, TYPE_I64 = 27 }; /* stored in files, so fixed */
enum { LOG_WARNING = 3, LOG_ERROR = 4 };
enum { USAGE_WEIGHTS = 1, USAGE_COMPUTE = 2 };
enum { SORT_DESCENDING = 1 };
enum { MOST_AXES = 4 };

void ggml_log_set(void (*callback)(int level, const char *text, void *data), void *data);
Context *ggml_init(ContextSettings settings);
void ggml_free(Context *context);

Tensor *ggml_new_tensor(Context *context, int type, int rank, const int64_t *innermost_first);
Tensor *ggml_set_name(Tensor *tensor, const char *name);
void ggml_set_input(Tensor *tensor);
size_t ggml_row_size(int type, int64_t elements);
size_t ggml_nbytes(const Tensor *tensor);
Tensor *ggml_view_4d(Context *context, Tensor *whole, int64_t size0, int64_t size1, int64_t size2, int64_t size3,
                     size_t stride1, size_t stride2, size_t stride3, size_t offset);
Tensor *ggml_mul_mat(Context *context, Tensor *weights, Tensor *x);
Tensor *ggml_mul_mat_id(Context *context, Tensor *experts, Tensor *x, Tensor *ids);
Tensor *ggml_argsort(Context *context, Tensor *scores, int order);
Tensor *ggml_get_rows(Context *context, Tensor *source, Tensor *indices);
__attribute__((weak)) /* older versions lack it */
Tensor *ggml_set_rows(Context *context, Tensor *target, Tensor *source, Tensor *indices);
Graph *ggml_new_graph(Context *context);
void ggml_build_forward_expand(Graph *graph, Tensor *result);
void ggml_threadpool_params_init(void *parameters, int threads);

void ggml_backend_load_all_from_path(const char *folder);
Registry *ggml_backend_reg_by_name(const char *name);
const char *ggml_backend_reg_name(Registry *registry);
void *ggml_backend_reg_get_proc_address(Registry *registry, const char *name);
size_t ggml_backend_dev_count(void);
Device *ggml_backend_dev_get(size_t index);
const char *ggml_backend_dev_name(Device *device);
const char *ggml_backend_dev_description(Device *device);
Registry *ggml_backend_dev_backend_reg(Device *device);
Backend *ggml_backend_dev_init(Device *device, const char *parameters);
BufferType *ggml_backend_dev_buffer_type(Device *device);
bool ggml_backend_dev_supports_op(Device *device, const Tensor *operation);
int ggml_backend_graph_compute(Backend *backend, Graph *graph);

const char *ggml_backend_buft_name(BufferType *type);
size_t ggml_backend_buft_get_max_size(BufferType *type);
size_t ggml_backend_buft_get_alloc_size(BufferType *type, const Tensor *tensor);
Buffer *ggml_backend_buft_alloc_buffer(BufferType *type, size_t size);
Buffer *ggml_backend_alloc_ctx_tensors_from_buft(Context *context, BufferType *type);
void *ggml_backend_buffer_get_base(Buffer *buffer);
void ggml_backend_buffer_set_usage(Buffer *buffer, int usage);
void ggml_backend_buffer_clear(Buffer *buffer, uint8_t value);
void ggml_backend_buffer_free(Buffer *buffer);
int ggml_backend_tensor_alloc(Buffer *buffer, Tensor *tensor, void *address);
void ggml_backend_tensor_set(Tensor *tensor, const void *data, size_t offset, size_t size);
void ggml_backend_tensor_get(const Tensor *tensor, void *data, size_t offset, size_t size);
#endif
