// Barriers, long loops and integer dot products. One macro names the group to build.

#if defined(REDUCTION)

// The sum of each work-group's operands, by a tree that takes any size of group.
kernel void probe(const global int *operands, global int *out, local int *shared) {
  uint me = get_local_id(0);
  shared[me] = operands[get_global_id(0)];
  for (uint left = get_local_size(0); left > 1; left = (left + 1) / 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < left / 2) shared[me] += shared[me + (left + 1) / 2];
  }
  if (me == 0) out[get_group_id(0)] = shared[0];
}

#elif defined(LOOP)

// Counts its turns. The generator keeps a compiler from working the count out.
kernel void probe(const global uint *operands, global uint *out) {
  uint turns = 0, state = 1;
  while (turns < operands[get_global_id(0)] && state != 0) {
    state = state * 1664525u + 2u;  // odd, so never 0
    turns++;
  }
  out[get_global_id(0)] = turns;
}

#elif defined(DOT)

kernel void probe(const global uint *operands, global int *out, uint count) {
  size_t i = get_global_id(0);
  uint a = operands[i], b = operands[count + i];
  out[i] = dot_4x8packed_ss_int(a, b);
  out[count + i] = dot_4x8packed_uu_uint(a, b);
  out[2 * count + i] = dot_4x8packed_us_int(a, b);
  out[3 * count + i] = dot_acc_sat_4x8packed_ss_int(a, b, as_int(operands[2 * count + i]));
}

#endif
