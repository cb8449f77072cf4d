// Packs weights of bytes, [columns][taps][depth], into [panels][words][panel_width] words of four
// signed bytes, and sums each column. `sign_flip` is 128 for uint8, else 0. Every tap is padded to
// `tap_words`. A work-item takes one column: `number` among all groups, `column` within its own.

#include "vector.h"

kernel void KERNEL(const global uchar *src, ulong src_offset, global uint *packed,
                   global int *sums, uint count, uint group_columns, uint padded_columns,
                   uint panel_width, uint words, uint taps, uint tap_words, uint depth,
                   uint sign_flip) {
  uint number = get_global_id(0), column = number % padded_columns;
  if (number >= count) return;
  if (column >= group_columns) taps = 0;  // a spare column gets only zeros
  size_t from =
      src_offset + ((size_t)(number / padded_columns) * group_columns + column) * taps * depth;
  packed += (size_t)(number / panel_width) * words * panel_width + number % panel_width;
  int sum = 0;
  // One flat loop, four words at a time: some drivers limit a work-item's iterations.
  for (uint first = 0, tap = 0, in_tap = 0; first < words; first += 4)
    UNROLLED (uint n = 0; n < 4; n++) {
      uint word = 0;
      UNROLLED (uint byte = 0; byte < 4; byte++) {
        bool exists = tap < taps && in_tap + byte < depth;
        char code = exists ? as_char((uchar)(src[from + in_tap + byte] ^ sign_flip)) : 0;
        word |= (uint)as_uchar(code) << byte * 8;
        sum += code;
      }
      if (first + n < words) packed[(size_t)(first + n) * panel_width] = word;
      if ((in_tap += 4) == 4 * tap_words) in_tap = 0, tap++, from += depth;  // on to the next tap
    }
  sums[number] = sum;
}
