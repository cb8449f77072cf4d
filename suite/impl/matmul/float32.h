// product.h's hooks, for float32 x. A step is 32 elements of K, in 8 parts: words of 4 weights. A
// weight is scale * level - minimum. Its level is an integer, which is stored with ZERO added.

// K is always whole steps. But if a GPU's rows are unaligned, `whole_steps` returns 0. product.h
// then treats every step as partial, and so calls `load_inputs` with `aligned` false.
#define HAS_PARTIAL_STEPS !CPU_SHAPE
#define PARTS 8

typedef struct { floatv values[4]; } Weights;
typedef struct { float values[4]; } Inputs;

INLINE uint whole_steps(Product p) {
  return CPU_SHAPE || taps_are_aligned(p, /*bytes=*/16) ? p.tap_steps : 0;  // a row is one tap
}

INLINE Inputs load_inputs(Product p, const global uchar *row, uint step, uint part, bool aligned) {
  const global float *from = (const global float *)row + (size_t)step * 32 + part * 4;
  if (CPU_SHAPE || !aligned) return (Inputs){{from[0], from[1], from[2], from[3]}};
  float4 values = *(const global float4 *)from;
  return (Inputs){{values.s0, values.s1, values.s2, values.s3}};
}

// Each lane of `levels` has four stored levels. Returns the one in `byte`, less ZERO, as a float.
// ROUNDING_MAGIC's ulp is 1, so a byte put in its last bits adds its value, with no conversion.
INLINE floatv level_in(uintv levels, uint byte) {
#if DOT == NVIDIA && !CPU_SHAPE
  // WIDTH is 4 here. Nibble i of `choice` selects the source of the result's byte i: 1 to 3 are the
  // upper three bytes of `magic`, and 4 to 7 are the bytes of the lane of `levels`. With `magic`
  // as the second operand, the compiler would move `choice` into a register for each call.
  uint magic = as_uint(ROUNDING_MAGIC), choice = 0x3214 + byte;
  uintv bits = (uintv)(permuted(magic, levels.s0, choice), permuted(magic, levels.s1, choice),
                       permuted(magic, levels.s2, choice), permuted(magic, levels.s3, choice));
#else
  uintv bits = ((levels >> (byte * 8)) & 255u) | as_uint(ROUNDING_MAGIC);
#endif
  return as_floatv(bits) - (ROUNDING_MAGIC + ZERO);
}

// Parts j and j + 4 share their `codes`, and lie in the first and second half of the step.
INLINE Weights decoded_part(Codes codes, StoredScales stored, uint j, uint which_half) {
  uintv levels = levels_of(codes, j, which_half);
  Scales scales = scales_of(stored);
  Weights weights;
  UNROLLED (uint byte = 0; byte < 4; byte++) {
    floatv level = level_in(levels, byte), scale = scales.scale[which_half];
    if (!HAS_MINIMUM) weights.values[byte] = level * scale;
    else weights.values[byte] = multiply_add(level, scale, -scales.minimum[which_half]);
  }
  return weights;
}

INLINE Weights decoded(Stored stored, uint part) {
  return decoded_part(stored.codes[part % 4], stored.scales, part % 4, part / 4);
}

#if SKELETON == LOCAL_TILES  // a stage is one step
typedef struct { Codes codes; StoredScales scales; } Piece;

INLINE Piece load_piece(Product p, uint panel, uint step, uint column, uint j) {
  return (Piece){load_codes(p, panel, step, column, j), load_scales(p, panel, step, column)};
}

INLINE Weights part_of(Piece loaded, uint j, uint which_half) {
  return decoded_part(loaded.codes, loaded.scales, j, which_half);
}
#endif

INLINE Sums plus_products(Sums sums, Inputs x, Weights weights) {
  UNROLLED (uint at = 0; at < 4; at++)
    sums = multiply_add(weights.values[at], (floatv)x.values[at], sums);
  return sums;
}
