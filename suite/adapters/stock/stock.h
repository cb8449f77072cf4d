// Loads and stores of floats, and the reductions that the stock kernels share.
//
//   FLOAT32, FLOAT16 or BFLOAT16  which float type the tensor has
//   GROUP                         work-items in a work-group, a power of two

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

#if defined(FLOAT16)
typedef half real;
float load(const global real *x, size_t i) { return vload_half(i, x); }
float4 load4(const global real *x, size_t i) { return vload_half4(0, x + i); }
void store(float v, global real *x, size_t i) { vstore_half_rte(v, i, x); }
void store4(float4 v, global real *x, size_t i) { vstore_half4_rte(v, 0, x + i); }
#elif defined(BFLOAT16)
typedef ushort real;
// Rounds a float's bits to their upper half, to nearest even. NaNs get no special care.
#define TO_BFLOAT(bits) (((bits) + 0x7fffu + (((bits) >> 16) & 1u)) >> 16)
float load(const global real *x, size_t i) { return as_float((uint)x[i] << 16); }
float4 load4(const global real *x, size_t i) {
  return as_float4(convert_uint4(vload4(0, x + i)) << 16);
}
void store(float v, global real *x, size_t i) { x[i] = TO_BFLOAT(as_uint(v)); }
void store4(float4 v, global real *x, size_t i) {
  vstore4(convert_ushort4(TO_BFLOAT(as_uint4(v))), 0, x + i);
}
#else
typedef float real;
float load(const global real *x, size_t i) { return x[i]; }
float4 load4(const global real *x, size_t i) { return vload4(0, x + i); }
void store(float v, global real *x, size_t i) { x[i] = v; }
void store4(float4 v, global real *x, size_t i) { vstore4(v, 0, x + i); }
#endif

#ifdef GROUP
// The (min, max) of `count` elements, which the whole group finds for its first work-item.
// fmin and fmax skip NaNs. NaNs alone give (0, 0).
float2 range_of(const global real *x, ulong count, local float2 *shared) {
  float4 low = INFINITY, high = -INFINITY;
  for (ulong i = get_local_id(0) * 4; i + 4 <= count; i += GROUP * 4) {
    float4 v = load4(x, i);
    low = fmin(low, v);
    high = fmax(high, v);
  }
  for (ulong i = count / 4 * 4 + get_local_id(0); i < count; i += GROUP) {
    low.x = fmin(low.x, load(x, i));
    high.x = fmax(high.x, load(x, i));
  }
  float2 range = (float2)(fmin(fmin(low.x, low.y), fmin(low.z, low.w)),
                          fmax(fmax(high.x, high.y), fmax(high.z, high.w)));
  size_t me = get_local_id(0);
  shared[me] = range;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (size_t step = GROUP / 2; step > 0; step /= 2) {
    if (me < step) {
      range = (float2)(fmin(range.x, shared[me + step].x), fmax(range.y, shared[me + step].y));
      shared[me] = range;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return range.x > range.y ? (float2)0.0f : range;
}
#endif
