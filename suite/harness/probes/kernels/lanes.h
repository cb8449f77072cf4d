// Runs a built-in at every vector width. `out` is [variant][width][COUNT].
//
//   IN, OUT  the element types
//
// Vectors are filled and emptied lane by lane, so that no other built-in takes part.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define PASTE3(a, b, c) PASTE(PASTE(a, b), c)

#define EACH_WIDTH(AT, variant, what) \
  AT(variant, 0, 1, , what) AT(variant, 1, 2, 2, what) AT(variant, 2, 3, 3, what) \
  AT(variant, 3, 4, 4, what) AT(variant, 4, 8, 8, what) AT(variant, 5, 16, 16, what)

#define LANES(type, W) union { PASTE(type, W) all; type lane[16]; }
#define RESULTS(variant, slot) (out + ((variant) * 6 + (slot)) * count)

// EXPRESSION(W) computes from the vectors a.all, b.all and c.all.
#define ON_VECTORS(variant, slot, lanes, W, EXPRESSION)                           \
  if (get_global_id(0) * lanes < count) {                                         \
    size_t at = get_global_id(0) * lanes;                                         \
    LANES(IN, W) a, b, c;                                                         \
    LANES(OUT, W) result;                                                         \
    for (int k = 0; k < lanes; k++) {                                             \
      a.lane[k] = operands[at + k];                                               \
      b.lane[k] = operands[count + at + k];                                       \
      c.lane[k] = operands[2 * count + at + k];                                   \
    }                                                                             \
    result.all = EXPRESSION(W);                                                   \
    for (int k = 0; k < lanes; k++) RESULTS(variant, slot)[at + k] = result.lane[k]; \
  }
#define PROBE(variant, EXPRESSION) EACH_WIDTH(ON_VECTORS, variant, EXPRESSION)
