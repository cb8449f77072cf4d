// The elementwise kernel: dst[i] = apply(src[i], the parameters of i).
//
// The including file defines:
//   Channel, channel_of  what `apply` needs, worked out from two parameters and the constants
//   apply                from a vector of floats to a vector as it is stored
//   ENTRY_FLOATS for channels.h, and optionally MORE_ARGUMENTS and FIRST_ITEM_EPILOGUE for hooks.h
// The build defines:
//   KERNEL   the entry point's name
//   VECTORS  vectors for each work-item

#include "channels.h"
#include "hooks.h"

INLINE Channel channel_from(Grid grid, Parameters parameters) {
  return channel_of(parameters.first, parameters.second, grid.constants);
}

#if CPU_SHAPE
#include "map_cpu.h"
#else
#include "map_gpu.h"
#endif

kernel void KERNEL(const global src_t *src, ulong src_offset, global dst_t *dst, ulong dst_offset,
                   const global float *table, ulong table_offset,
                   ulong count, ulong step_size, ulong line_steps, ulong run_steps,
                   ulong line_channels, ulong zeros_at, uint4 inverses,
                   float4 constants MORE_ARGUMENTS) {
  Grid grid = {table + table_offset, count, step_size, line_steps, run_steps, line_channels,
               zeros_at, inverses, constants};  // how an element finds its parameters: channels.h
  map(src + src_offset, dst + dst_offset, grid, get_global_id(0));
  if (get_global_id(0) == 0) { FIRST_ITEM_EPILOGUE }
}
