// Reads a buffer that is larger than the cache, so that the cache holds nothing else afterwards.
// It only reads: written lines would be flushed during the run that is timed next.

kernel void evict(global uint4 *zeros, uint vectors_each) {
  uint4 seen = 0;
  for (uint i = 0; i < vectors_each; i++) seen |= zeros[get_global_id(0) * vectors_each + i];
  // Never true, which no compiler can tell.
  if (seen.x | seen.y | seen.z | seen.w) zeros[0] = seen;
}
