// Loads and stores for a CPU's long runs.
//
//   STREAM  1 where the tensor is too large for the cache

#define LINE_BYTES 64
#define BLOCK_BITS 16
#define STREAM_BITS 2

// One core cannot saturate memory from one stream of addresses. So while it reads a block in
// order, it prefetches the next block as several interleaved streams.
INLINE floatv load_run(const global src_t *from) {
#if STREAM && NATIVE_CLANG
  size_t block = (size_t)from >> BLOCK_BITS;
  size_t line = (size_t)from % (1 << BLOCK_BITS) / LINE_BYTES;
  size_t stream = line % (1 << STREAM_BITS), depth = line >> STREAM_BITS;
  __builtin_prefetch((const void *)(((block + 1) << BLOCK_BITS) +
                                    (stream << (BLOCK_BITS - STREAM_BITS)) + depth * LINE_BYTES),
                     0, 2);
#endif
  return widen(LOAD(srcv, from));
}

// An ordinary store first reads its cache line, in vain if the output will not stay there.
#if STREAM && NATIVE_CLANG && defined(__x86_64__)

// Elements from `to` up to the next address that `store_run` can take.
INLINE uint run_lead(const global dst_t *to) { return (uint)(-(size_t)to / sizeof(dst_t)) % WIDTH; }
INLINE void store_run(dstv value, global dst_t *to) {
  __builtin_nontemporal_store(value, (global dstv *)to);
}
INLINE void finish_stores(void) { __builtin_ia32_sfence(); }

#else

INLINE uint run_lead(const global dst_t *to) { return 0; }
INLINE void store_run(dstv value, global dst_t *to) { STORE(dstv, value, to); }
INLINE void finish_stores(void) {}

#endif
