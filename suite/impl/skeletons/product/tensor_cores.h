// A work-group of warps on NVIDIA's tensor cores (mma.h). x passes through a ring of stages in
// local memory, which fill in the background. Weights go straight into registers, a stage ahead.
//
//   TILE_M, VECTORS            a warp's rows, in sixteens, and its panels
//   WARPS_M, WARPS_N, WARPS_K  how the warps share rows, columns and a stage's steps
//   STEPS, STAGES              a warp's steps in a stage, and the stages in the ring
//   STEP_CHUNKS                a step's 16-byte chunks of x: two of codes, and any scale in a third
//
// A panel is 32 columns, and a step 32 elements of K. A tap is one pixel of a convolution's window,
// or a matrix's row; here `tap_steps` counts its chunks. The including file defines `add_products`.

#define GROUP (32 * WARPS_M * WARPS_N * WARPS_K)  // the work-items of a work-group
#define GROUP_ATTRIBUTE __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define HEIGHT (16 * TILE_M * WARPS_M)  // a work-group's rows
#define ROW_CHUNKS (WARPS_K * STEPS * STEP_CHUNKS)  // of one row in one stage
// The chunks from one row to the next in local memory. An odd number spreads rows over the banks.
#define PITCH (ROW_CHUNKS | 1)
#define COPIES ((HEIGHT * ROW_CHUNKS + GROUP - 1) / GROUP)  // a work-item's chunks of a stage

INLINE uint address_of(const local uint4 *chunk) { return (uint)(size_t)chunk; }

// Loads `count` bytes, followed by zeros. It reads only the aligned words that hold any of them.
INLINE uint4 unaligned_chunk_at(const global uchar *from, int count) {
  int shift = (size_t)from % 4;
  uint words[5];
  UNROLLED (int at = 0; at < 5; at++)
    words[at] = count && at * 4 < shift + count ? ((const global uint *)(from - shift))[at] : 0;
  UNROLLED (int at = 0; at < 4; at++) {
    uint byte_mask = count >= at * 4 + 4 ? ~0u : (1u << MAX_OF(count - at * 4, 0) * 8) - 1;
    words[at] = ((ulong)words[at + 1] << 32 | words[at]) >> shift * 8 & byte_mask;
  }
  return (uint4)(words[0], words[1], words[2], words[3]);
}

INLINE void start_filling(Product p, const Row rows[COPIES], local uint4 *ring, uint stage,
                          uint item, bool is_aligned) {
  UNROLLED (uint copy = 0; copy < COPIES; copy++) {
    uint place = item + copy * GROUP;  // the chunk's number in the stage, row by row
    // In the next two lines, the constant tests only let the compiler drop work where sizes divide.
    if (HEIGHT * ROW_CHUNKS % GROUP && place >= HEIGHT * ROW_CHUNKS) break;
    uint across = (GROUP % ROW_CHUNKS ? place : item) % ROW_CHUNKS;
    local uint4 *to = ring + (stage % STAGES * HEIGHT + place / ROW_CHUNKS) * PITCH + across;
    uint chunk = stage * ROW_CHUNKS + across;  // its number along K
    bool is_spare = chunk >= p.taps * p.tap_steps;
    if (is_spare) chunk = 0;
    uint tap = tap_of(p, chunk), at = (chunk - tap * p.tap_steps) * 16;
    const global uchar *from = tap_start(p, rows[copy], tap) + at;
    // Copies through the L1 cache, since many work-groups read the same padding or the same rows.
    if (is_aligned)
      __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;"
                       :
                       : "r"(address_of(to)), "l"(from), "r"(is_spare ? 0 : 16));
    else
      *to = unaligned_chunk_at(from, is_spare ? 0 : MIN_OF(p.tap_bytes - at, 16u));
  }
}

// Starts to copy a stage of x into the ring. Each call closes one batch, which a wait can count.
INLINE void fill(Product p, const Row rows[COPIES], local uint4 *ring, uint stage,
                 uint stage_count, uint item) {
  if (stage < stage_count) {
    if (!HAS_PARTIAL_STEPS || taps_are_aligned(p, 16))
      start_filling(p, rows, ring, stage, item, /*is_aligned=*/true);
    else start_filling(p, rows, ring, stage, item, /*is_aligned=*/false);
  }
  __asm__ volatile("cp.async.commit_group;");
}

INLINE void load_stage(Product p, Stored stored[STEPS][VECTORS], uint panel, uint first,
                       uint lane) {
  UNROLLED (uint step = 0; step < STEPS; step++)
    UNROLLED (uint n = 0; n < VECTORS; n++)
      stored[step][n] = load_weights(p, panel + n, first + step, lane);
}

// This lane's share of 16 rows by 32 bytes of x, laid out as mma.h's instruction takes it.
INLINE uint4 fragment_at(const local uint4 *first_row, uint lane) {
  uint a, b, c, d;
  // Lanes 0 to 15 give the addresses of the rows' first chunks, and the others of their second.
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(address_of(first_row + lane % 16 * PITCH + lane / 16)));
  return (uint4)(a, b, c, d);
}

// The first of the warps that share K gets the total of these sums, in a fixed order.
INLINE void gather(Sums sums[TILE_N][2][2], local uint4 *shared, uint item) {
  local Sums *partial = (local Sums *)shared + item;
  UNROLLED (uint n = 0; n < TILE_N; n++) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED (uint at = 0; at < 4; at++) partial[at * GROUP] = sums[n][at / 2][at % 2];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < GROUP / WARPS_K)
      UNROLLED (uint other = 1; other < WARPS_K; other++)
        UNROLLED (uint at = 0; at < 4; at++)
          sums[n][at / 2][at % 2] += partial[at * GROUP + other * (GROUP / WARPS_K)];
  }
}

INLINE void store_eight(Product p, index_t row, uint group, uint column, dstv low, dstv high) {
#if DST_BITS == 8
  if (outputs_are_aligned(p, 8)) {
    if (column < p.columns)
      *(global uint2 *)output_at(p, row, group, column) = (uint2)(as_uint(low), as_uint(high));
    return;
  }
#endif
  store_outputs(p, row, group, column, low);
  store_outputs(p, row, group, column + 4, high);
}

INLINE void multiply(Product p, local uint4 *shared, index_t number, uint item, uint height,
                     uint slices, bool rows_first) {
  Corner corner = corner_of(p, number, HEIGHT, WARPS_N * VECTORS, rows_first);
  uint lane = item % 32, warp = item / 32, stage_count = p.steps / (WARPS_K * STEPS);
  // Warps are numbered first across the columns, then down the rows, then along K.
  uint first_panel = warp % WARPS_N * VECTORS, panel = corner.panel + first_panel;
  uint first_row = warp / WARPS_N % WARPS_M * (16 * TILE_M);
  uint first_step = warp / (WARPS_N * WARPS_M) * STEPS;

  Stored stored[STEPS][VECTORS], next[STEPS][VECTORS];
  load_stage(p, next, panel, first_step, lane);
  Row rows[COPIES];
  UNROLLED (uint copy = 0; copy < COPIES; copy++)
    rows[copy] = row_of(p, corner.row + (item + copy * GROUP) / ROW_CHUNKS, corner.group);
  NOT_UNROLLED (uint stage = 0; stage < STAGES - 1; stage++)
    fill(p, rows, shared, stage, stage_count, item);

  Sums sums[TILE_M][TILE_N][2][2];  // [16 rows][panel][upper or lower 8 rows][left or right vector]
  UNROLLED (uint m = 0; m < TILE_M; m++)
    UNROLLED (uint at = 0; at < TILE_N * 4; at++) sums[m][at / 4][at / 2 % 2][at % 2] = 0;

  NOT_UNROLLED (uint stage = 0; stage < stage_count; stage++) {
    UNROLLED (uint at = 0; at < STEPS * VECTORS; at++)
      stored[at / VECTORS][at % VECTORS] = next[at / VECTORS][at % VECTORS];
    // These loads must precede the barrier, or the compiler moves them to the end of the stage.
    load_stage(p, next, panel, MIN_OF(stage + 1, stage_count - 1) * (WARPS_K * STEPS) + first_step,
               lane);
    __asm__ volatile("cp.async.wait_group %0;" : : "n"(STAGES - 2) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    fill(p, rows, shared, stage + STAGES - 1, stage_count, item);
    const local uint4 *x = shared + (stage % STAGES * HEIGHT + first_row) * PITCH;
    UNROLLED (uint step = 0; step < STEPS; step++) {
      Weights weights[TILE_N];
      UNROLLED (uint n = 0; n < VECTORS; n++) weights[n] = decoded(stored[step][n], lane);
#if ROW_SUMS
      weights[VECTORS] = ones();  // so the last of the TILE_N sums is each row's own sum
#endif
      UNROLLED (uint m = 0; m < TILE_M; m++) {
        const local uint4 *chunks = x + m * 16 * PITCH + (first_step + step) * STEP_CHUNKS;
        // This lane's sums are for rows lane / 4 and lane / 4 + 8 of the 16: see mma.h.
        const local uint4 *x_rows[2] = {chunks + lane / 4 * PITCH, chunks + (lane / 4 + 8) * PITCH};
        uint4 codes = fragment_at(chunks, lane);
        UNROLLED (uint n = 0; n < TILE_N; n++) add_products(sums[m][n], codes, x_rows, weights[n]);
      }
    }
  }

  if (WARPS_K > 1) UNROLLED (uint m = 0; m < TILE_M; m++) gather(sums[m], shared, item);
  if (first_step) return;  // only the first of the warps that share K has the totals
  UNROLLED (uint n = 0; n < VECTORS; n++) {
    uint column = (first_panel + n) * PANEL + lane % 4 * 8;  // each lane has 8 adjacent columns
    Columns low = columns_at(p, corner.panel * PANEL + column);
    Columns high = columns_at(p, corner.panel * PANEL + column + 4);
    UNROLLED (uint at = 0; at < 2 * TILE_M; at++) {
      index_t row = corner.row + first_row + at * 8 + lane / 4;
      if (row >= p.rows) continue;
      uint m = at / 2, h = at % 2;  // which 16 rows, and which half of them
      store_eight(p, row, corner.group, corner.column + column,
                  epilogue(p, low, row, sums[m][n][h][0], sums[m][TILE_N - 1][h][0].s0),
                  epilogue(p, high, row, sums[m][n][h][1], sums[m][TILE_N - 1][h][0].s0));
    }
  }
}
