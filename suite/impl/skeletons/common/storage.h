// How the source and the destination lie in memory, and the moves between that and floats.
//
// The build defines each of these with SRC_ and with DST_:
//   KIND                   what an element means: INTEGER, FLOAT32, FLOAT16, BFLOAT16, MINIFLOAT
//   BITS                   its width. Below 8, elements are packed flat, low bits first
//   TYPE                   the OpenCL type that a pointer counts in
//   VECTOR, UNITS          the type that holds WIDTH elements: a vector of UNITS times TYPE
//   WORDS                  the same bytes as uints, such as uint2 for uchar8, if they fill one
//   MIN, MAX               the range of a type of codes
//   DIGITS, BIAS, LARGEST  the fields of a Minifloat
// PACK is the elements in one TYPE, such as 2 for int4. On a CPU, such types have a WIDTH of 16.

#pragma once

#include "vector.h"
#include "floats.h"

#define INTEGER 1
#define FLOAT32 2
#define FLOAT16 3
#define BFLOAT16 4
#define MINIFLOAT 5

#define DST_IS_CODES (DST_KIND == INTEGER || DST_KIND == MINIFLOAT)

typedef SRC_TYPE src_t;
typedef DST_TYPE dst_t;
typedef SRC_VECTOR srcv;
typedef DST_VECTOR dstv;

#define SRC_PACK (WIDTH / SRC_UNITS)
#define DST_PACK (WIDTH / DST_UNITS)
#define SRC_AT(at) ((at) / SRC_PACK)  // where element `at` lies, counted in the pointer's type
#define DST_AT(at) ((at) / DST_PACK)

#if SRC_BITS < 8
// Shifts each packed element into the top bits of its own lane. The bits below are unspecified.
INLINE uintv in_top_bits(srcv stored) {
#if SRC_UNITS == 8  // 16 nibbles fill two words. All other packed vectors fit into one
  uint2 halves = as_uint2(stored);
  uintv words = (uintv)((uint8)halves.lo, (uint8)halves.hi);
#else
  uintv words = (uintv)(uint)PASTE(as_, SRC_WORDS)(stored);
#endif
  // Lane i's element starts at bit i * SRC_BITS % 32 of its word.
  return words << as_uintv(32 - SRC_BITS - LANE_NUMBERS * SRC_BITS % 32);
}
#endif

#if SRC_KIND == INTEGER || SRC_KIND == MINIFLOAT
INLINE intv codes_in(srcv stored) {  // unpacks each code into an int
#if SRC_BITS >= 8
  return CONVERT(int, stored);
#elif SRC_KIND == INTEGER && SRC_MIN < 0
  return as_intv(in_top_bits(stored)) >> (32 - SRC_BITS);
#else
  return as_intv(in_top_bits(stored) >> (32 - SRC_BITS));
#endif
}
#endif

INLINE floatv widen(srcv stored) {  // the stored elements as floats
#if SRC_KIND == FLOAT16
  return from_halves(stored);
#elif SRC_KIND == BFLOAT16
  return from_bfloats(stored);
#elif SRC_KIND == MINIFLOAT
  Minifloat format = {SRC_BITS, SRC_DIGITS, SRC_BIAS, SRC_LARGEST};
  return from_minifloats(as_uintv(codes_in(stored)), format);
#elif SRC_KIND == INTEGER && SRC_BITS == 32
  return CONVERT(float, stored);
#elif SRC_KIND == INTEGER
  return small_to_float(codes_in(stored));
#else
  return stored;
#endif
}

#if DST_IS_CODES

#if CPU_SHAPE && DST_BITS < 8
INLINE dstv packed_bytes(uchar16 codes) {  // packs the low DST_BITS of each byte
#if DST_BITS == 4
  ushort8 pairs = as_ushort8(codes & (uchar)15);
  return CONVERT_TO(uchar8, pairs | pairs >> (ushort)4);
#else
  uint gather = 1u << 24 | 1u << 18 | 1u << 12 | 1u << 6;  // moves byte i's code to bit 24 + 2i
  return CONVERT_TO(uchar4, (as_uint4(codes & (uchar)3) * gather) >> 24);
#endif
}
#endif

INLINE dstv stored_codes(intv codes) {  // packs the low DST_BITS of each lane for the destination
#if DST_BITS >= 8
  return CONVERT(DST_TYPE, codes);
#elif CPU_SHAPE
  return packed_bytes(CONVERT(uchar, codes));
#elif DST_BITS == 4
  return CONVERT_TO(DST_VECTOR, (codes.even & 15) | codes.odd << 4);
#else  // of every four lanes, these swizzles take lanes 0, 1, 2 and 3
  return CONVERT_TO(DST_VECTOR, (codes.even.even & 3) | (codes.odd.even & 3) << 2 |
                                    (codes.even.odd & 3) << 4 | codes.odd.odd << 6);
#endif
}

#else

INLINE dstv narrow(floatv x) {  // rounds floats to the destination's type
#if DST_KIND == FLOAT16
  return to_halves(x);
#elif DST_KIND == BFLOAT16 && SRC_KIND == MINIFLOAT  // `to_bfloats` needs a NaN's low bits to be 0
  return to_bfloats(as_intv(magnitude(x)) > (int)INFINITY_BITS ? (floatv)as_float(0x7fc00000u) : x);
#elif DST_KIND == BFLOAT16
  return to_bfloats(x);
#else
  return x;
#endif
}

#endif

// Load and store a vector that is aligned to its own size. NVIDIA's compiler splits a vector of
// narrow elements into several accesses, but not the same bytes as words.
INLINE srcv load_aligned(const global src_t *from) {
  return PASTE(as_, SRC_VECTOR)(*(const global SRC_WORDS *)from);
}

INLINE void store_aligned(dstv value, global dst_t *to) {
  *(global DST_WORDS *)to = PASTE(as_, DST_WORDS)(value);
}

#if CPU_SHAPE  // FOR_PARTS loops over a partial vector, which a CPU meets only at a tensor's end
#define FOR_PARTS NOT_UNROLLED
#else
#define FOR_PARTS UNROLLED
#endif

// Loads `count` elements, at least one. Units past the end repeat unit 0, which keeps min and max.
INLINE srcv load_part(const global src_t *from, uint count) {
  union { srcv all; src_t unit[SRC_UNITS]; } part;
  FOR_PARTS (uint at = 0; at < SRC_UNITS; at++)
    part.unit[at] = from[at * SRC_PACK < count ? at : 0];
  return part.all;
}

// Stores the first `count` elements. A last byte that is not full gets zeros in its spare bits.
INLINE void store_part(dstv value, global dst_t *to, uint count) {
  union { dstv all; dst_t unit[DST_UNITS]; } part;
  part.all = value;
  FOR_PARTS (uint at = 0; at < DST_UNITS; at++) {
    if (at * DST_PACK >= count) continue;
#if DST_BITS < 8
    uint used_bits = MIN_OF((count - at * DST_PACK) * DST_BITS, 8u);
    to[at] = part.unit[at] & ((1u << used_bits) - 1u);
#else
    to[at] = part.unit[at];
#endif
  }
}
