// Copies rows of `depth` bytes into rows of `chunks` whole chunks, padded with zeros. The result
// lies in slabs, each with `slab` chunks of every row. A work-item writes `share` chunks.
//
// Expects the macros of vector.h.

#include "vector.h"

#define CHUNK 16

kernel void KERNEL(const global uchar *src, ulong src_offset, global uchar16 *dst,
                   ulong rows, uint depth, uint chunks, uint slab, uint share) {
  index_t at = (index_t)get_global_id(0) * share, end = MIN_OF(at + share, rows * chunks);
  index_t row = at / chunks;
  for (uint chunk = at % chunks; at < end; at++) {
    const global uchar *from = src + src_offset + (size_t)row * depth + chunk * CHUNK;
    int left = (int)depth - (int)chunk * CHUNK;
    union { uchar16 all; uchar byte[CHUNK]; } padded;
    if (left >= CHUNK) padded.all = LOAD(uchar16, 16, from);
    else for (int n = 0; n < CHUNK; n++) padded.byte[n] = n < left ? from[n] : 0;
    dst[(chunk / slab * (index_t)rows + row) * slab + chunk % slab] = padded.all;
    if (++chunk == chunks) {
      chunk = 0;
      row++;
    }
  }
}
