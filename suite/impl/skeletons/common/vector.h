// Vector types, and the operations on them that compilers need help with.
//
//   WIDTH      lanes in a vector: 4, 8 or 16
//   CPU_SHAPE  1 where a work-item loops over many consecutive vectors, as suits a CPU. 0 where
//              adjacent work-items take adjacent vectors, as suits a GPU
//   INDEX      uint or ulong: wide enough to count the elements

#pragma OPENCL FP_CONTRACT OFF

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)  // joins two names, after expanding any macros in them
#define WIDE(name) PASTE(name, WIDTH)  // with a WIDTH of 8, WIDE(float) is float8

#ifdef __has_builtin  // compilers add and drop built-ins, so each is asked for before it is used
#define HAS_BUILTIN(name) __has_builtin(name)
#else
#define HAS_BUILTIN(name) 0
#endif

// On x86, PoCL calls its library's vector built-ins through memory. Clang's own forms of the
// same operations become single instructions. NATIVE_CLANG is 1 where those can be used.
#if CPU_SHAPE && (defined(__x86_64__) || defined(__aarch64__)) && \
    HAS_BUILTIN(__builtin_convertvector) && HAS_BUILTIN(__builtin_astype)
#define NATIVE_CLANG 1
#define CONVERT_TO(vector, v) __builtin_convertvector(v, vector)
#else
#define NATIVE_CLANG 0
#define CONVERT_TO(vector, v) PASTE(convert_, vector)(v)
#endif
#define CONVERT(type, v) CONVERT_TO(WIDE(type), v)  // converts each lane's value to `type`

#define UNROLLED _Pragma("unroll") for
#define NOT_UNROLLED _Pragma("unroll 1") for
#define INLINE static inline __attribute__((always_inline))
// COMPILED_ONCE keeps a large function out of line, since PoCL compiles a kernel's body three
// times. Pass it the work-item's id: PoCL inlines any function that calls `get_global_id`.
#if ON_POCL_CPU
#define COMPILED_ONCE static __attribute__((noinline))
#else
#define COMPILED_ONCE INLINE
#endif

typedef INDEX index_t;
typedef WIDE(float) floatv;
typedef WIDE(int) intv;
typedef WIDE(uint) uintv;

#define as_floatv WIDE(as_float)
#define as_intv WIDE(as_int)
#define as_uintv WIDE(as_uint)

#if WIDTH == 4
#define LANE_NUMBERS ((intv)(0, 1, 2, 3))
#elif WIDTH == 8
#define LANE_NUMBERS ((intv)(0, 1, 2, 3, 4, 5, 6, 7))
#else
#define LANE_NUMBERS ((intv)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#endif

#define WHOLE 1  // these five are the values of LAYOUT, which channels.h explains
#define RUNS 2
#define TWO_RUNS 3
#define LANES 4
#define SCATTERED 5

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000u
// 1.5 * 2^23. Adding it rounds a float to an integer, which then stands in the sum's low bits.
#define ROUNDING_MAGIC 0x1.8p23f

#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define SUM_OF(a, b) ((a) + (b))

// The minimum and maximum of floats a and b, or b if a is NaN. Each is one instruction.
#if NATIVE_CLANG
#define FMIN MIN_OF
#define FMAX MAX_OF
#else
#define FMIN fmin
#define FMAX fmax
#endif

// Defines name2 to name16. Each reduces a vector to one value, by joining its halves repeatedly.
#define DEFINE_FOLD(name, type, join)                                      \
  INLINE type name##2(type##2 v) { return join(v.lo, v.hi); }              \
  INLINE type name##4(type##4 v) { return name##2(join(v.lo, v.hi)); }     \
  INLINE type name##8(type##8 v) { return name##4(join(v.lo, v.hi)); }     \
  INLINE type name##16(type##16 v) { return name##8(join(v.lo, v.hi)); }

INLINE floatv magnitude(floatv x) {
  if (NATIVE_CLANG) return as_floatv(as_uintv(x) & ~SIGN_BIT);
  return fabs(x);
}

INLINE floatv vector_fma(floatv a, floatv b, floatv c) {  // PoCL's own `fma` goes lane by lane
#if NATIVE_CLANG && HAS_FMA && HAS_BUILTIN(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#elif NATIVE_CLANG && defined(__FMA__) && WIDTH == 16 && HAS_BUILTIN(__builtin_ia32_vfmaddps256)
  return (floatv)(__builtin_ia32_vfmaddps256(a.lo, b.lo, c.lo),
                  __builtin_ia32_vfmaddps256(a.hi, b.hi, c.hi));
#elif NATIVE_CLANG && defined(__FMA__) && WIDTH == 8 && HAS_BUILTIN(__builtin_ia32_vfmaddps256)
  return __builtin_ia32_vfmaddps256(a, b, c);
#else
  return fma(a, b, c);
#endif
}

// a * b + c, fused where the device can. It is for sums whose rounding no definition fixes.
INLINE floatv multiply_add(floatv a, floatv b, floatv c) {
  if (HAS_FMA) return vector_fma(a, b, c);
  return a * b + c;
}

// LEVEL is as __builtin_prefetch takes it: 3 for the nearest cache, 2 for the next.
#if NATIVE_CLANG && HAS_BUILTIN(__builtin_prefetch)
#define PREFETCH(address, LEVEL) __builtin_prefetch((const void *)(address), 0, LEVEL)
#else
#define PREFETCH(address, LEVEL) ((void)0)
#endif

#define LINE_BYTES 64  // of a cache line
#define BLOCK_BITS 16
#define STREAM_BITS 2

// One core cannot saturate memory from one sequence of addresses. So while it reads a block of
// 2^BLOCK_BITS bytes in order, it prefetches the next block's 2^STREAM_BITS sections in turn.
INLINE void prefetch_next_block(size_t address) {
  size_t block = address >> BLOCK_BITS, line = address % (1 << BLOCK_BITS) / LINE_BYTES;
  size_t section = line % (1 << STREAM_BITS), depth = line >> STREAM_BITS;
  size_t start = ((block + 1) << BLOCK_BITS) + (section << (BLOCK_BITS - STREAM_BITS));
  PREFETCH(start + depth * LINE_BYTES, 2);
}

// Converts integers of magnitude below 2^22. A GPU adds four times as fast as it converts.
INLINE floatv small_to_float(intv whole) {
  if (CPU_SHAPE) return CONVERT(float, whole);
  return as_floatv(whole + as_int(ROUNDING_MAGIC)) - ROUNDING_MAGIC;
}

// Load and store a vector of `lanes` elements, at an address that need only suit one element.
#if NATIVE_CLANG
#define LOAD(type, lanes, from) \
  (((const global struct __attribute__((packed)) { type v; } *)(from))->v)
#define STORE(type, lanes, value, to) \
  (((global struct __attribute__((packed)) { type v; } *)(to))->v = (value))
#else
#define LOAD(type, lanes, from) PASTE(vload, lanes)(0, from)
#define STORE(type, lanes, value, to) PASTE(vstore, lanes)(value, 0, to)
#endif

#define IS_ALIGNED(pointer, type) ((size_t)(pointer) % sizeof(type) == 0)  // to the type's size
// The elements from a pointer up to the next address that is aligned to WIDTH of them.
#define TO_NEXT_VECTOR(pointer) ((uint)(-(size_t)(pointer) / sizeof(*(pointer))) % WIDTH)
