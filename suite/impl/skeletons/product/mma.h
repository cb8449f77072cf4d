// NVIDIA's int8 tensor cores: 16 rows times a panel of 32 columns, over one step of 32 bytes.
//
// Number a warp's lanes 4g + t, with g below 8 and t below 4. The instruction fixes their shares.
// As input, a lane holds words t and t + 4 of columns 4g to 4g + 3. As output it gets other
// columns: sums[h][e], with h and e 0 or 1, is for row g + 8h and the four columns from 8t + 4e on.

// One instruction, for component `i` of the vectors. The types are "u8" or "s8".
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
