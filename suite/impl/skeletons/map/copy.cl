// dst = src in float32, moved just as the layers move their data. Its rate is the device's peak.

#include "storage.h"

#define ENTRY_FLOATS 1  // map.h requires this, `Channel` and `channel_of`; a copy uses none

typedef int Channel;

INLINE Channel channel_of(floatv first, floatv second, float4 constants) { return 0; }
INLINE dstv apply(floatv x, Channel unused) { return x; }

#include "map.h"
