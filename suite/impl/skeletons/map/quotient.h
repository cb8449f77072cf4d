// at / divisor. The host gives inverse = ceil(2^(31 + ceil_log2) / divisor). A 32-bit `at` is below
// 2^31, so it can be doubled, which turns mul_hi's shift by 32 into a shift by 31.
INLINE index_t divided(index_t at, index_t divisor, uint inverse) {
  if (sizeof(index_t) > sizeof(uint)) return at / divisor;
  uint scaled = mul_hi(2u * (uint)at, inverse), ceil_log2 = 32u - clz((uint)divisor - 1u);
  return scaled >> ceil_log2;
}
