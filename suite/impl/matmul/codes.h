// Reads the table `codes` that packing.h describes. The including file defines FIRST_PANEL, the
// panel at which a product's matrix starts.

#include "packing.h"

// Index 0 is for quad j, and 1 for quad j + 4. `wide` has nibbles or whole bytes.
typedef struct { uintv wide[2], two_bits[2], one_bit; } Codes;

INLINE Codes load_codes(Product p, uint panel, uint step, uint column, uint j) {
  panel += FIRST_PANEL(p);
  const global uint *from = p.weights + step_start(p, panel, step, CODE_BITS);
  Codes codes;
  // Laid out by lane, the four lines of a vector of columns are adjacent: see panels.h.
  uint line = TENSOR_CORES ? 0 : j, place = TENSOR_CORES ? (column + j) * 4 : column;
  if (CODE_BITS >= 4) codes.wide[0] = codes.wide[1] = line_at(from, line, place);
  if (CODE_BITS == 8) codes.wide[1] = line_at(from, line + 4, place);
  if (CODE_BITS & 2)
    UNROLLED (uint upper = 0; upper < 2; upper++)
      codes.two_bits[upper] = line_at(from, TWO_BITS_AT + upper, column);
  if (CODE_BITS & 1) codes.one_bit = line_at(from, ONE_BIT_AT, column);
  return codes;
}

// The four levels of quad j + 4 * upper, one in each byte. They have ZERO added, to be unsigned.
INLINE uintv levels_of(Codes codes, uint j, uint upper) {
#ifdef LEVELS  // the format's codes are indices into this table of levels
  return looked_up(LEVELS, codes.wide[upper], upper);
#elif CODE_BITS == 8
  return codes.wide[upper];
#else
  uintv levels = 0;
  if (CODE_BITS & 4) levels = (codes.wide[upper] >> (upper * 4)) & EACH_BYTE(0x0fu);
  if (CODE_BITS & 2) levels |= ((codes.two_bits[upper] >> (j * 2)) & EACH_BYTE(3)) << TWO_BITS_AT;
  if (CODE_BITS & 1) levels |= ((codes.one_bit >> (j + upper * 4)) & EACH_BYTE(1)) << ONE_BIT_AT;
  return levels << LEVEL_SHIFT;
#endif
}
