// hybrid_fully_connected for one row on a GPU, in one launch: a second would cost a third of
// the time. Every work-group quantizes the row for itself, into local memory.
//
// The weights lie in slabs: the first `team` chunks of every column, then the next. So the whole
// device reads memory in order.
//
// Expects the macros of symm8.h, with a WIDTH of 4, and those of hybrid.cl.

#include "../symm8/symm8.h"
#include "product.h"

#define BATCH 8
#define HINTED_SLABS 2

// Aligned vectors go in batches that are in flight together; `body` elements are of that kind.
// Beyond them a work-item reads the first again, which spares a branch for each load.
#define FOR_BATCHES(statement)                                                    \
  for (uint start = item * WIDTH; start < body; start += BATCH * stride) {        \
    srcv held[BATCH];                                                             \
    _Pragma("unroll") for (uint n = 0, at = start; n < BATCH; n++, at += stride)  \
      held[n] = load_aligned(x + (at < body ? at : 0));                           \
    _Pragma("unroll") for (uint n = 0, at = start; n < BATCH; n++, at += stride)  \
      statement;                                                                  \
  }

INLINE float largest_in_group(float own, local float *shared) {
  uint item = get_local_id(0), group = get_local_size(0);
  shared[item] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint other = item % 16; other < group; other += 16) own = fmax(own, shared[other]);
  barrier(CLK_LOCAL_MEM_FENCE);
  shared[item] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint other = 0; other < MIN_OF(group, 16); other++) own = fmax(own, shared[other]);
  return own;
}

// Returns the scale.
INLINE float quantize_row(const global src_t *x, uint depth, uint padded, local char *codes,
                          local float *shared) {
  uint item = get_local_id(0), group = get_local_size(0), stride = group * WIDTH;
  uint body = IS_ALIGNED(x, srcv) ? depth / WIDTH * WIDTH : 0;
  floatv largest = 0.0f;
  FOR_BATCHES(largest = FLOAT_MAX(magnitude(widen(held[n])), largest))
#pragma unroll 1
  for (uint at = body + item; at < depth; at += group)
    largest = FLOAT_MAX(magnitude(widen((srcv)x[at])), largest);
  float own = fmax(fmax(largest.x, largest.y), fmax(largest.z, largest.w));

  float scale = parameters_of((float2)(0.0f, largest_in_group(own, shared))).x;
  Channel channel = channel_of((floatv)scale, (floatv)0.0f, (float4)0.0f);
  FOR_BATCHES(if (at < body) *(local uint *)(codes + at) = as_uint(apply(widen(held[n]), channel)))
#pragma unroll 1
  for (uint at = body + item; at < padded; at += group)
    codes[at] = at < depth ? apply(widen((srcv)x[at]), channel).s0 : 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  return scale;
}

// `own` is the work-item's place in the first slab. Past the last chunk, `held` stays as it is.
INLINE void load_iteration(Chunk held[VECTORS][COLUMNS], const global Chunk *weights,
                      const index_t own[COLUMNS], index_t slab_chunks, uint slab, uint slabs) {
#pragma unroll
  for (uint item = 0; item < VECTORS; item++)
#pragma unroll
    for (uint n = 0; n < COLUMNS; n++)
      if (slab + item < slabs) held[item][n] = weights[(slab + item) * slab_chunks + own[n]];
}

INLINE void hint(const global void *address) {
#if DOT == NVIDIA
  __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

kernel void KERNEL(const global src_t *x, ulong x_offset, const global Chunk *weights,
                   const global float2 *epilogue, global float *y, ulong y_offset,
                   local Chunk *codes, local int *shared,
                   ulong columns, uint depth, uint slabs, uint team) {
  uint member = get_global_id(0) & (team - 1);
  index_t first = (get_global_id(0) >> (31 - clz(team))) * COLUMNS, slab_chunks = columns * team;
  index_t own[COLUMNS];
  Sums sums[COLUMNS] = {0};
#pragma unroll
  for (uint n = 0; n < COLUMNS; n++) own[n] = start_of(first + n, columns, team) + member;

  // Loads run an iteration ahead: within one, compilers save registers by keeping few in flight.
  // They and the hints also keep the memory busy while the row is quantized.
  Chunk held[VECTORS][COLUMNS] = {0};
  load_iteration(held, weights, own, slab_chunks, 0, slabs);
  index_t hinted = MIN_OF(first * team + member * COLUMNS, slab_chunks - 1);
  for (uint slab = VECTORS; slab < MIN_OF(VECTORS + HINTED_SLABS, slabs); slab++)
    hint(weights + slab * slab_chunks + hinted);
  hint(epilogue + MIN_OF(first, columns - 1));
  float scale = quantize_row(x + x_offset, depth, slabs * team * sizeof(Chunk), (local char *)codes,
                             (local float *)shared);

#pragma unroll 1
  for (uint slab = 0; slab < slabs; slab += VECTORS) {
#pragma unroll
    for (uint item = 0; item < VECTORS; item++) {
      Chunk part = slab + item < slabs ? codes[(slab + item) * team + member] : (Chunk)0;
#pragma unroll
      for (uint n = 0; n < COLUMNS; n++) sums[n] = plus_products(sums[n], part, held[item][n]);
    }
    load_iteration(held, weights, own, slab_chunks, slab + VECTORS, slabs);
  }
  uint count = first < columns ? MIN_OF(columns - first, COLUMNS) : 0;
  reduce_and_store_row(sums, team, shared, scale, epilogue + first, y + y_offset + first, count);
}
