// Dot products of four bytes in each lane: unsigned bytes times signed ones. Sums wrap.
//
//   DOT  NVIDIA for the dp4a instruction, KHRONOS for cl_khr_integer_dot_product, NATIVE for
//        what a CPU's compiler offers, PORTABLE for plain OpenCL C. The rest are vendor_dot.h's
//   CPU_HAS_AVX512_VNNI, CPU_HAS_AVX_VNNI  defined by the host, since a driver may compile for an
//        older CPU than it runs on

#pragma once

#define PORTABLE 1
#define NATIVE 2
#define KHRONOS 3
#define NVIDIA 4
#define ARM 5
#define ARM_ACCUMULATING 6
#define QUALCOMM 7
#define AMD_SIGNED 8
#define AMD_MIXED 9
#define HAS_VENDOR_DOT (!CPU_SHAPE && DOT >= ARM)

#define EACH_BYTE(value) ((value) * 0x01010101u)  // a word with this value in all four bytes
#define BIT_SELECT(a, b, mask) ((a) ^ (((a) ^ (b)) & (mask)))  // takes b where `mask` is set

#if DOT == NATIVE && NATIVE_CLANG && WIDTH == 16 && defined(__AVX512BW__) && \
    HAS_BUILTIN(__builtin_ia32_pmaddubsw512) && HAS_BUILTIN(__builtin_ia32_pmaddwd512) && \
    HAS_BUILTIN(__builtin_ia32_pshufb512)
#define X86
#define BYTE_PAIR_SUMS __builtin_ia32_pmaddubsw512  // multiplies bytes, adds neighbours to shorts
#define SHORT_PAIR_SUMS __builtin_ia32_pmaddwd512  // multiplies shorts, adds neighbours to ints
#define SHUFFLED_BYTES __builtin_ia32_pshufb512  // looks up each byte in a table of 16
#elif DOT == NATIVE && NATIVE_CLANG && WIDTH == 8 && defined(__AVX2__) && \
    HAS_BUILTIN(__builtin_ia32_pmaddubsw256) && HAS_BUILTIN(__builtin_ia32_pmaddwd256) && \
    HAS_BUILTIN(__builtin_ia32_pshufb256)
#define X86
#define BYTE_PAIR_SUMS __builtin_ia32_pmaddubsw256
#define SHORT_PAIR_SUMS __builtin_ia32_pmaddwd256
#define SHUFFLED_BYTES __builtin_ia32_pshufb256
#endif

#ifdef X86
typedef char Bytes __attribute__((vector_size(4 * WIDTH)));
typedef short Shorts __attribute__((vector_size(4 * WIDTH)));
typedef ushort UnsignedShorts __attribute__((vector_size(4 * WIDTH)));
#define AS(type, value) __builtin_astype(value, type)  // the same bits as another type
#define SHORT_ONES AS(Shorts, (uintv)0x10001)  // every short is 1

// VNNI's built-in changes its argument types from one Clang to the next; the instruction does not.
#if defined(__AVX512VNNI__) || defined(CPU_HAS_AVX512_VNNI)
#define VNNI(sums, u, s) __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(u), "v"(s))
#elif WIDTH == 8 && (defined(__AVXVNNI__) || (defined(CPU_HAS_AVX_VNNI) && __clang_major__ >= 12))
#define VNNI(sums, u, s) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(u), "x"(s))
#endif

INLINE uintv multiply_add_pairs(Shorts a, Shorts b) { return AS(uintv, SHORT_PAIR_SUMS(a, b)); }
#endif

INLINE uintv broadcast(uint word) {
  uintv words = word;
#ifdef X86
  __asm__("" : "+v"(words));  // keeps later arithmetic on the vector, so the broadcast is one load
#endif
  return words;
}

#if HAS_VENDOR_DOT
#include "vendor_dot.h"
#elif !CPU_SHAPE && (DOT == NVIDIA || DOT == KHRONOS)
INLINE uint plus_lane_dot(uint sum, uint u, uint s) {
#if DOT == NVIDIA
  __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(u), "r"(s));
  return sum;
#else
  return sum + dot_4x8packed_us_int(u, s);
#endif
}
#endif

INLINE uintv plus_dot(uintv sums, uintv u, uintv s) {  // `u` has unsigned bytes, `s` signed ones
#ifdef VNNI
  VNNI(sums, u, s);
  return sums;
#elif defined(X86)  // two full products overflow a short, so even and odd bytes are widened first
  UnsignedShorts u_pairs = AS(UnsignedShorts, u);
  Shorts s_pairs = AS(Shorts, s);
  sums += multiply_add_pairs(AS(Shorts, u_pairs & (ushort)255), (s_pairs << 8) >> 8);  // even bytes
  return sums + multiply_add_pairs(AS(Shorts, u_pairs >> 8), s_pairs >> 8);            // odd bytes
#elif HAS_VENDOR_DOT
  uintv us[4] = {u}, ss[4] = {s};
  return sums + vendor_dots(us, ss, /*count=*/1, /*largest=*/255);
#elif !CPU_SHAPE && (DOT == NVIDIA || DOT == KHRONOS)  // a GPU's products have a WIDTH of 4
  return (uintv)(plus_lane_dot(sums.s0, u.s0, s.s0), plus_lane_dot(sums.s1, u.s1, s.s1),
                 plus_lane_dot(sums.s2, u.s2, s.s2), plus_lane_dot(sums.s3, u.s3, s.s3));
#else
  UNROLLED (int shift = 0; shift < 32; shift += 8)  // each byte of `s` is sign-extended
    sums += as_uintv(as_intv(u >> shift & 255u) * (as_intv(s << (24 - shift)) >> 24));
  return sums;
#endif
}

// Adds the products of `word`'s two even or two odd bytes with each lane's two shorts.
INLINE uintv plus_pair_dot(uintv sums, uintv word, bool is_signed, uint odd, uintv shorts) {
#ifdef X86
  Shorts bytes = odd ? AS(Shorts, word) >> 8 : AS(Shorts, word) << 8 >> 8;
  UnsignedShorts pairs = AS(UnsignedShorts, word);
  if (!is_signed) bytes = AS(Shorts, odd ? pairs >> 8 : pairs & (ushort)255);
  return sums + multiply_add_pairs(bytes, AS(Shorts, shorts));
#else
  UNROLLED (uint high = 0; high < 2; high++) {
    uintv on_top = word << (24 - odd * 8 - high * 16);
    intv byte = is_signed ? as_intv(on_top) >> 24 : as_intv(on_top >> 24);
    sums += as_uintv(byte * (as_intv(shorts << (16 - high * 16)) >> 16));
  }
  return sums;
#endif
}

#if defined(X86) && !defined(VNNI) && WIDTH == 8 && HAS_BUILTIN(__builtin_ia32_psignb256)
#define HAS_SIGNED_DOT  // psignb(a, b) is a times the sign of b, in each byte

// For signed bytes, x * w = |w| * (x * sign(w)). `x` must hold no -128, which cannot be negated.
INLINE uintv plus_signed_dot(uintv sums, uintv x, uintv weights) {
  Bytes w = AS(Bytes, weights), magnitudes = __builtin_ia32_psignb256(w, w);
  Shorts pairs = BYTE_PAIR_SUMS(magnitudes, __builtin_ia32_psignb256(AS(Bytes, x), w));
  return sums + multiply_add_pairs(pairs, SHORT_ONES);
}
#endif

// Adds the dot product of each lane's four words in `u` with the four of `s`, which holds no -128.
// No byte of `u` is above `largest`.
INLINE uintv plus_dots(uintv sums, const uintv u[4], uint4 s, uint largest) {
  uint words[4] = {s.s0, s.s1, s.s2, s.s3};
#if HAS_VENDOR_DOT
  uintv ss[4] = {(uintv)s.s0, (uintv)s.s1, (uintv)s.s2, (uintv)s.s3};
  return sums + vendor_dots(u, ss, /*count=*/4, largest);
#elif defined(X86) && !defined(VNNI)
  // `batch` words are summed in shorts, which needs batch * 2 * largest * 127 <= SHRT_MAX.
  if (largest <= 64) {
    uint batch = largest <= 32 ? 4 : 2;
    Shorts pairs = AS(Shorts, (uintv)0);
    UNROLLED (uint word = 0; word < 4; word++) {
      pairs += BYTE_PAIR_SUMS(AS(Bytes, u[word]), AS(Bytes, (uintv)words[word]));
      if (word % batch < batch - 1) continue;  // the batch is not complete yet
      sums += multiply_add_pairs(pairs, SHORT_ONES);
      pairs = AS(Shorts, (uintv)0);
    }
    return sums;
  }
#endif
  UNROLLED (uint word = 0; word < 4; word++) sums = plus_dot(sums, u[word], (uintv)words[word]);
  return sums;
}

#if DOT == NVIDIA && !CPU_SHAPE
// Byte i of the result is one of the eight bytes of a and b. Nibble i of `choice` says which.
INLINE uint permuted(uint a, uint b, uint choice) {
  __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(choice));
  return a;
}

// `looked_up`, below, for one lane. Each nibble is looked up in both 8-byte halves of the table.
// `which_half` then takes byte i of the first result, or of the second if nibble i's top bit is 1.
INLINE uint lane_looked_up(uint4 table, uint nibbles, uint high_nibble) {
  uint in_half = nibbles & 0x77777777u, top_bits = nibbles & 0x88888888u;
  uint which_half = 0x32103210u | (top_bits >> 1);  // `permuted` calls those two bytes i and i + 4
  uint entries[2];  // a byte for each of the eight nibbles
  UNROLLED (uint n = 0; n < 2; n++) {
    uint from_first_half = permuted(table.s0, table.s1, in_half >> (n * 16));
    uint from_second_half = permuted(table.s2, table.s3, in_half >> (n * 16));
    entries[n] = permuted(from_first_half, from_second_half, which_half >> (n * 16));
  }
  return permuted(entries[0], entries[1], high_nibble ? 0x7531 : 0x6420);  // the odd or even bytes
}
#endif

// Replaces each byte by the entry of a 16-byte table that its low or high nibble selects.
INLINE uintv looked_up(uint4 table, uintv nibbles, uint high_nibble) {
#ifdef X86
#if WIDTH == 8
  uintv tables = (uintv)(table, table);
#else
  uintv tables = (uintv)(table, table, table, table);
#endif
  uintv places = (nibbles >> (high_nibble * 4)) & EACH_BYTE(15);
  return AS(uintv, SHUFFLED_BYTES(AS(Bytes, tables), AS(Bytes, places)));
#elif DOT == NVIDIA && !CPU_SHAPE
#define LANE(i) lane_looked_up(table, nibbles.i, high_nibble)
  return (uintv)(LANE(s0), LANE(s1), LANE(s2), LANE(s3));
#else  // a binary tree of selections: each bit of a nibble, lowest first, picks one of two entries
  uint words[4] = {table.s0, table.s1, table.s2, table.s3};
  uintv entries[16];  // at first, entries[at] has byte `at` of the table in all its bytes
  UNROLLED (uint at = 0; at < 16; at++) entries[at] = EACH_BYTE(words[at / 4] >> at % 4 * 8 & 255u);
  UNROLLED (uint bit = 0; bit < 4; bit++) {
    uintv is_set = (nibbles >> (high_nibble * 4 + bit)) & EACH_BYTE(1);
    uintv mask = (is_set << 8) - is_set;  // is_set * 255
    UNROLLED (uint at = 0; at < 8; at++)  // the bound is fixed so that the loop unrolls
      if (at < (8u >> bit)) entries[at] = BIT_SELECT(entries[2 * at], entries[2 * at + 1], mask);
  }
  return entries[0];
#endif
}
