// dst = src, moved just as the layers move their data. Its rate is the device's peak.
//
// Expects the macros of vector.h and map.h, with float32 on both sides.

#include "vector.h"

#define PARAMETERS 1

typedef int Channel;

INLINE Channel channel_of(floatv first, floatv second, float2 constants) { return 0; }
INLINE dstv apply(floatv x, Channel unused) { return x; }

#include "map.h"
