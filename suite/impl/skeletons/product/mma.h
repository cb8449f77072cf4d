// NVIDIA's int8 tensor cores: 16 rows times a panel of 32 columns, over one step of 32 bytes.
//
// The instruction fixes what each lane of a warp holds. A word is 4 bytes of K. For lane 4g + t:
//   x.s0, x.s1, x.s2, x.s3  word t of rows g and g + 8, and then word t + 4 of the same rows
//   weights[0], weights[1]  words t and t + 4, of the four columns from 4g on
//   sums[h][e]              row g + 8h, of the four columns from 8t + 4e on

// One instruction covers 8 columns: component `i` of all lanes' vectors. A type is "u8" or "s8".
#define MMA_COLUMN(X_TYPE, WEIGHT_TYPE, sums, x, weights, i)                                      \
  {                                                                                               \
    uint a = sums[0][0].i, b = sums[0][1].i, c = sums[1][0].i, d = sums[1][1].i;                  \
    __asm__("mma.sync.aligned.m16n8k32.row.col.s32." X_TYPE "." WEIGHT_TYPE ".s32 "               \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
            : "+r"(a), "+r"(b), "+r"(c), "+r"(d)                                                  \
            : "r"(x.s0), "r"(x.s1), "r"(x.s2), "r"(x.s3), "r"(weights[0].i), "r"(weights[1].i));  \
    sums[0][0].i = a, sums[0][1].i = b, sums[1][0].i = c, sums[1][1].i = d;                       \
  }

#define MMA(X_TYPE, WEIGHT_TYPE, sums, x, weights)       \
  MMA_COLUMN(X_TYPE, WEIGHT_TYPE, sums, x, weights, s0)  \
  MMA_COLUMN(X_TYPE, WEIGHT_TYPE, sums, x, weights, s1)  \
  MMA_COLUMN(X_TYPE, WEIGHT_TYPE, sums, x, weights, s2)  \
  MMA_COLUMN(X_TYPE, WEIGHT_TYPE, sums, x, weights, s3)

// The same over the first or the second 16 bytes of the step, for signed x and unsigned weights.
#define HALF_MMA_COLUMN(sums, x, weights, i)                                    \
  {                                                                             \
    uint a = sums[0][0].i, b = sums[0][1].i, c = sums[1][0].i, d = sums[1][1].i; \
    __asm__("mma.sync.aligned.m16n8k16.row.col.s32.s8.u8.s32 "                  \
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"               \
            : "+r"(a), "+r"(b), "+r"(c), "+r"(d)                                \
            : "r"(x.s0), "r"(x.s1), "r"(weights.i));                            \
    sums[0][0].i = a, sums[0][1].i = b, sums[1][0].i = c, sums[1][1].i = d;     \
  }

#define HALF_MMA(sums, x, weights)      \
  HALF_MMA_COLUMN(sums, x, weights, s0) \
  HALF_MMA_COLUMN(sums, x, weights, s1) \
  HALF_MMA_COLUMN(sums, x, weights, s2) \
  HALF_MMA_COLUMN(sums, x, weights, s3)
