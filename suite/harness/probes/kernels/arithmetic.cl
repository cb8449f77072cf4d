// Arithmetic built-ins, each alone. One macro names the group to build; see also lanes.h.

#include "lanes.h"

#ifdef CONTRACTION_OFF
#pragma OPENCL FP_CONTRACT OFF
#endif

#define CONVERT(W, suffix) PASTE(PASTE3(convert_, OUT, W), suffix)(a)
#define SAT(W) CONVERT(W, _sat)
#define SAT_RTE(W) CONVERT(W, _sat_rte)
#define SAT_RTZ(W) CONVERT(W, _sat_rtz)
#define SAT_RTP(W) CONVERT(W, _sat_rtp)
#define SAT_RTN(W) CONVERT(W, _sat_rtn)
// Without saturation only values in range are defined; `b` holds such.
#define UNSATURATED(W, suffix) PASTE(PASTE3(convert_, OUT, W), suffix)(b)
#define PLAIN(W) UNSATURATED(W, )
#define RTE(W) UNSATURATED(W, _rte)
#define RTZ(W) UNSATURATED(W, _rtz)
#define RTP(W) UNSATURATED(W, _rtp)
#define RTN(W) UNSATURATED(W, _rtn)

#define RINT(W) rint(a)
#define ROUND(W) round(a)
#define QUOTIENT(W) a / b
#define PRODUCT(W) a * b
#define SUM(W) a + c
#define FMA(W) fma(a, b, c)
#define PRODUCT_AND_SUM(W) a * b + c
#define FMIN(W) fmin(a, b)
#define FMAX(W) fmax(a, b)
#define CLAMP(W) clamp(a, -c, c)
#define STEP_IF_BELOW(W) a < b ? c + 1 : c
#define LEFT(W) a << b
#define RIGHT(W) a >> b

kernel void probe(const global IN *operands, global OUT *out, uint count) {
#if defined(CONVERSIONS)
  PROBE(0, SAT) PROBE(1, SAT_RTE) PROBE(2, SAT_RTZ) PROBE(3, SAT_RTP) PROBE(4, SAT_RTN)
  PROBE(5, PLAIN) PROBE(6, RTE) PROBE(7, RTZ) PROBE(8, RTP) PROBE(9, RTN)
#elif defined(ROUNDING)
  PROBE(0, RINT) PROBE(1, ROUND)
#elif defined(DIVISION)
  PROBE(0, QUOTIENT)
#elif defined(FUSED)
  PROBE(0, FMA)
#elif defined(CONTRACTION) || defined(CONTRACTION_OFF)
  PROBE(0, PRODUCT_AND_SUM)
#elif defined(SUBNORMALS)
  PROBE(0, PRODUCT) PROBE(1, SUM) PROBE(2, FMA)
#elif defined(EXTREMES)
  PROBE(0, FMIN) PROBE(1, FMAX) PROBE(2, CLAMP)
#elif defined(COMPARISONS)
  PROBE(0, STEP_IF_BELOW)
#elif defined(SHIFTS)
  PROBE(0, LEFT) PROBE(1, RIGHT)
#endif
}
