// For tiles.h, where an x86 CPU must make int8 x unsigned (bytes.h). An XOR after each broadcast
// would take a fifth of the ports that multiply. So a run of words is flipped at once, onto the
// stack, and broadcast from there.

#define RUN_STEPS 16  // a step is one word

INLINE void add_run(Product p, Sums sums[TILE_M][TILE_N], XPointer x[TILE_M], uint panel,
                    uint column, uint step, uint in_tap) {
  union { uint16 all; uint words[RUN_STEPS]; } runs[TILE_M];
  UNROLLED (uint m = 0; m < TILE_M; m++)
    runs[m].all = LOAD(uint16, 16, x[m] + (size_t)in_tap * 4) ^ LAST_FLIP;
#pragma unroll 4
  for (uint at = 0; at < RUN_STEPS; at++) {
    Stored stored[TILE_N];
    load_step(p, stored, panel, column, step + at);
    UNROLLED (uint m = 0; m < TILE_M; m++) {
      uintv word = broadcast(runs[m].words[at]);
      UNROLLED (uint n = 0; n < TILE_N; n++)
        sums[m][n] = plus_dot(sums[m][n], word, stored[n].words[0]);
    }
  }
}
