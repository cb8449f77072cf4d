// Packs weights of bytes, [columns][taps][depth], into [panels][words][panel_width] words of four
// signed bytes, and sums each column. XOR with `sign_flip` takes 128 off uint8 weights. A tap is
// padded to `tap_words`, and a convolution's group from `group_columns` to `padded_columns`. A
// work-item takes one column: `number` among the padded `all_columns`, and `column` in its group.
// panels.h explains `by_lane`, and shorts.h `as_shorts`.

#include "vector.h"
#include "panels.h"

kernel void KERNEL(const global uchar *src, ulong src_offset, global uint *packed,
                   global int *sums, uint all_columns, uint group_columns, uint padded_columns,
                   uint panel_width, uint words, uint taps, uint tap_words, uint depth,
                   uint sign_flip, uint by_lane, uint as_shorts) {
  uint number = get_global_id(0), column = number % padded_columns;
  if (number >= all_columns) return;
  uint taps_to_read = column < group_columns ? taps : 0;  // a column of padding never uses `from`
  size_t group = number / padded_columns;
  size_t from = src_offset + (group * group_columns + column) * taps_to_read * depth;
  packed += (size_t)(number / panel_width) * words * panel_width * (as_shorts ? 2 : 1);
  int sum = 0;
  // One flat loop over the column's `words`, four at a time, as some drivers limit the iterations.
  // `first` is the first of the four, and `in_tap` is the next byte's position within its tap.
  for (uint first = 0, tap = 0, in_tap = 0; first < words; first += 4)
    UNROLLED (uint n = 0; n < 4; n++) {
      uint word = 0;
      UNROLLED (uint byte = 0; byte < 4; byte++) {
        bool exists = tap < taps_to_read && in_tap + byte < depth;
        char code = exists ? as_char((uchar)(src[from + in_tap + byte] ^ sign_flip)) : 0;
        word |= (uint)as_uchar(code) << byte * 8;
        sum += code;
      }
      uint place = place_in_step(n, number % panel_width, panel_width, by_lane);
      if (first + n < words && as_shorts) {  // the two lines that shorts.h reads
        global uint *even = packed + (size_t)(first + n) * 2 * panel_width + number % panel_width;
        even[0] = as_uint(convert_short2(as_char4(word).even));
        even[panel_width] = as_uint(convert_short2(as_char4(word).odd));
      } else if (first + n < words) packed[(size_t)first * panel_width + place] = word;
      in_tap += 4;
      if (in_tap == 4 * tap_words) { in_tap = 0; tap++; from += depth; }
    }
  sums[number] = sum;
}
