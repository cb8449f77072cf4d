// Sorts the pairs of a token and an expert by expert, and cuts them into tiles for stack.h.
//
// `routes` gets three uints for each tile: its expert, its first place among the sorted pairs, and
// its rows, at most `height`. The sorted pairs follow. Their order within an expert changes no sum.
//
// Work-group e reads all ids, and serves expert e. One further work-group serves unknown ids. If
// e's pairs take the places from `start` to `end`, it fills the tiles from start / height + e to
// end / height + e. Those are enough, and leave no gaps, so no work-group waits for another.

#define LOADS_IN_FLIGHT 8

kernel void KERNEL(const global uint *ids, ulong ids_offset, global uint *routes, uint pairs,
                   uint experts, uint height) {
  local uint earlier_pairs, own_pairs, placed_pairs;
  uint expert = get_group_id(0), item = get_local_id(0), items = get_local_size(0);
  ids += ids_offset;
  if (item == 0) earlier_pairs = own_pairs = placed_pairs = 0;
  barrier(CLK_LOCAL_MEM_FENCE);

  uint earlier = 0, own = 0;
  for (uint first = item; first < pairs; first += LOADS_IN_FLIGHT * items) {
#pragma unroll
    for (uint n = 0; n < LOADS_IN_FLIGHT; n++) {
      uint pair = first + n * items, id = min(ids[min(pair, pairs - 1)], experts);
      earlier += pair < pairs && id < expert;
      own += pair < pairs && id == expert;
    }
  }
  if (earlier) atomic_add(&earlier_pairs, earlier);
  if (own) atomic_add(&own_pairs, own);
  barrier(CLK_LOCAL_MEM_FENCE);

  uint start = earlier_pairs, count = own_pairs;
  uint own_tiles = (start + count) / height - start / height + 1;
  for (uint tile = item; tile < own_tiles; tile += items) {
    uint done = min(tile * height, count);
    global uint *to = routes + (size_t)(start / height + expert + tile) * 3;
    to[0] = expert;
    to[1] = start + done;
    to[2] = min(count - done, height);
  }
  global uint *sorted = routes + (size_t)(pairs / height + experts + 1) * 3 + start;
  for (uint pair = item; pair < pairs && own; pair += items)
    if (min(ids[pair], experts) == expert) sorted[atomic_inc(&placed_pairs)] = pair, own--;
}
