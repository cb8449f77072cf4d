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

INLINE floatv vector_of(const global src_t *x, uint at, uint depth, bool in_vectors) {
  if (in_vectors) return widen(load_aligned(x + at));
  return at < depth ? widen(load_part(x + at, depth - at)) : (floatv)0.0f;
}

// Codes beyond `depth` may be anything, since their weights are zero.
INLINE float quantize_row(const global src_t *x, uint depth, uint padded, bool in_vectors,
                          local uint *codes, local float *shared) {
  uint item = get_local_id(0), group = get_local_size(0);
  floatv largest = 0.0f;
#pragma unroll 8
  for (uint at = item * WIDTH; at < padded; at += group * WIDTH)
    largest = HIGHER(magnitude(vector_of(x, at, depth, in_vectors)), largest);
  float own = shared[item] = fmax(fmax(largest.x, largest.y), fmax(largest.z, largest.w));
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint other = item % 16; other < group; other += 16) own = fmax(own, shared[other]);
  barrier(CLK_LOCAL_MEM_FENCE);
  shared[item] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint other = 0; other < LESSER(group, 16); other++) own = fmax(own, shared[other]);

  float scale = parameters_of((float2)(0.0f, own)).x;
  Channel channel = channel_of((floatv)scale, (floatv)0.0f, (float4)0.0f);
#pragma unroll 4
  for (uint at = item * WIDTH; at < padded; at += group * WIDTH)
    codes[at / WIDTH] = as_uint(apply(vector_of(x, at, depth, in_vectors), channel));
  return scale;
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

  x += x_offset;
  local uint *words = (local uint *)codes;
  float scale = depth == padded && IS_ALIGNED(x, srcv)
                    ? quantize_row(x, depth, padded, true, words, (local float *)shared)
                    : quantize_row(x, depth, padded, false, words, (local float *)shared);
  barrier(CLK_LOCAL_MEM_FENCE);

  for (uint chunk = member; chunk < chunks; chunk += ITEMS * team) {
    Chunk held[ITEMS][COLUMNS];
#pragma unroll
    for (uint item = 0; item < ITEMS; item++)
#pragma unroll
      for (uint n = 0; n < COLUMNS; n++)
        held[item][n] = weights[starts[n] + LESSER(chunk + item * team, chunks - 1)];
#pragma unroll
    for (uint item = 0; item < ITEMS; item++) {
      Chunk own = chunk + item * team < chunks ? codes[chunk + item * team] : (Chunk)0;
#pragma unroll
      for (uint n = 0; n < COLUMNS; n++) sums[n] = plus_products(sums[n], own, held[item][n]);
    }
  }
  uint count = first < columns ? LESSER(columns - first, COLUMNS) : 0;
  finish_row(sums, team, shared, scale, finish + first, y + y_offset + first, count);
}
