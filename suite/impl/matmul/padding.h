// The kernels walk K in steps of 32 elements. A row is cut into spans, each padded with zeros to
// whole steps. A span is the whole row, or one block if blocks would end within half a step.
// The argument `padding` holds K, the length of a span, and the steps that one takes.

typedef struct { uint first, count; } Elements;  // of a row

INLINE Elements elements_of(uint step, uint4 padding) {
  uint depth = padding.s0, span = padding.s1, span_steps = padding.s2;
  uint spans_before = step / span_steps, in_span = (step - spans_before * span_steps) * 32;
  ulong first = (ulong)spans_before * span + in_span;
  if (first >= depth) return (Elements){0, 0};  // a spare step
  uint left = MIN_OF(span - in_span, depth - (uint)first);
  return (Elements){first, MIN_OF(left, 32u)};
}
