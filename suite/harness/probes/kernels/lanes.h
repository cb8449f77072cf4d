// Runs a built-in at every vector width. `out` is [variant][width][COUNT].
//
//   IN, OUT  the element types
//
// Vectors move through plain pointers, so that no other built-in takes part. The code is free of
// loops and branches, over which some compilers take minutes.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define PASTE3(a, b, c) PASTE(PASTE(a, b), c)

#define EACH_WIDTH(AT, variant, what) \
  AT(variant, 0, 1, , what) AT(variant, 1, 2, 2, what) AT(variant, 2, 3, 3, what) \
  AT(variant, 3, 4, 4, what) AT(variant, 4, 8, 8, what) AT(variant, 5, 16, 16, what)

#define RESULTS(variant, slot) (out + ((variant) * 6 + (slot)) * count)
// There is a work-item for each element, so several do each vector, with the same result.
#define VECTOR_INDEX(lanes) ((uint)get_global_id(0) / lanes)

// A vector of three is padded in memory, and the others are not.
#define GET(type, W, p) PASTE(GET_, W)(PASTE(type, W), (p))
#define PUT(type, W, v, p) PASTE(PUT_, W)(PASTE(type, W), v, (p))
#define GET_(vector, p) (*(const global vector *)p)
#define PUT_(vector, v, p) *(global vector *)p = v
#define GET_3(vector, p) (vector)(p[0], p[1], p[2])
#define PUT_3(vector, v, p) p[0] = v.x, p[1] = v.y, p[2] = v.z
#define GET_2 GET_
#define GET_4 GET_
#define GET_8 GET_
#define GET_16 GET_
#define PUT_2 PUT_
#define PUT_4 PUT_
#define PUT_8 PUT_
#define PUT_16 PUT_

// `expression` computes from the vectors a, b and c. W is a type's suffix: `lanes`, or empty for 1.
#define ON_VECTORS(variant, slot, lanes, W, expression)         \
  {                                                             \
    uint at = VECTOR_INDEX(lanes) * lanes;                      \
    PASTE(IN, W) a = GET(IN, W, operands + at);                 \
    PASTE(IN, W) b = GET(IN, W, operands + count + at);         \
    PASTE(IN, W) c = GET(IN, W, operands + 2 * count + at);     \
    PASTE(OUT, W) result = expression;                          \
    PUT(OUT, W, result, RESULTS(variant, slot) + at);           \
  }
#define PROBE(variant, expression) EACH_WIDTH(ON_VECTORS, variant, expression)
