// The fixed-point output stages: DOUBLE_ROUNDING if that is defined, and otherwise single rounding.

long shift_ties_up(long value, int bits) { return (value + (1L << bits >> 1)) >> bits; }

// value * multiplier * 2^(shift - 31), rounded.
long fixed_point_product(int value, int multiplier, int shift) {
#ifdef DOUBLE_ROUNDING  // as gemmlowp: round the product, then round any right shift
  long product = shift_ties_up((long)value * multiplier, 31 - max(shift, 0));
  long magnitude = shift_ties_up(abs(product), max(-shift, 0));  // ties away from zero
  return product < 0 ? -magnitude : magnitude;
#else
  return shift_ties_up((long)value * multiplier, 31 - shift);
#endif
}
