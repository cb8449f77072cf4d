// quantize_gguf and dequantize_gguf: between floats and GGUF's blocks.
//
// A block has PARTS parts, each of SLICES slices of SPREAD elements. A q4_0 block is one part, with
// two slices of 16 elements: the low and the high nibbles of the same 16 bytes.
//
//   BLOCK_SIZE, WIDTH      the bytes of an encoded block, and the elements of a vector
//   ITEM_BLOCKS            the blocks that a CPU's work-item takes
//   INPUT_WORDS            the 16-byte words that the floats of one block fill
//   TILE_ROWS, TILE_WIDTH  a GPU dequantizes the parts in tiles of this shape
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

#else  // quantizing on a GPU

#define VECTORS INPUT_WORDS  // the words that staging.h copies for each work-item
#include "staging.h"

// Each work-item takes one block. `shared` holds each work-item's `floats`, with a word of padding
// against bank conflicts. After all of those come `results`, the work-group's encoded blocks.
kernel void KERNEL(const global src_t *src, ulong src_offset, global uchar *dst, ulong dst_offset,
                   local uint4 *shared, ulong blocks) {
  uint item = get_local_id(0), group_size = get_local_size(0), padded_words = INPUT_WORDS + 1;
  size_t first = get_group_id(0) * group_size;
  uint group_blocks = MIN_OF(blocks - first, group_size);
  local uint4 *results = shared + group_size * padded_words, *floats = shared + item * padded_words;
  stage_in((const global uchar *)(src + src_offset + first * BLOCK_ELEMENTS), shared,
           /*bytes=*/group_blocks * INPUT_WORDS * WORD, /*padded_every=*/INPUT_WORDS);
  if (item < group_blocks) {
    local uchar *block = (local uchar *)results + item * BLOCK_SIZE;
    float inverse_scale = write_scale((const local src_t *)floats, block);
    write_codes((const local src_t *)floats, block, inverse_scale);
  }
  stage_out(results, dst + dst_offset + first * BLOCK_SIZE, group_blocks * BLOCK_SIZE);
}

#endif

#else  // dequantizing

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

#else  // dequantizing on a GPU

// Consecutive parts fill a tile row by row. A work-item takes one column of a tile, and decodes the
// vector at `at` in every slice of that column's parts.
INLINE void decode_parts(const global uchar *src, global float *dst, index_t parts, bool aligned) {
  index_t lane = (index_t)get_global_id(0) * WIDTH;  // counts elements, SPREAD for each column
  index_t earlier_columns = lane / SPREAD, earlier_tiles = lane / (TILE_WIDTH * SPREAD);
  // `top` is the part in the column's first row. With tiles of 2 x 32 parts, columns 0 to 31 start
  // at parts 0 to 31, and columns 32 to 63 start at parts 64 to 95.
  index_t top = earlier_columns + earlier_tiles * (TILE_ROWS - 1) * TILE_WIDTH;
  uint at = lane % SPREAD;
  floatv decoded[TILE_ROWS][SLICES];
  UNROLLED (uint row = 0; row < TILE_ROWS; row++) {
    index_t part = MIN_OF(top + (index_t)row * TILE_WIDTH, parts - 1);  // stays within the tensor
    UNROLLED (uint slice = 0; slice < SLICES; slice++)
      decoded[row][slice] = decode(src + part / PARTS * BLOCK_SIZE,
                                   aligned ? BLOCK_ALIGNMENT : UNALIGNED, part % PARTS, slice, at);
  }
  UNROLLED (uint row = 0; row < TILE_ROWS; row++) {
    index_t part = top + (index_t)row * TILE_WIDTH;
    if (part >= parts) return;
    global float *to = dst + part * (SLICES * SPREAD) + at;
    UNROLLED (uint slice = 0; slice < SLICES; slice++) {
      if (aligned) store_aligned(decoded[row][slice], to + slice * SPREAD);
      else STORE(dstv, WIDTH, decoded[row][slice], to + slice * SPREAD);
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
