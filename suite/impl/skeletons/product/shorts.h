// Takes the place of bytes.h for many rows on an x86 CPU without VNNI, which multiplies shorts. So
// the weights are packed as shorts: a step is one word of K, with a line for its even bytes and one
// for the odd.

#include "operands.h"

#define HAS_PARTIAL_STEPS 1  // a tap may end within a step
#define PARTS 2

typedef uintv Sums;
typedef struct { const global uint *step; uint column; } Stored;  // loaded only when multiplied
typedef struct { uintv shorts; } Weights;
typedef struct { uintv word; uint odd; } Inputs;

INLINE Stored load_weights(Product p, uint panel, uint step, uint column) {
  return (Stored){p.weights + step_start(p, panel, step, PARTS), column};
}

INLINE Weights decoded(Stored stored, uint part) {
  return (Weights){vector_at(stored.step + part * PANEL + stored.column)};
}

INLINE uint whole_steps(Product p) { return p.tap_bytes / 4; }

INLINE Inputs load_inputs(Product p, const global uchar *tap, uint step, uint part, bool is_whole) {
  const global uchar *from = tap + (size_t)step * 4;
  uint word = is_whole ? as_uint(LOAD(uchar4, 4, from)) : word_at(from, p.tap_bytes - step * 4, 0);
  return (Inputs){broadcast(word), part};
}

INLINE Sums plus_products(Sums sums, Inputs x, Weights weights) {
  return plus_pair_dot(sums, x.word, X_SIGNED, x.odd, weights.shorts);
}
