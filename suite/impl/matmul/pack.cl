// Repacks GGUF blocks into the three tables that packing.h describes. A panel is `panel_width`
// columns. Spare columns and steps are zero. A work-item takes a run of 8 steps in one column.
// Items go [matrix][panel][run][lane].

#include "storage.h"
#include "../gguf/gguf_decode.h"
#include "packing.h"
#include "panels.h"

// Turns an element's index in its block into the arguments (part, slice, at) of gguf_decode.h.
#define PLACE(element) \
  (element) / (SPREAD * SLICES), (element) / SPREAD % SLICES, (element) % SPREAD

INLINE uint scale_and_minimum(const global uchar *block) {  // two float16s, the scale low
  return pair_at(block + D_AT, /*alignment=*/1) |
         (HAS_MINIMUM ? pair_at(block + M_AT, /*alignment=*/1) << 16 : 0);
}

// Packs the step that starts at the block's element `first`.
INLINE void pack_step(const global uchar *block, uint first, uint words[CODE_BITS], uint *scales) {
  UNROLLED (uint n = 0; n < 8; n++) {  // each turn takes four codes, one in each byte
    uint codes = as_uint(CONVERT(uchar, codes_at(block, UNALIGNED, PLACE(first + 4 * n))));
    uint upper = n / 4, j = n % 4;  // `upper` is 1 in the step's second half
#if CODE_BITS == 8
    words[n] = codes;
#endif
#if CODE_BITS & 4
    words[j] |= (codes & 0x0f0f0f0fu) << (upper * 4);
#endif
#if CODE_BITS & 2
    words[TWO_BITS_AT + upper] |= ((codes >> TWO_BITS_AT) & 0x03030303u) << (j * 2);
#endif
#if CODE_BITS & 1
    words[ONE_BIT_AT] |= ((codes >> ONE_BIT_AT) & 0x01010101u) << n;
#endif
  }
#if HAS_FACTORS
  int2 factors = factors_at(block, UNALIGNED, PLACE(first));  // of the scale, and of the minimum
  if (SUB_BLOCK == 16) {  // each half of the step gets a byte
    int2 second = factors_at(block, UNALIGNED, PLACE(first + 16));
    factors = HAS_TWO_MINIMA ? (int2)(factors.s0 + factors.s1 * 16, second.s0 + second.s1 * 16)
                             : (int2)(factors.s0, second.s0);
  }
  *scales = (factors.s0 & 255) | (factors.s1 & 255) << 8;
#elif HAS_FLOAT8S
  *scales = plain_float8(block[first / 16]) | plain_float8(block[first / 16 + 1]) << 8;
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
                   uint depth, uint panel_width, uint panels, uint steps, uint by_lane) {
  size_t item = get_global_id(0), runs = (steps + 7) / 8;
  if (item >= count) return;  // `count` is the work-items needed, and `depth` is K
  size_t lane = item % panel_width, run = item / panel_width % runs;
  size_t panel = item / panel_width / runs;
  size_t matrix = panel / panels, column = panel % panels * panel_width + lane;
  src += src_offset + (matrix * columns + column) * (depth / BLOCK_ELEMENTS) * BLOCK_SIZE;
  uint run_scales = 0;
  for (uint step = run * 8; step < MIN_OF(run * 8 + 8, steps); step++) {
    uint words[CODE_BITS] = {0}, two_shorts = 0;  // the step's codes, and its scales
    if (column < columns && step < depth / 32) {
      const global uchar *block = src + (size_t)step * 32 / BLOCK_ELEMENTS * BLOCK_SIZE;
      uint step_in_block = step % (BLOCK_ELEMENTS / 32);
      pack_step(block, step_in_block * 32, words, &two_shorts);
      uint block_in_run = step % 8 * 32 / BLOCK_ELEMENTS;
      if (HAS_BLOCK_SCALES) run_scales |= scale_and_minimum(block) << (block_in_run * 16);
    }
    size_t at = panel * steps + step;  // counts the steps of all panels
    UNROLLED (uint line = 0; line < CODE_BITS; line++) {
      uint place = place_in_step(line, lane, panel_width, by_lane && line < WIDE_LINES);
      codes[at * CODE_BITS * panel_width + place] = words[line];
    }
    UNROLLED (uint line = 0; line < SCALE_LINES; line++)
      scales[(at * SCALE_LINES + line) * panel_width + lane] = two_shorts >> (line * 16);
  }
  if (HAS_BLOCK_SCALES) block_scales[item] = run_scales;
}
