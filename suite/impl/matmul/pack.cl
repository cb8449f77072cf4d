// Repacks GGUF blocks into the three tables that weights.h describes. A step is 32 elements of K. A
// panel is `panel_width` columns, and a line has an entry for each of them. Spare columns and steps
// are zero. A work-item takes a run of 8 steps in one column. Items count [panel][run][lane].

#include "storage.h"
#include "../gguf/gguf_decode.h"

// An element's index in its block, as the three coordinates that gguf_decode.h's functions take.
#define PLACE(element) \
  (element) / (SPREAD * SLICES), (element) / SPREAD % SLICES, (element) % SPREAD

INLINE uint scale_and_minimum(const global uchar *block) {  // two float16s, the scale low
  return pair_at(block + D_AT, 1) | (HAS_MINIMUM ? pair_at(block + M_AT, 1) << 16 : 0);
}

INLINE void pack_step(const global uchar *block, uint first, uint words[CODE_LINES], uint *scales) {
  UNROLLED (uint word = 0; word < 8; word++) {
    uint codes = as_uint(CONVERT(uchar, codes_at(block, UNALIGNED, PLACE(first + 4 * word))));
    uint upper = word / 4, line = word % 4;  // which nibbles of which line take this word
#if CODE_LINES == 8
    words[word] = codes;
#else
    words[line] |= (codes & 0x0f0f0f0fu) << upper * 4;
#endif
#if CODE_LINES == 5
    words[4] |= (codes >> 4 & 0x01010101u) << word;
#elif CODE_LINES == 6
    words[4 + upper] |= (codes >> 4 & 0x03030303u) << line * 2;
#endif
  }
#if HAS_FACTORS
  int2 factors = factors_at(block, UNALIGNED, PLACE(first));  // of the scale, and of the minimum
  // With sub-blocks of 16 there is no minimum, so its place takes the second half's scale factor.
  if (SUB_BLOCK == 16) factors.s1 = factors_at(block, UNALIGNED, PLACE(first + 16)).s0;
  *scales = (factors.s0 & 255) | (factors.s1 & 255) << 8;
#elif HAS_EXPONENT
  // 2^(e - 128) as a bfloat16, which is subnormal for e of 0 and 1.
  *scales = block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7;
#else
  *scales = scale_and_minimum(block);
#endif
}

kernel void KERNEL(const global uchar *src, ulong src_offset, global uint *codes,
                   global ushort *scales, global uint *block_scales, ulong count, uint columns,
                   uint depth, uint panel_width, uint steps) {
  size_t item = get_global_id(0), runs = (steps + 7) / 8;
  if (item >= count) return;
  size_t lane = item % panel_width, run = item / panel_width % runs;
  size_t panel = item / panel_width / runs;
  size_t column = panel * panel_width + lane;
  src += src_offset + column * (depth / BLOCK_ELEMENTS) * BLOCK_SIZE;
  uint d_and_m = 0, lines = HAS_MINIMUM && !HAS_FACTORS ? 2 : 1;  // a second line holds minima
  for (uint step = run * 8; step < MIN_OF(run * 8 + 8, steps); step++) {
    uint words[CODE_LINES] = {0}, scale = 0;
    if (column < columns && step < depth / 32) {
      const global uchar *block = src + (size_t)step * 32 / BLOCK_ELEMENTS * BLOCK_SIZE;
      pack_step(block, step % (BLOCK_ELEMENTS / 32) * 32, words, &scale);
      d_and_m = scale_and_minimum(block);
    }
    size_t at = panel * steps + step;  // counts the steps of all panels
    UNROLLED (uint line = 0; line < CODE_LINES; line++)
      codes[(at * CODE_LINES + line) * panel_width + lane] = words[line];
    UNROLLED (uint line = 0; line < lines; line++)
      scales[(at * lines + line) * panel_width + lane] = scale >> line * 16;
  }
  if (HAS_FACTORS) block_scales[item] = d_and_m;
}
