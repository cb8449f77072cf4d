// Keeps each work-item busy for a time that grows with `turns`, and touches no memory.

kernel void spin(global float *unused, uint turns) {
  float x = (uint)get_global_id(0);
  for (uint turn = 0; turn < turns; turn++) x = x * 0.5f + 1.0f;
  // Never true, which no compiler can tell.
  if (x < 0.0f) *unused = x;
}
