// dot.h's products on the built-ins of Arm, Qualcomm and AMD. None of them is given the running
// sum, which may wrap: Qualcomm's would saturate, and Arm's does not promise to wrap.

#if DOT == ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define SIGNED_TIMES_SIGNED(a, b, sum) ((sum) + arm_dot(as_char4(a), as_char4(b)))
#elif DOT == ARM_ACCUMULATING
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define SIGNED_TIMES_SIGNED(a, b, sum) arm_dot_acc(as_char4(a), as_char4(b), sum)
#elif DOT == QUALCOMM
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#define UNSIGNED_TIMES_SIGNED(u, s, sum) qcom_dot8_acc(s, u, sum)
#elif DOT == AMD_SIGNED && HAS_BUILTIN(__builtin_amdgcn_sdot4)  // the last argument would saturate
#define SIGNED_TIMES_SIGNED(a, b, sum) __builtin_amdgcn_sdot4(as_int(a), as_int(b), sum, false)
#elif DOT == AMD_MIXED && HAS_BUILTIN(__builtin_amdgcn_sudot4)  // each word follows "is it signed?"
#define UNSIGNED_TIMES_SIGNED(u, s, sum) \
  __builtin_amdgcn_sudot4(false, as_int(u), true, as_int(s), sum, false)
#else
#error "the compiler lacks this dot product"
#endif

// The dot product of the first `count` words of `u` and of `s`. No byte of `u` is above `largest`.
INLINE uint lane_dots(uint4 u, uint4 s, uint count, uint largest) {
  uint us[4] = {u.s0, u.s1, u.s2, u.s3}, ss[4] = {s.s0, s.s1, s.s2, s.s3};
  int sum = 0;
#ifdef UNSIGNED_TIMES_SIGNED
  UNROLLED (uint word = 0; word < 4; word++)
    if (word < count) sum = UNSIGNED_TIMES_SIGNED(us[word], ss[word], sum);
#else
  // u * s = (u - 128) * s - (-128) * s. The second product is the same for a whole tile's rows or
  // columns, so a compiler computes it once. Bytes below 128 are signed bytes as they are.
  uint flip = largest < 128 ? 0 : EACH_BYTE(0x80);
  UNROLLED (uint word = 0; word < 4; word++)
    if (flip && word < count) sum = SIGNED_TIMES_SIGNED(flip, ss[word], sum);
  sum = -sum;
  UNROLLED (uint word = 0; word < 4; word++)
    if (word < count) sum = SIGNED_TIMES_SIGNED(us[word] ^ flip, ss[word], sum);
#endif
  return as_uint(sum);
}

// `lane_dots` in each of a GPU's four lanes.
INLINE uintv vendor_dots(const uintv u[4], const uintv s[4], uint count, uint largest) {
#define WORDS_OF(v, lane) (uint4)(v[0].lane, v[1].lane, v[2].lane, v[3].lane)
#define DOTS_OF(lane) lane_dots(WORDS_OF(u, lane), WORDS_OF(s, lane), count, largest)
  return (uintv)(DOTS_OF(s0), DOTS_OF(s1), DOTS_OF(s2), DOTS_OF(s3));
}
