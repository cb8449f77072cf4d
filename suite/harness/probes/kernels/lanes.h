// Runs a built-in at every vector width. `out` is [function][width_index][count].
//
//   IN, OUT      the element types
//   RUN          a macro of (function, width_index, lanes, W, what), such as ON_VECTORS
//   function     the built-in's number within its probe
//   width_index  0 to 5, for vectors of 1, 2, 3, 4, 8 and 16 `lanes`
//   W            the suffix of a vector type: `lanes`, or empty for a scalar
//
// Vectors move through plain pointers, so that no other built-in takes part. The code is free of
// loops and branches, over which some compilers take minutes.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define PASTE3(a, b, c) PASTE(PASTE(a, b), c)

#define EACH_WIDTH(RUN, function, what) \
  RUN(function, 0, 1, , what) RUN(function, 1, 2, 2, what) RUN(function, 2, 3, 3, what) \
  RUN(function, 3, 4, 4, what) RUN(function, 4, 8, 8, what) RUN(function, 5, 16, 16, what)

#define RESULTS(function, width_index) (out + ((function) * 6 + (width_index)) * count)
// There is a work-item for each element, so several do each vector, with the same result.
#define VECTOR_INDEX(lanes) ((uint)get_global_id(0) / lanes)

// GET_ and PUT_ serve scalars (W is empty) and all vectors but those of three, which are padded.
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

// `expression` computes from the vectors a, b and c.
#define ON_VECTORS(function, width_index, lanes, W, expression) \
  {                                                             \
    uint at = VECTOR_INDEX(lanes) * lanes;                      \
    PASTE(IN, W) a = GET(IN, W, operands + at);                 \
    PASTE(IN, W) b = GET(IN, W, operands + count + at);         \
    PASTE(IN, W) c = GET(IN, W, operands + 2 * count + at);     \
    PASTE(OUT, W) result = expression;                          \
    PUT(OUT, W, result, RESULTS(function, width_index) + at);   \
  }
#define PROBE(function, expression) EACH_WIDTH(ON_VECTORS, function, expression)
