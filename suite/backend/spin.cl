// Keeps each work-item busy for a time that grows with `iterations`, and touches no memory.

kernel void spin(global float *unused, uint iterations) {
  float x = (uint)get_global_id(0);
  for (uint iteration = 0; iteration < iterations; iteration++) x = x * 0.5f + 1.0f;
  // Never true, which no compiler can tell.
  if (x < 0.0f) *unused = x;
}
