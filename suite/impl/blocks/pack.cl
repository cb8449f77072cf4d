// Repacks codes of CODE_BITS bits into the table `codes` of matmul/packing.h, as unsigned levels:
// flipping `sign_bit` takes the lowest code to 0. A work-item takes one step of one column.
// Items go [panel][step][the panel's columns]. Spare columns and steps are zero.

#include "vector.h"
#include "../matmul/padding.h"
#include "panels.h"
#include "../matmul/packing.h"

kernel void KERNEL(const global uchar *src, ulong src_offset, global uint *codes, ulong count,
                   uint columns, uint panel_width, uint steps, uint sign_bit, uint by_lane,
                   uint4 padding) {
  size_t item = get_global_id(0);
  if (item >= count) return;
  size_t lane = item % panel_width, panel_step = item / panel_width;
  size_t column = panel_step / steps * panel_width + lane;
  Elements step = elements_of(panel_step % steps, padding);
  if (column >= columns) step.count = 0;
  ulong first_bit = ((ulong)column * padding.s0 + step.first) * CODE_BITS;
  uint words[CODE_BITS] = {0};
  UNROLLED (uint at = 0; at < 32; at++) {
    if (at >= step.count) continue;
    ulong bit = first_bit + at * CODE_BITS;
    uint level = ((src[src_offset + bit / 8] >> bit % 8) ^ sign_bit) & ((1u << CODE_BITS) - 1);
    uint quad = at / 4, upper = quad / 4, j = quad % 4;
    uint line = CODE_BITS == 8 ? quad : CODE_BITS == 4 ? j : upper;
    uint in_byte = CODE_BITS == 8 ? 0 : CODE_BITS == 4 ? upper * 4 : j * 2;
    words[line] |= level << (at % 4 * 8 + in_byte);
  }
  UNROLLED (uint line = 0; line < CODE_BITS; line++) {
    uint place = place_in_step(line, lane, panel_width, by_lane && line < WIDE_LINES);
    codes[panel_step * CODE_BITS * panel_width + place] = words[line];
  }
}
