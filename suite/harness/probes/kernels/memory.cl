// Loads and stores, each alone. One macro names the group to build; see also lanes.h.
// EACH_WIDTH(TEST_LOAD or TEST_STORE, n, BUILT_IN) writes the probe's nth function's results at
// every vector width. A vector has `lanes` elements, and W is its type's suffix (none for 1).

#include "lanes.h"

// At width 4, LOAD_VECTOR calls vload4. At width 1 it calls plain vload, which OpenCL lacks.
#define vload(i, p) (p)[i]
#define vstore(v, i, p) (p)[i] = (v)

// The tensors are unaligned, so every access but the one under test goes lane by lane.
#define LANES(type, W) union { PASTE(type, W) all; type lane[16]; }

#define TEST_LOAD(function, width_index, lanes, W, LOAD)                          \
  if (get_global_id(0) * lanes < count) {                                         \
    LANES(OUT, W) v;                                                              \
    v.all = LOAD(W);                                                              \
    _Pragma("unroll") for (int k = 0; k < lanes; k++)                             \
      RESULTS(function, width_index)[get_global_id(0) * lanes + k] = v.lane[k];   \
  }

#define TEST_STORE(function, width_index, lanes, W, STORE)                        \
  if (get_global_id(0) * lanes < count) {                                         \
    LANES(IN, W) v;                                                               \
    _Pragma("unroll") for (int k = 0; k < lanes; k++)                             \
      v.lane[k] = operands[get_global_id(0) * lanes + k];                         \
    STORE(W, v.all, RESULTS(function, width_index));                              \
  }

#define LOAD_HALF(W) PASTE(vload_half, W)(get_global_id(0), (const global half *)operands)
#define STORE_HALF(W, v, to, mode) \
  PASTE3(vstore_half, W, mode)(v, get_global_id(0), (global half *)to)
#define STORE_DEFAULT(W, v, to) STORE_HALF(W, v, to, )
#define STORE_RTE(W, v, to) STORE_HALF(W, v, to, _rte)
#define STORE_RTZ(W, v, to) STORE_HALF(W, v, to, _rtz)
#define STORE_RTP(W, v, to) STORE_HALF(W, v, to, _rtp)
#define STORE_RTN(W, v, to) STORE_HALF(W, v, to, _rtn)

#define LOAD_VECTOR(W) PASTE(vload, W)(get_global_id(0), operands)
#define STORE_VECTOR(W, v, to) PASTE(vstore, W)(v, get_global_id(0), to)

// Both tensors start one element past an aligned address.
kernel void probe(const global IN *operands, global OUT *out, uint count) {
  operands++;
  out++;
#if defined(HALF_LOADS)
  EACH_WIDTH(TEST_LOAD, 0, LOAD_HALF)
#elif defined(HALF_STORES)
  EACH_WIDTH(TEST_STORE, 0, STORE_DEFAULT) EACH_WIDTH(TEST_STORE, 1, STORE_RTE)
  EACH_WIDTH(TEST_STORE, 2, STORE_RTZ) EACH_WIDTH(TEST_STORE, 3, STORE_RTP)
  EACH_WIDTH(TEST_STORE, 4, STORE_RTN)
#elif defined(UNALIGNED)
  EACH_WIDTH(TEST_LOAD, 0, LOAD_VECTOR) EACH_WIDTH(TEST_STORE, 1, STORE_VECTOR)
#endif
}
