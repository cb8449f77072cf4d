// Packs weights of bytes, [columns][taps][depth], into panels of signed bytes, and sums each
// column. Every tap is padded to `tap_words`. A work-item takes one column.
// `number` counts the padded columns of all groups, and `column` those of its own group.

#include "vector.h"

kernel void KERNEL(const global uchar *src, ulong src_offset, global uint *packed,
                   global int *sums, uint count, uint group_columns, uint padded_columns,
                   uint panel, uint words, uint taps, uint tap_words, uint depth, uint sign) {
  uint number = get_global_id(0), column = number % padded_columns;
  if (number >= count) return;
  if (column >= group_columns) taps = 0;  // a spare column gets only zeros
  size_t from =
      src_offset + ((size_t)(number / padded_columns) * group_columns + column) * taps * depth;
  packed += (size_t)(number / panel) * words * panel + number % panel;
  int sum = 0;
  // One flat loop, four words at a time: some drivers limit a work-item's iterations.
  for (uint first = 0, tap = 0, at = 0; first < words; first += 4)
    UNROLLED (uint more = 0; more < 4; more++) {
      uint word = 0;
      UNROLLED (uint byte = 0; byte < 4; byte++) {
        char code =
            tap < taps && at + byte < depth ? as_char((uchar)(src[from + at + byte] ^ sign)) : 0;
        word |= (uint)as_uchar(code) << byte * 8;
        sum += code;
      }
      if (first + more < words) packed[(size_t)(first + more) * panel] = word;
      if ((at += 4) == 4 * tap_words) at = 0, tap++, from += depth;
    }
  sums[number] = sum;
}
