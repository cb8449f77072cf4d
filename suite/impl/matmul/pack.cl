// Repacks GGUF blocks into the three tables that weights.h describes. A step is 32 elements of K. A
// panel is `panel_width` columns, and a line has a word or short for each. Spare columns and
// steps are zero. A work-item takes a run of 8 steps in one column. Items go [panel][run][lane].
// HAS_FACTORS marks the formats with blocks of 256, whose steps scale the block's d by integers.

#include "storage.h"
#include "../gguf/gguf_decode.h"

// Turns an element's index in its block into the arguments (part, slice, at) of gguf_decode.h.
#define PLACE(element) \
  (element) / (SPREAD * SLICES), (element) / SPREAD % SLICES, (element) % SPREAD

INLINE uint scale_and_minimum(const global uchar *block) {  // two float16s, the scale low
  return pair_at(block + D_AT, /*alignment=*/1) |
         (HAS_MINIMUM ? pair_at(block + M_AT, /*alignment=*/1) << 16 : 0);
}

// A step's 32 codes fill CODE_LINES words, so CODE_LINES also equals the bits of one code.
INLINE void pack_step(const global uchar *block, uint first, uint words[CODE_LINES], uint *scales) {
  UNROLLED (uint n = 0; n < 8; n++) {  // each turn takes four codes, one in each byte
    uint codes = as_uint(CONVERT(uchar, codes_at(block, UNALIGNED, PLACE(first + 4 * n))));
    uint upper = n / 4, j = n % 4;  // `upper` is 1 in the step's second half
#if CODE_LINES == 8
    words[n] = codes;
#else  // the low four bits go to word j's low nibbles, or to its high ones if `upper`
    words[j] |= (codes & 0x0f0f0f0fu) << (upper * 4);
#endif
#if CODE_LINES == 5  // the fifth bits go to bit n of word 4's bytes
    words[4] |= ((codes >> 4) & 0x01010101u) << n;
#elif CODE_LINES == 6  // the top two bits go to bits 2j and 2j + 1 of the bytes of word 4 or 5
    words[4 + upper] |= ((codes >> 4) & 0x03030303u) << (j * 2);
#endif
  }
#if HAS_FACTORS
  int2 factors = factors_at(block, UNALIGNED, PLACE(first));  // of the scale, and of the minimum
  // With sub-blocks of 16 there is no minimum, so its place takes the second half's scale factor.
  if (SUB_BLOCK == 16) factors.s1 = factors_at(block, UNALIGNED, PLACE(first + 16)).s0;
  *scales = (factors.s0 & 255) | (factors.s1 & 255) << 8;
#elif HAS_EXPONENT
  // 2^(block[0] - 128) as a bfloat16, whose exponent field is block[0] - 1 and starts at bit 7.
  // Bytes 0 and 1 give the subnormals 2^-128 = 0x20 and 2^-127 = 0x40.
  *scales = block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7;
#else
  *scales = scale_and_minimum(block);
#endif
}

kernel void KERNEL(const global uchar *src, ulong src_offset, global uint *codes,
                   global ushort *scales, global uint *block_scales, ulong count, uint columns,
                   uint depth, uint panel_width, uint steps) {
  size_t item = get_global_id(0), runs = (steps + 7) / 8;
  if (item >= count) return;  // `count` is the work-items needed, and `depth` is K
  size_t lane = item % panel_width, run = item / panel_width % runs;
  size_t panel = item / panel_width / runs;
  size_t column = panel * panel_width + lane;
  src += src_offset + column * (depth / BLOCK_ELEMENTS) * BLOCK_SIZE;
  uint d_and_m = 0;  // the block's float16 scale and minimum
  for (uint step = run * 8; step < MIN_OF(run * 8 + 8, steps); step++) {
    uint words[CODE_LINES] = {0}, two_shorts = 0;  // the step's codes, and its scales
    if (column < columns && step < depth / 32) {
      const global uchar *block = src + (size_t)step * 32 / BLOCK_ELEMENTS * BLOCK_SIZE;
      uint step_in_block = step % (BLOCK_ELEMENTS / 32);
      pack_step(block, step_in_block * 32, words, &two_shorts);
      d_and_m = scale_and_minimum(block);
    }
    size_t at = panel * steps + step;  // counts the steps of all panels
    UNROLLED (uint line = 0; line < CODE_LINES; line++)
      codes[(at * CODE_LINES + line) * panel_width + lane] = words[line];
    UNROLLED (uint line = 0; line < SCALE_LINES; line++)
      scales[(at * SCALE_LINES + line) * panel_width + lane] = two_shorts >> (line * 16);
  }
  if (HAS_FACTORS) block_scales[item] = d_and_m;  // in these formats, a run is exactly one block
}
