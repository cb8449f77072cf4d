// A step of a vector of columns, as tiles.h loads it. Tensor cores have their own form, in int8.h.

#if !TENSOR_CORES
typedef struct { Codes codes[4]; StoredScales scales; } Stored;  // codes[j] has quads j and j + 4

INLINE Stored load_weights(Product p, uint panel, uint step, uint column) {
  Stored stored;
  UNROLLED (uint j = 0; j < 4; j++) stored.codes[j] = load_codes(p, panel, step, column, j);
  stored.scales = load_scales(p, panel, step, column);
  return stored;
}
#endif
