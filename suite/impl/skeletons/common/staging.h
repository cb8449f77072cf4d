// Moves a work-group's tile between global and local memory in coalesced 16-byte words, so that
// each work-item can then take a short row of its own.

#define WORD 16u  // bytes

// A gap of one word after `every` words spreads the rows over the banks. With 0 there are no gaps.
INLINE uint gaps_before(uint word, uint every) { return every > 0 ? word / every : 0; }

// The tile has at most VECTORS words for each work-item. The last loop copies the tile's tail, or
// all of a tile that is not aligned.
INLINE void stage_in(const global uchar *from, local uint4 *to, uint bytes, uint padded_every) {
  uint item = get_local_id(0), group = get_local_size(0);
  uint words = IS_ALIGNED(from, uint4) ? bytes / WORD : 0;
  uint4 loaded[VECTORS];
  UNROLLED (uint iteration = 0; iteration < VECTORS; iteration++) {
    uint word = iteration * group + item;
    loaded[iteration] = word < words ? ((const global uint4 *)from)[word] : (uint4)0;
  }
  UNROLLED (uint iteration = 0; iteration < VECTORS; iteration++) {
    uint word = iteration * group + item;
    if (word < words) to[word + gaps_before(word, padded_every)] = loaded[iteration];
  }
  NOT_UNROLLED (uint at = words * WORD + item; at < bytes; at += group)
    ((local uchar *)to)[at + gaps_before(at / WORD, padded_every) * WORD] = from[at];
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void stage_out(const local uint4 *from, global uchar *to, uint bytes) {
  barrier(CLK_LOCAL_MEM_FENCE);
  uint item = get_local_id(0), group = get_local_size(0);
  uint words = IS_ALIGNED(to, uint4) ? bytes / WORD : 0;
  NOT_UNROLLED (uint word = item; word < words; word += group)
    ((global uint4 *)to)[word] = from[word];
  NOT_UNROLLED (uint at = words * WORD + item; at < bytes; at += group)
    to[at] = ((const local uchar *)from)[at];
}
