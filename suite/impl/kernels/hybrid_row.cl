// hybrid_fully_connected for one row on a GPU, in one launch: a second would cost a third of
// the time. Every work-group quantizes the row for itself, into local memory.
//
// Expects the macros of symm8.h, with a WIDTH of 4, and those of hybrid.cl.

#include "symm8.h"
#include "product.h"

#define LINE_BYTES 128
#ifndef EARLY_BYTES
#define EARLY_BYTES 1024
#endif
#define BATCH 8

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
  for (uint other = 0; other < LESSER(group, 16); other++) own = fmax(own, shared[other]);
  return own;
}

// Returns the scale.
INLINE float quantize_row(const global src_t *x, uint depth, uint padded, local char *codes,
                          local float *shared) {
  uint item = get_local_id(0), group = get_local_size(0), stride = group * WIDTH;
  uint body = IS_ALIGNED(x, srcv) ? depth / WIDTH * WIDTH : 0;
  floatv largest = 0.0f;
  FOR_BATCHES(largest = HIGHER(magnitude(widen(held[n])), largest))
#pragma unroll 1
  for (uint at = body + item; at < depth; at += group)
    largest = HIGHER(magnitude(widen((srcv)x[at])), largest);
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

INLINE void load_turn(Chunk held[ITEMS][COLUMNS], const global Chunk *weights,
                      const index_t starts[COLUMNS], uint chunk, uint chunks, uint team) {
#pragma unroll
  for (uint item = 0; item < ITEMS; item++)
#pragma unroll
    for (uint n = 0; n < COLUMNS; n++)
      held[item][n] = weights[starts[n] + LESSER(chunk + item * team, chunks - 1)];
}

kernel void KERNEL(const global src_t *x, ulong x_offset, const global Chunk *weights,
                   const global float2 *finish, global float *y, ulong y_offset,
                   local Chunk *codes, local int *shared,
                   ulong columns, uint depth, uint chunks, uint team) {
  uint member = get_global_id(0) & (team - 1), padded = chunks * sizeof(Chunk);
  index_t first = (get_global_id(0) >> (31 - clz(team))) * COLUMNS;
  index_t starts[COLUMNS];
  Sums sums[COLUMNS];
#pragma unroll
  for (uint n = 0; n < COLUMNS; n++) {
    starts[n] = start_of(first + n, columns, chunks);
    sums[n] = 0;
#if DOT == NVIDIA
    // Keeps the memory busy while the row is quantized.
    if (member * LINE_BYTES < LESSER(padded, EARLY_BYTES))
      asm volatile("prefetch.global.L2 [%0];" : : "l"((const global char *)(weights + starts[n]) +
                                                      member * LINE_BYTES));
#endif
  }

  float scale = quantize_row(x + x_offset, depth, padded, (local char *)codes, (local float *)shared);

  // Loaded a turn early: within one turn, compilers save registers by keeping few in flight.
  Chunk held[ITEMS][COLUMNS];
  load_turn(held, weights, starts, member, chunks, team);
#pragma unroll 1
  for (uint chunk = member; chunk < chunks; chunk += ITEMS * team) {
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) {
      Chunk own = chunk + item * team < chunks ? codes[chunk + item * team] : (Chunk)0;
#pragma unroll
      for (uint n = 0; n < COLUMNS; n++) sums[n] = plus_products(sums[n], own, held[item][n]);
    }
    load_turn(held, weights, starts, chunk + ITEMS * team, chunks, team);
  }
  uint count = first < columns ? LESSER(columns - first, COLUMNS) : 0;
  finish_row(sums, team, shared, scale, finish + first, y + y_offset + first, count);
}
