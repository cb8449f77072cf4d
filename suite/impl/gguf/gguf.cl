// quantize_gguf and dequantize_gguf: between floats and GGUF's blocks.
//
// A block has PARTS parts. A part is SLICES slices of SPREAD elements, whose codes share bytes.
//
//   VECTORS         a work-item's share: ITEM_BLOCKS, ITEM_PARTS, or one block's 16-byte words
//   ADJACENT_PARTS  the consecutive parts that neighbouring work-items decode at once
//   and the macros of gguf_decode.h, storage.h and divide.h

#include "storage.h"

#define ITEM_BLOCKS VECTORS  // the blocks that a CPU's work-item takes
#define ITEM_PARTS VECTORS  // the parts that a GPU's work-item dequantizes a share of
#if CPU_SHAPE
#include "stream.h"
#endif

#if DST_IS_CODES

#include "gguf_encode.h"

#if CPU_SHAPE

#define BATCH 8  // blocks

kernel void KERNEL(const global src_t *src, ulong src_offset, global uchar *dst, ulong dst_offset,
                   ulong blocks) {
  size_t block = get_global_id(0) * ITEM_BLOCKS, end = MIN_OF(block + ITEM_BLOCKS, blocks);
  src += src_offset + block * BLOCK_ELEMENTS;
  dst += dst_offset + block * BLOCK_SIZE;
  // A batch's scales come first and then its codes, so that the CPU can overlap several blocks.
  for (; block < end; block += BATCH, src += BATCH * BLOCK_ELEMENTS, dst += BATCH * BLOCK_SIZE) {
    float inverse_scales[BATCH];
    size_t count = MIN_OF(end - block, BATCH);
    for (size_t n = 0; n < count; n++) {
      prefetch_ahead(src + n * BLOCK_ELEMENTS);
      inverse_scales[n] = write_scale(src + n * BLOCK_ELEMENTS, dst + n * BLOCK_SIZE);
    }
    for (size_t n = 0; n < count; n++) {
      prefetch_ahead(src + n * BLOCK_ELEMENTS + WIDTH);  // the second half of the block's floats
      write_codes(src + n * BLOCK_ELEMENTS, dst + n * BLOCK_SIZE, inverse_scales[n]);
    }
  }
}

#else

#include "staging.h"

// Each work-item takes one block. `shared` holds every block's floats, as VECTORS words and one of
// padding against bank conflicts, and then the encoded blocks.
kernel void KERNEL(const global src_t *src, ulong src_offset, global uchar *dst, ulong dst_offset,
                   local uint4 *shared, ulong blocks) {
  uint item = get_local_id(0), group = get_local_size(0);
  size_t first = get_group_id(0) * group;
  uint group_blocks = MIN_OF(blocks - first, group);
  local uint4 *results = shared + group * (VECTORS + 1), *floats = shared + item * (VECTORS + 1);
  stage_in((const global uchar *)(src + src_offset + first * BLOCK_ELEMENTS), shared,
           group_blocks * VECTORS * WORD, VECTORS);
  if (item < group_blocks) {
    local uchar *block = (local uchar *)results + item * BLOCK_SIZE;
    float inverse_scale = write_scale((const local src_t *)floats, block);
    write_codes((const local src_t *)floats, block, inverse_scale);
  }
  stage_out(results, dst + dst_offset + first * BLOCK_SIZE, group_blocks * BLOCK_SIZE);
}

#endif

#else

#include "gguf_decode.h"

#if CPU_SHAPE

kernel void KERNEL(const global uchar *src, ulong src_offset, global float *dst, ulong dst_offset,
                   ulong blocks) {
  size_t block = get_global_id(0) * ITEM_BLOCKS, end = MIN_OF(block + ITEM_BLOCKS, blocks);
  src += src_offset + block * BLOCK_SIZE;
  dst += dst_offset + block * BLOCK_ELEMENTS;
  bool bypass = can_stream(dst);  // whether stores bypass the cache
  for (; block < end; block++, src += BLOCK_SIZE)
    for (uint part = 0; part < PARTS; part++, dst += SLICES * SPREAD)
      UNROLLED (uint at = 0; at < SLICES * SPREAD; at += WIDTH)
        store_streaming(decode(src, UNALIGNED, part, at / SPREAD, at % SPREAD), dst + at, bypass);
  finish_stores();
}

#else

// A work-item decodes the vector at `at` in every slice of ITEM_PARTS parts, `stride` parts apart.
INLINE void decode_parts(const global uchar *src, global float *dst, index_t parts, bool aligned) {
  // SPREAD lanes share a part, and the lanes of `stride` adjacent parts form a team. Each earlier
  // team also takes (ITEM_PARTS - 1) * stride further parts, which `first` skips.
  index_t lane = (index_t)get_global_id(0) * WIDTH, stride = ADJACENT_PARTS;
  index_t first = lane / SPREAD + lane / (ADJACENT_PARTS * SPREAD) * (ITEM_PARTS - 1) * stride;
  uint at = lane % SPREAD;
  floatv decoded[ITEM_PARTS][SLICES];
  UNROLLED (uint n = 0; n < ITEM_PARTS; n++) {
    index_t part = MIN_OF(first + n * stride, parts - 1);
    UNROLLED (uint slice = 0; slice < SLICES; slice++)
      decoded[n][slice] = decode(src + part / PARTS * BLOCK_SIZE, aligned ? BLOCK_ALIGNMENT : 1,
                                part % PARTS, slice, at);
  }
  UNROLLED (uint n = 0; n < ITEM_PARTS; n++) {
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
    decode_parts(src, dst, blocks * PARTS, /*aligned=*/true);
  else
    decode_parts(src, dst, blocks * PARTS, /*aligned=*/false);
}

#endif

#endif
