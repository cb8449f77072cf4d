/* The tensors and the graph of the current case. */
#include "case.h"
#include "placement.h"

/* Repeated, this byte is a huge finite float and a valid scale, so a sum that reads it is wrong. */
enum { GUARD_BYTES = 4096, GUARD_BYTE = 0x7B };

/* Tensors that share a buffer. */
typedef struct { Context *context; Buffer *buffer; } Arena;

/* The GGUF blocks: weights, or the cache. Weights outlive their case, since the next may keep them. */
typedef struct {
  Arena arena;
  BufferType *buffer_type;
  Tensor *tensor;
  Placement rows;
  int is_written;
} Blocks;

typedef struct {
  Arena arena;
  Placement floats, ids;
  Tensor *indices, *scores;
} Inputs;

/* What follows from those tensors. It is made anew once the weights are loaded, as in llama.cpp. */
typedef struct {
  Arena arena;
  Graph *graph, *routing;
  Tensor *node, *guard;
} Result;

/* A product of other data, which pushes the weights out of the back end's caches. */
typedef struct {
  Arena arena;
  size_t size;
  Graph *graph; /* NULL if the back end has no such product */
} Eviction;

#pragma GCC visibility push(hidden) /* ggml's libraries must not bind to these short names */
extern Blocks blocks;
extern Inputs inputs;
extern Result result;
extern Eviction eviction;

/* Each replaces what was there, and returns 0 if there is no memory. The result needs the first two. */
int make_blocks(BufferType *buffer_type);
int make_inputs(void);
int make_result(void);
int make_eviction(size_t size);
void free_inputs(void); /* and the result */
#pragma GCC visibility pop
