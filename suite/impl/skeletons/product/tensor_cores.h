// A work-group of warps on NVIDIA's tensor cores (mma.h). A panel is VECTORS times 32 columns, a
// step 32 elements of K, and a chunk 16 bytes of x. A tap is one pixel of a convolution's window,
// or a matrix's row. A stage is the steps that the work-group multiplies between two barriers.
// Later stages of x are copied in the background into a ring of STAGES buffers in local memory.
// Weights go straight into registers, a stage ahead. The including file defines `add_products`.
//
//   TILE_M                     a warp's blocks of 16 rows
//   TILE_N                     a block's sets of sums: VECTORS, and 1 more with ROW_SUMS
//   WARPS_M, WARPS_N, WARPS_K  how many warps share the rows, the columns and a stage's steps
//   STEPS                      a warp's steps in a stage
//   STEP_CHUNKS                a row's chunks in a step: two of codes, and any scale in a third
//   PITCH                      the chunks from one row to the next in the ring
//   COPIES                     the chunks of a stage that each work-item copies
//   SHORT_TILES                defined if many tiles lack rows, so that skipping those pays

#define GROUP (32 * WARPS_M * WARPS_N * WARPS_K)  // the work-items of a work-group
#define GROUP_ATTRIBUTE __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define HEIGHT (16 * TILE_M * WARPS_M)  // a work-group's rows
#define ROW_CHUNKS (WARPS_K * STEPS * STEP_CHUNKS)  // of one row in one stage
#define STAGE_CHUNKS (HEIGHT * ROW_CHUNKS)
#define PITCH (ROW_CHUNKS | 1)  // an odd number spreads the rows over the banks of local memory
#define COPIES ((STAGE_CHUNKS + GROUP - 1) / GROUP)

INLINE uint address_of(const local uint4 *chunk) { return (uint)(size_t)chunk; }

// Loads `count` bytes, followed by zeros. It reads only the aligned words that hold any of them.
INLINE uint4 unaligned_chunk_at(const global uchar *from, int count) {
  int shift = (size_t)from % 4;  // the bytes by which `from` lies past an aligned word
  uint words[5];
  UNROLLED (int at = 0; at < 5; at++)
    words[at] = count && at * 4 < shift + count ? ((const global uint *)(from - shift))[at] : 0;
  UNROLLED (int at = 0; at < 4; at++) {
    uint byte_mask = count >= at * 4 + 4 ? ~0u : (1u << MAX_OF(count - at * 4, 0) * 8) - 1;
    ulong both_words = (ulong)words[at + 1] << 32 | words[at];
    words[at] = (both_words >> (shift * 8)) & byte_mask;
  }
  return (uint4)(words[0], words[1], words[2], words[3]);
}

// Starts to copy this work-item's chunks of a stage of x into the ring, with zeros past K's end.
INLINE void copy_chunks(Product p, const Row rows[COPIES], local uint4 *ring, uint stage, uint item,
                        bool is_aligned) {
  uint tap_chunks = p.tap_steps;  // for tensor cores, the host counts a tap in chunks
  UNROLLED (uint copy = 0; copy < COPIES; copy++) {
    uint place = item + copy * GROUP;  // the chunk's number in the stage, row by row
    if (COPIES * GROUP > STAGE_CHUNKS && place >= STAGE_CHUNKS) break;
    // Both arms are place % ROW_CHUNKS. The first lets the compiler compute that only once.
    uint in_row = (GROUP % ROW_CHUNKS == 0 ? item : place) % ROW_CHUNKS;  // its number in its row
    uint ring_row = stage % STAGES * HEIGHT + place / ROW_CHUNKS;
    local uint4 *to = ring + ring_row * PITCH + in_row;
    uint chunk = stage * ROW_CHUNKS + in_row;  // its number along K
    bool is_past_k = chunk >= p.taps * tap_chunks;
    if (is_past_k) chunk = 0;  // keeps the address valid, though nothing is read from it
    uint tap = tap_of(p, chunk), byte_in_tap = (chunk - tap * tap_chunks) * 16;
    const global uchar *from = tap_start(p, rows[copy], tap) + byte_in_tap;
    if (is_aligned)  // `.ca` goes through the L1 cache. A source size of 0 writes zeros
      __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;"
                       : : "r"(address_of(to)), "l"(from), "r"(is_past_k ? 0 : 16));
    else *to = unaligned_chunk_at(from, is_past_k ? 0 : MIN_OF(p.tap_bytes - byte_in_tap, 16u));
  }
}

INLINE void start_copying_x(Product p, const Row rows[COPIES], local uint4 *ring, uint stage,
                            uint stage_count, uint item) {
  if (stage < stage_count) {  // a constant `is_aligned` gives two loops without that branch inside
    if (!HAS_PARTIAL_STEPS || taps_are_aligned(p, 16))
      copy_chunks(p, rows, ring, stage, item, /*is_aligned=*/true);
    else copy_chunks(p, rows, ring, stage, item, /*is_aligned=*/false);
  }
  __asm__ volatile("cp.async.commit_group;");  // even past the last stage, since waits count these
}

INLINE void load_stage_weights(Product p, Stored stored[STEPS][VECTORS], uint panel, uint first,
                               uint lane) {
  UNROLLED (uint step = 0; step < STEPS; step++)
    UNROLLED (uint n = 0; n < VECTORS; n++)
      stored[step][n] = load_weights(p, panel, first + step, lane, n);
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

// Adds up the sums of the warps that share K, in a fixed order. The first of them gets the totals.
// A lane's four vectors in sums[n] are indexed as [upper or lower 8 rows][left or right 4 columns].
INLINE void gather(Sums sums[TILE_N][2][2], local uint4 *shared, uint item) {
  local Sums *partial = (local Sums *)shared + item;  // laid out as [4 vectors][WARPS_K][work-item]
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

// Stores a lane's outputs. Its rows are 8 apart, and it has 8 * VECTORS adjacent columns of each.
INLINE void store_tile(Product p, index_t row, uint group, uint column,
                       const dstv outputs[2 * TILE_M][2 * VECTORS]) {
#if DST_BITS == 8
  if (outputs_are_aligned(p, 8 * VECTORS)) {
    if (column >= p.columns) return;
    UNROLLED (uint m = 0; m < 2 * TILE_M; m++) {
      if (row + m * 8 >= p.rows) continue;
      global dst_t *to = output_at(p, row + m * 8, group, column);
      uint2 first = (uint2)(as_uint(outputs[m][0]), as_uint(outputs[m][1]));
#if VECTORS == 1
      *(global uint2 *)to = first;
#else
      *(global uint4 *)to = (uint4)(first, as_uint(outputs[m][2]), as_uint(outputs[m][3]));
#endif
    }
    return;
  }
#endif
  UNROLLED (uint m = 0; m < 2 * TILE_M; m++)
    UNROLLED (uint n = 0; n < 2 * VECTORS; n++)
      if (row + m * 8 < p.rows) store_outputs(p, row + m * 8, group, column + n * 4, outputs[m][n]);
}

// Work-group `number` computes its tile. `height` and `slices` serve only the variant in tiles.h.
INLINE void multiply(Product p, local uint4 *shared, index_t number, uint item, uint height,
                     uint slices, bool rows_first) {
  Corner corner = corner_of(p, number, HEIGHT, WARPS_N, rows_first);
  uint lane = item % 32, warp = item / 32, stage_count = p.steps / (WARPS_K * STEPS);
  // Warps are numbered first across the columns, then down the rows, then along K.
  uint warp_n = warp % WARPS_N, panel = corner.panel + warp_n;
  uint first_row = warp / WARPS_N % WARPS_M * (16 * TILE_M);
  uint first_step = warp / (WARPS_N * WARPS_M) * STEPS;

  Stored stored[STEPS][VECTORS], next[STEPS][VECTORS];  // the weights of this stage and the next
  load_stage_weights(p, next, panel, first_step, lane);
  Row rows[COPIES];
  UNROLLED (uint copy = 0; copy < COPIES; copy++)
    rows[copy] = row_of(p, corner.row + (item + copy * GROUP) / ROW_CHUNKS, corner.group);
  NOT_UNROLLED (uint stage = 0; stage < STAGES - 1; stage++)
    start_copying_x(p, rows, shared, stage, stage_count, item);

  Sums sums[TILE_M][TILE_N][2][2];  // the last two: [upper or lower 8 rows][left or right vector]
  UNROLLED (uint m = 0; m < TILE_M; m++)
    UNROLLED (uint at = 0; at < TILE_N * 4; at++) sums[m][at / 4][at / 2 % 2][at % 2] = 0;

  NOT_UNROLLED (uint stage = 0; stage < stage_count; stage++) {
    UNROLLED (uint step = 0; step < STEPS; step++)
      UNROLLED (uint n = 0; n < VECTORS; n++) stored[step][n] = next[step][n];
    // These loads must precede the barrier, or the compiler moves them to the end of the stage.
    uint next_stage = MIN_OF(stage + 1, stage_count - 1);
    load_stage_weights(p, next, panel, next_stage * (WARPS_K * STEPS) + first_step, lane);
    // STAGES - 1 stages are being copied. This waits for the oldest, then refills the free buffer.
    __asm__ volatile("cp.async.wait_group %0;" : : "n"(STAGES - 2) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    start_copying_x(p, rows, shared, stage + STAGES - 1, stage_count, item);
    const local uint4 *x = shared + (stage % STAGES * HEIGHT + first_row) * PITCH;
    UNROLLED (uint step = 0; step < STEPS; step++) {
      Weights weights[TILE_N];
      UNROLLED (uint n = 0; n < VECTORS; n++) weights[n] = decoded(stored[step][n], lane);
#if ROW_SUMS
      weights[VECTORS] = ones();  // the product with these is each row's own sum
#endif
      UNROLLED (uint m = 0; m < TILE_M; m++) {
#ifdef SHORT_TILES
        if (m > 0 && corner.row + first_row + m * 16 >= p.rows) break;
#endif
        const local uint4 *chunks = x + m * 16 * PITCH + (first_step + step) * STEP_CHUNKS;
        // This lane's sums are for rows lane / 4 and lane / 4 + 8 of the 16: see mma.h.
        const local uint4 *x_rows[2] = {chunks + lane / 4 * PITCH, chunks + (lane / 4 + 8) * PITCH};
        uint4 codes = fragment_at(chunks, lane);
        UNROLLED (uint n = 0; n < TILE_N; n++) add_products(sums[m][n], codes, x_rows, weights[n]);
      }
    }
  }

  if (WARPS_K > 1) UNROLLED (uint m = 0; m < TILE_M; m++) gather(sums[m], shared, item);
  if (first_step > 0) return;  // only the first of the warps that share K has the totals
  // `columns_at` counts the columns of all groups, padded to panels. `store_tile` counts from the
  // start of `corner.group`, the convolution's group.
  uint column = warp_n * PANEL + lane % 4 * (8 * VECTORS);
  index_t row = corner.row + first_row + lane / 4;
  dstv outputs[2 * TILE_M][2 * VECTORS];
  UNROLLED (uint n = 0; n < 2 * VECTORS; n++) {
    Columns columns = columns_at(p, corner.panel * PANEL + column + n * 4);
    UNROLLED (uint at = 0; at < 2 * TILE_M; at++) {
      uint m = at / 2, h = at % 2;  // which 16 rows, and which half of them
      outputs[at][n] = epilogue(p, columns, MIN_OF(row + at * 8, p.rows - 1),
                                sums[m][n / 2][h][n % 2], ROW_SUM(sums[m])[h][0].s0);
    }
  }
  store_tile(p, row, corner.group, corner.column + column, outputs);
}
