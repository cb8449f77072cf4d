// The elementwise kernel: dst[i] = apply(src[i], parameters of i's channel).
//
// The including file defines:
//   KERNEL               the entry point's name
//   PARAMETERS           floats in the table for each channel: 1 or 2
//   Channel, channel_of  what `apply` needs, worked out from those floats
//   apply                a vector of floats to a vector as it is stored
// The build defines:
//   LAYOUT  WHOLE  one channel
//           RUNS   element i is in channel i / run % channels
//           CYCLE  the table holds each parameter for `channels` consecutive elements and
//                  WIDTH more, so that a vector of them is one load; for runs below WIDTH
//   ITEMS   vectors for each work-item
//   INDEX   uint or ulong: wide enough to count the elements

#define WHOLE 1
#define RUNS 2
#define CYCLE 3

typedef INDEX index_t;

INLINE Channel channel_at(const global float *table, index_t channel, float2 constants) {
  const global float *entry = table + (size_t)channel * PARAMETERS;
  return channel_of((floatv)entry[0], (floatv)entry[PARAMETERS - 1], constants);
}

INLINE Channel channels_from(const global float *table, index_t phase, index_t period,
                             float2 constants) {
  const global float *first = table + phase;
  return channel_of(LOAD(floatv, first), LOAD(floatv, first + period + WIDTH), constants);
}

#if CPU_SHAPE
#include "map_cpu.h"
#else
#include "map_gpu.h"
#endif

kernel void KERNEL(const global src_t *src, ulong src_offset,
                   global dst_t *dst, ulong dst_offset,
                   const global float *table, ulong table_offset,
                   ulong count, ulong run, ulong channels, float2 constants) {
  map(src + src_offset, dst + dst_offset, table + table_offset, count, run, channels, constants);
}
