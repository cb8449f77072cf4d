// Exact sums of products of signed bytes, a Chunk at a time. `x` holds no -128.
//
//   DOT  NVIDIA for the dp4a instruction, KHRONOS for cl_khr_integer_dot_product, NATIVE for
//        what a CPU's compiler offers, PORTABLE for plain OpenCL C

#define PORTABLE 1
#define NATIVE 2
#define KHRONOS 3
#define NVIDIA 4

#define ADDED(a, b) ((a) + (b))

#if CPU_SHAPE && DOT == NATIVE && NATIVE_CLANG && defined(__AVX512BW__) && \
    HAS_BUILTIN(__builtin_ia32_cvtb2mask512) && HAS_BUILTIN(__builtin_ia32_selectb_512) && \
    HAS_BUILTIN(__builtin_ia32_pmaddubsw512) && HAS_BUILTIN(__builtin_ia32_pmaddwd512)

typedef uint16 Chunk;
typedef int16 Sums;

// As for AVX2 below, but signs are moved under a mask.
INLINE Sums plus_products(Sums sums, Chunk x, Chunk weights) {
  typedef char Bytes __attribute__((vector_size(64)));
  typedef short Shorts __attribute__((vector_size(64)));
  Bytes bytes = __builtin_astype(weights, Bytes), codes = __builtin_astype(x, Bytes);
  ulong negative = __builtin_ia32_cvtb2mask512(bytes);
  Bytes sizes = __builtin_ia32_selectb_512(negative, -bytes, bytes);
  Bytes signed_x = __builtin_ia32_selectb_512(negative, -codes, codes);
  Shorts pairs = __builtin_ia32_pmaddubsw512(sizes, signed_x);
  Shorts ones = __builtin_astype((int16)0x10001, Shorts);
  return sums + as_int16(__builtin_ia32_pmaddwd512(pairs, ones));
}

DEFINE_FOLD(sum_of, int, ADDED)
INLINE int total_of(Sums sums) { return sum_of16(sums); }

#elif CPU_SHAPE

typedef uint8 Chunk;
typedef int8 Sums;

INLINE Sums plus_products(Sums sums, Chunk x, Chunk weights) {
#if DOT == NATIVE && NATIVE_CLANG && defined(__AVX2__) && \
    HAS_BUILTIN(__builtin_ia32_psignb256) && HAS_BUILTIN(__builtin_ia32_pmaddubsw256) && \
    HAS_BUILTIN(__builtin_ia32_pmaddwd256)
  // x86 multiplies unsigned by signed bytes. With the weights' signs moved to x, a pair of
  // products stays within 16 bits.
  typedef char Bytes __attribute__((vector_size(32)));
  Bytes bytes = __builtin_astype(weights, Bytes);
  Bytes sizes = __builtin_ia32_psignb256(bytes, bytes);
  Bytes signed_x = __builtin_ia32_psignb256(__builtin_astype(x, Bytes), bytes);
  short16 pairs = as_short16(__builtin_ia32_pmaddubsw256(sizes, signed_x));
  return sums + as_int8(__builtin_ia32_pmaddwd256(pairs, (short16)1));
#else
  // Two products, of the even and the odd byte of each short, stay within 16 bits.
  short16 a = as_short16(x), b = as_short16(weights);
  short16 pairs = (a << (short)8 >> (short)8) * (b << (short)8 >> (short)8) +
                  (a >> (short)8) * (b >> (short)8);
  return sums + (as_int8(pairs) << 16 >> 16) + (as_int8(pairs) >> 16);
#endif
}

DEFINE_FOLD(sum_of, int, ADDED)
INLINE int total_of(Sums sums) { return sum_of8(sums); }

#else

typedef uint4 Chunk;
typedef int Sums;

INLINE int plus_four_products(int sum, uint x, uint weights) {
#if DOT == NVIDIA
  __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(weights));
  return sum;
#elif DOT == KHRONOS
  return sum + dot_4x8packed_ss_int(x, weights);
#else
  int4 products = convert_int4(as_char4(x)) * convert_int4(as_char4(weights));
  return sum + products.s0 + products.s1 + products.s2 + products.s3;
#endif
}

INLINE Sums plus_products(Sums sums, Chunk x, Chunk weights) {
  sums = plus_four_products(plus_four_products(sums, x.s0, weights.s0), x.s1, weights.s1);
  return plus_four_products(plus_four_products(sums, x.s2, weights.s2), x.s3, weights.s3);
}

#endif
