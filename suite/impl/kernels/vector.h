// Vector types, and the moves between memory and floats.
//
//   WIDTH               lanes in a vector: 4, 8 or 16
//   SRC_TYPE, DST_TYPE  how an element is stored: float, char, uchar, short or ushort
//   SRC_KIND, DST_KIND  what it means: INTEGER, FLOAT32, FLOAT16 or BFLOAT16
//   CPU_SHAPE           1 where a work-item walks a long run, 0 where neighbours share one

#pragma OPENCL FP_CONTRACT OFF

#define INTEGER 1
#define FLOAT32 2
#define FLOAT16 3
#define BFLOAT16 4

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define WIDE(name) PASTE(name, WIDTH)

// On x86, PoCL calls its library's vector built-ins through memory. Clang's own forms of the
// same operations become single instructions.
#if CPU_SHAPE && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define NATIVE_CLANG 1
#define CONVERT(type, v) __builtin_convertvector(v, WIDE(type))
#else
#define NATIVE_CLANG 0
#define CONVERT(type, v) PASTE(convert_, WIDE(type))(v)
#endif

#define INLINE static inline __attribute__((always_inline))

typedef WIDE(float) floatv;
typedef WIDE(int) intv;
typedef WIDE(uint) uintv;
typedef SRC_TYPE src_t;
typedef DST_TYPE dst_t;
typedef WIDE(SRC_TYPE) srcv;
typedef WIDE(DST_TYPE) dstv;

#define as_floatv WIDE(as_float)
#define as_intv WIDE(as_int)
#define as_uintv WIDE(as_uint)

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000u

// Both skip a NaN in `a`. Each form is one instruction where it is used.
#if NATIVE_CLANG
#define LOWER(a, b) ((a) < (b) ? (a) : (b))
#define HIGHER(a, b) ((a) > (b) ? (a) : (b))
#else
#define LOWER fmin
#define HIGHER fmax
#endif

INLINE floatv magnitude(floatv x) {
  return NATIVE_CLANG ? as_floatv(as_uintv(x) & ~SIGN_BIT) : fabs(x);
}

// PoCL's own `fma` takes one lane at a time.
INLINE floatv fused(floatv a, floatv b, floatv c) {
#if NATIVE_CLANG && defined(__FMA__) && WIDTH == 16
  return (floatv)(__builtin_ia32_vfmaddps256(a.lo, b.lo, c.lo),
                  __builtin_ia32_vfmaddps256(a.hi, b.hi, c.hi));
#else
  return fma(a, b, c);
#endif
}

INLINE floatv widen(srcv stored) {
#if SRC_KIND == FLOAT16
  return WIDE(vload_half)(0, (const private half *)&stored);
#elif SRC_KIND == BFLOAT16
  return as_floatv(CONVERT(uint, stored) << 16);
#elif SRC_KIND == INTEGER
  return CONVERT(float, CONVERT(int, stored));
#else
  return stored;
#endif
}

#if DST_KIND != INTEGER
// To nearest even. `x` is never NaN where the destination is bfloat16.
INLINE dstv narrow(floatv x) {
#if DST_KIND == FLOAT16
  dstv stored;
  PASTE(WIDE(vstore_half), _rte)(x, 0, (private half *)&stored);
  return stored;
#elif DST_KIND == BFLOAT16
  uintv bits = as_uintv(x);
  return CONVERT(ushort, (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
#else
  return x;
#endif
}
#endif

// Whole vectors at an element's alignment.
#if NATIVE_CLANG
#define LOAD(type, from) \
  (((const global struct __attribute__((packed)) { type v; } *)(from))->v)
#define STORE(type, value, to) \
  (((global struct __attribute__((packed)) { type v; } *)(to))->v = (value))
#else
#define LOAD(type, from) WIDE(vload)(0, from)
#define STORE(type, value, to) WIDE(vstore)(value, 0, to)
#endif

#define IS_ALIGNED(pointer, type) ((size_t)(pointer) % sizeof(type) == 0)

// Whole vectors at their own alignment. NVIDIA's compiler splits a vector of narrow elements into
// several accesses, but not the same bytes as words.
INLINE srcv load_aligned(const global src_t *from) {
  union { srcv all; uint4 words; } bytes;
  if (sizeof(srcv) != sizeof(uint4)) return *(const global srcv *)from;
  bytes.words = *(const global uint4 *)from;
  return bytes.all;
}

INLINE void store_aligned(dstv value, global dst_t *to) {
  union { dstv all; uint4 words; } bytes;
  bytes.all = value;
  if (sizeof(dstv) == sizeof(uint4)) *(global uint4 *)to = bytes.words;
  else *(global dstv *)to = value;
}

// The first `count` lanes, at least one. The others repeat the first, which no reduction minds.
INLINE srcv load_part(const global src_t *from, uint count) {
  union { srcv all; src_t lane[WIDTH]; } part;
#pragma unroll
  for (uint lane = 0; lane < WIDTH; lane++) part.lane[lane] = from[lane < count ? lane : 0];
  return part.all;
}

INLINE void store_part(dstv value, global dst_t *to, uint count) {
  union { dstv all; dst_t lane[WIDTH]; } part;
  part.all = value;
#pragma unroll
  for (uint lane = 0; lane < WIDTH; lane++)
    if (lane < count) to[lane] = part.lane[lane];
}
