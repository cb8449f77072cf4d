// For one row, a launch to quantize it would cost a GPU as much as the product. So the product
// takes the floats, and each work-group first makes codes and a scale of its own. WIDTH is 4.

#define LOADS_IN_FLIGHT 4

DEFINE_FOLD(highest_of, float, FMAX)

// The largest magnitude in this work-item's share, NaNs skipped. The first `body` elements of x
// are read as aligned vectors.
INLINE float largest_magnitude(const global src_t *x, uint count, uint body) {
  uint item = get_local_id(0), group = get_local_size(0), stride = group * WIDTH;
  floatv largest = 0.0f;
  // A load beyond the body reads x[0] instead, which cannot change the maximum and needs no branch.
  NOT_UNROLLED (uint first = item * WIDTH; first < body; first += LOADS_IN_FLIGHT * stride)
    UNROLLED (uint n = 0, at = first; n < LOADS_IN_FLIGHT; n++, at += stride)
      largest = FMAX(magnitude(widen(load_aligned(x + (at < body ? at : 0)))), largest);
  NOT_UNROLLED (uint at = body + item; at < count; at += group)
    largest = FMAX(magnitude(widen((srcv)x[at])), largest);  // one element, in all lanes
  return WIDE(highest_of)(largest);  // the maximum over the lanes
}

INLINE char4 codes_for(srcv stored, Divisor scale) {
  return CONVERT(char, symmetric_codes(widen(stored), scale));
}

// On entry p.x points to floats, but p's sizes are already those of the int8 codes. Returns `p`
// with x replaced by this work-group's own row of `codes`, which is padded to whole 16 bytes.
INLINE Product quantized(Product p, global char *codes, global float *scales, local uint *largest) {
  const global src_t *x = (const global src_t *)p.x;
  uint item = get_local_id(0), group = get_local_size(0);
  uint count = p.tap_bytes;  // the row's elements, as each code is one byte
  uint body = IS_ALIGNED(x, srcv) ? count / WIDTH * WIDTH : 0;  // the elements in whole vectors
  codes += get_group_id(0) * ((count + 15) / 16 * 16);
  scales += get_group_id(0);

  if (item == 0) *largest = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_max(largest, as_uint(largest_magnitude(x, count, body)));  // bits sort like magnitudes
  barrier(CLK_LOCAL_MEM_FENCE);

  float scale = divide_by_odd(as_float(*largest), 127);  // a correctly rounded division
  Divisor divisor = divisor_of((floatv)scale);
  if (item == 0) *scales = scale;
  for (uint at = item * WIDTH; at < body; at += group * WIDTH)
    *(global uint *)(codes + at) = as_uint(codes_for(load_aligned(x + at), divisor));
  NOT_UNROLLED (uint at = body + item; at < count; at += group)
    codes[at] = codes_for((srcv)x[at], divisor).s0;
  barrier(CLK_GLOBAL_MEM_FENCE);

  p.x = (const global uchar *)codes;
  p.tables.row_scales = scales;
  return p;
}

#define PROLOGUE      \
  local uint largest; \
  p = quantized(p, codes, row_scales, &largest);
