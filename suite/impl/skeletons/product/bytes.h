// product.h's hooks for a product of bytes and signed bytes, with exact sums. A step is STEP_WORDS
// words of K, with 4 bytes each. A tap is one pixel of a convolution's window, or a matrix's row.
//
//   X_SIGNED     1 for int8. 128 is then added to x, except on tensor cores and with SIGNED_DOT
//   X_SYMMETRIC  defined if x holds no -128. Some CPUs then multiply it signed (SIGNED_DOT)

#include "operands.h"

#define HAS_PARTIAL_STEPS 1  // a tap may end within a step
typedef uintv Sums;

#if defined(X_SYMMETRIC) && defined(HAS_SIGNED_DOT)
#define SIGNED_DOT 1
#else
#define SIGNED_DOT 0
#endif

// A work-item's words of a step, for each column. On tensor cores, four lanes share the 8 words.
#define OWN_WORDS (TENSOR_CORES ? 2 : STEP_WORDS)
typedef struct { uintv words[OWN_WORDS]; } Stored;
typedef Stored Weights;  // bytes are multiplied as they are stored

INLINE Stored ones(void) {  // the product with these weights is a row's own sum
  Stored stored;
  UNROLLED (uint word = 0; word < OWN_WORDS; word++) stored.words[word] = EACH_BYTE(1);
  return stored;
}

#if TENSOR_CORES

#include "mma.h"

INLINE Stored load_weights(Product p, uint panel, uint step, uint lane, uint vector) {
  const global uint *from = p.weights + step_start(p, panel, step, 8) + (vector * 32 + lane) * 4;
  return (Stored){{vector_at(from), vector_at(from + 4 * PANEL)}};
}

INLINE void add_products(Sums sums[2][2], uint4 codes, const local uint4 *x[2], Weights weights) {
  if (X_SIGNED) { MMA("s8", "s8", sums, codes, weights.words) }
  else { MMA("u8", "s8", sums, codes, weights.words) }
}

#else

#define PARTS 1  // tiles.h takes a whole step at once
#define SIGN_FLIP (X_SIGNED && !SIGNED_DOT ? 0x80u : 0u)  // XOR with this makes int8 x unsigned

// The XOR comes late, since right after a load it would wait for that load. local_tiles.h does it
// as x enters local memory. Otherwise it is LAST_FLIP, just before the product.
#if SKELETON == LOCAL_TILES
#define SHARED_X_FLIP EACH_BYTE(SIGN_FLIP)
#define LAST_FLIP 0u
#else
#define LAST_FLIP EACH_BYTE(SIGN_FLIP)
#endif

typedef struct { uint words[STEP_WORDS]; } Inputs;

INLINE Stored load_weights(Product p, uint panel, uint step, uint column) {
  const global uint *from = p.weights + step_start(p, panel, step, STEP_WORDS);
  Stored stored;
  UNROLLED (uint word = 0; word < STEP_WORDS; word++)
    stored.words[word] = line_at(from, word, column);
  return stored;
}

INLINE uint whole_steps(Product p) {  // a tap's steps that plain loads can read. A GPU's must align
  return (CPU_SHAPE || taps_are_aligned(p, 16)) ? p.tap_bytes / (4 * STEP_WORDS) : 0;
}

// Bytes beyond the tap's end are filled with SIGN_FLIP, which the XOR makes 0.
INLINE Inputs load_inputs(Product p, const global uchar *tap, uint step, uint part, bool is_whole) {
  const global uchar *from = tap + (size_t)step * (4 * STEP_WORDS);
  int count = p.tap_bytes - step * (4 * STEP_WORDS);  // the bytes left in the tap
#if CPU_SHAPE  // a CPU's step is one word, and a GPU's is four
  return (Inputs){{is_whole ? as_uint(LOAD(uchar4, 4, from)) : word_at(from, count, SIGN_FLIP)}};
#else
  uint4 words = is_whole ? *(const global uint4 *)from : words_at(p, from, count, SIGN_FLIP);
  return (Inputs){{words.s0, words.s1, words.s2, words.s3}};
#endif
}

INLINE Sums plus_products(Sums sums, Inputs x, Weights weights) {
#if HAS_VENDOR_DOT  // it needs one addition for each call, so it gets the whole step
  uintv u[STEP_WORDS];
  UNROLLED (uint word = 0; word < STEP_WORDS; word++) u[word] = x.words[word] ^ LAST_FLIP;
  return sums + vendor_dots(u, weights.words, STEP_WORDS, /*largest=*/255);
#endif
  UNROLLED (uint word = 0; word < STEP_WORDS; word++)
#if SIGNED_DOT
    sums = plus_signed_dot(sums, broadcast(x.words[word]), weights.words[word]);
#else
    sums = plus_dot(sums, broadcast(x.words[word]) ^ LAST_FLIP, weights.words[word]);
#endif
  return sums;
}

#endif

INLINE Weights decoded(Stored stored, uint part) { return stored; }  // bytes need no decoding
