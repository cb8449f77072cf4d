// quantize_gguf and dequantize_gguf: between floats and GGUF's blocks.
//
//   VECTORS     for each work-item: blocks on a CPU; on a GPU, the 16-byte words of floats that it
//               quantizes or the parts that it dequantizes
//   BAND_PARTS  a band is so many parts, which a GPU's neighbouring work-items take at one time
//   and the macros of gguf_decode.h, storage.h and divide.h

#include "storage.h"

#if CPU_SHAPE
#include "stream.h"
#endif

#if DST_IS_CODES

#include "gguf_encode.h"

#if CPU_SHAPE

#define BATCH 8  // blocks

kernel void KERNEL(const global src_t *src, ulong src_offset, global uchar *dst, ulong dst_offset,
                   ulong blocks) {
  size_t block = get_global_id(0) * VECTORS, end = MIN_OF(block + VECTORS, blocks);
  src += src_offset + block * BLOCK_ELEMENTS;
  dst += dst_offset + block * BLOCK_SIZE;
  // A batch's scales come first and then its codes, so that the CPU can overlap several blocks.
  for (; block < end; block += BATCH, src += BATCH * BLOCK_ELEMENTS, dst += BATCH * BLOCK_SIZE) {
    float factors[BATCH];
    size_t count = MIN_OF(end - block, BATCH);
    for (size_t n = 0; n < count; n++) {
      prefetch_ahead(src + n * BLOCK_ELEMENTS);
      factors[n] = write_scale(src + n * BLOCK_ELEMENTS, dst + n * BLOCK_SIZE);
    }
    for (size_t n = 0; n < count; n++) {
      prefetch_ahead(src + n * BLOCK_ELEMENTS + WIDTH);
      write_codes(src + n * BLOCK_ELEMENTS, dst + n * BLOCK_SIZE, factors[n]);
    }
  }
}

#else

#include "staging.h"

// Each work-item takes one block. `shared` holds every block's floats, as VECTORS words and one of
// padding, and then the encoded blocks.
kernel void KERNEL(const global src_t *src, ulong src_offset, global uchar *dst, ulong dst_offset,
                   local uint4 *shared, ulong blocks) {
  uint item = get_local_id(0), group = get_local_size(0);
  size_t first = get_group_id(0) * group;
  uint own_blocks = MIN_OF(blocks - first, group);
  local uint4 *results = shared + group * (VECTORS + 1), *own = shared + item * (VECTORS + 1);
  stage_in((const global uchar *)(src + src_offset + first * BLOCK_ELEMENTS), shared,
           own_blocks * VECTORS * WORD, VECTORS);
  if (item < own_blocks) {
    local uchar *block = (local uchar *)results + item * BLOCK_SIZE;
    write_codes((const local src_t *)own, block, write_scale((const local src_t *)own, block));
  }
  stage_out(results, dst + dst_offset + first * BLOCK_SIZE, own_blocks * BLOCK_SIZE);
}

#endif

#else

#include "gguf_decode.h"

#if CPU_SHAPE

kernel void KERNEL(const global uchar *src, ulong src_offset, global float *dst, ulong dst_offset,
                   ulong blocks) {
  size_t block = get_global_id(0) * VECTORS, end = MIN_OF(block + VECTORS, blocks);
  src += src_offset + block * BLOCK_SIZE;
  dst += dst_offset + block * BLOCK_ELEMENTS;
  bool skip_cache = can_stream(dst);
  for (; block < end; block++, src += BLOCK_SIZE)
    for (uint part = 0; part < PARTS; part++, dst += SLICES * SPREAD)
      UNROLLED (uint at = 0; at < SLICES * SPREAD; at += WIDTH)
        store_streaming(decode(src, 1, part, at / SPREAD, at % SPREAD), dst + at, skip_cache);
  finish_stores();
}

#else

// A work-item takes every slice of one vector in each of VECTORS parts, which lie a band apart.
INLINE void decode_parts(const global uchar *src, global float *dst, index_t parts, bool aligned) {
  // SPREAD lanes share a part. `first` skips the bands that earlier work-items have taken.
  index_t lane = (index_t)get_global_id(0) * WIDTH, stride = BAND_PARTS;
  index_t first = lane / SPREAD + lane / (BAND_PARTS * SPREAD) * (VECTORS - 1) * stride;
  uint at = lane % SPREAD;
  floatv decoded[VECTORS][SLICES];
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    index_t part = MIN_OF(first + n * stride, parts - 1);
    UNROLLED (uint slice = 0; slice < SLICES; slice++)
      decoded[n][slice] = decode(src + part / PARTS * BLOCK_SIZE, aligned ? BLOCK_ALIGNMENT : 1,
                                part % PARTS, slice, at);
  }
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    if (first + n * stride >= parts) return;
    global float *to = dst + (first + n * stride) * (SLICES * SPREAD) + at;
    UNROLLED (uint slice = 0; slice < SLICES; slice++) {
      if (aligned) store_aligned(decoded[n][slice], to + slice * SPREAD);
      else STORE(dstv, WIDTH, decoded[n][slice], to + slice * SPREAD);
    }
  }
}

kernel void KERNEL(const global uchar *src, ulong src_offset, global float *dst, ulong dst_offset,
                   ulong blocks) {
  src += src_offset;
  dst += dst_offset;
  if ((size_t)src % BLOCK_ALIGNMENT == 0 && IS_ALIGNED(dst, dstv))
    decode_parts(src, dst, blocks * PARTS, true);
  else
    decode_parts(src, dst, blocks * PARTS, false);
}

#endif

#endif
