// Arithmetic built-ins, each alone. One macro names the group to build; see also lanes.h.
// PROBE(n, expression) and EACH_WIDTH(MACRO, n, suffix) write the probe's nth function's results
// at every vector width. a, b and c are operand vectors with `lanes` elements and type suffix W.

#include "lanes.h"

#ifdef CONTRACTION_OFF
#pragma OPENCL FP_CONTRACT OFF
#endif

#define CONVERT(W, suffix) PASTE(PASTE3(convert_, OUT, W), suffix)
#define SATURATED(function, width_index, lanes, W, suffix) \
  ON_VECTORS(function, width_index, lanes, W, CONVERT(W, suffix)(a))
// Without saturation only values in range are defined; `b` holds such.
#define IN_RANGE(function, width_index, lanes, W, suffix) \
  ON_VECTORS(function, width_index, lanes, W, CONVERT(W, suffix)(b))

kernel void probe(const global IN *operands, global OUT *out, uint count) {
#if defined(CONVERSIONS)
  EACH_WIDTH(SATURATED, 0, _sat) EACH_WIDTH(SATURATED, 1, _sat_rte)
  EACH_WIDTH(SATURATED, 2, _sat_rtz) EACH_WIDTH(SATURATED, 3, _sat_rtp)
  EACH_WIDTH(SATURATED, 4, _sat_rtn)
  EACH_WIDTH(IN_RANGE, 5, ) EACH_WIDTH(IN_RANGE, 6, _rte) EACH_WIDTH(IN_RANGE, 7, _rtz)
  EACH_WIDTH(IN_RANGE, 8, _rtp) EACH_WIDTH(IN_RANGE, 9, _rtn)
#elif defined(ROUNDING)
  PROBE(0, rint(a)) PROBE(1, round(a))
#elif defined(DIVISION)
  PROBE(0, a / b)
#elif defined(FUSED)
  PROBE(0, fma(a, b, c))
#elif defined(CONTRACTION) || defined(CONTRACTION_OFF)
  PROBE(0, a * b + c)
#elif defined(SUBNORMALS)
  PROBE(0, a * b) PROBE(1, a + c) PROBE(2, fma(a, b, c))
#elif defined(EXTREMES)
  PROBE(0, fmin(a, b)) PROBE(1, fmax(a, b)) PROBE(2, clamp(a, -c, c))
#elif defined(COMPARISONS)
  PROBE(0, a < b ? c + 1 : c)
#elif defined(SHIFTS)
  PROBE(0, a << b) PROBE(1, a >> b)
#endif
}
