// Tries dot.h's functions on a GPU. `operands` holds, for each work-item, a vector of sums, four
// vectors of unsigned bytes, and four words of signed bytes. `out` is [function, work-item, lane].

#include "vector.h"
#include "dot.h"

kernel void KERNEL(const global uint4 *operands, global uint4 *out, uint count) {
  uint item = get_global_id(0);
  if (item >= count) return;
  const global uint4 *own = operands + 6 * item;
  uint4 sums = own[0], u[4], small[4], s = own[5];
  UNROLLED (uint word = 0; word < 4; word++) {
    u[word] = own[1 + word];
    small[word] = u[word] & EACH_BYTE(127);
  }
  out[item] = plus_dot(sums, u[0], u[1]);
  out[count + item] = plus_dots(sums, u, s, /*largest=*/255);
  out[2 * count + item] = plus_dots(sums, small, s, /*largest=*/127);
}
