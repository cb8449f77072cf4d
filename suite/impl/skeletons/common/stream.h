// A CPU's loads and stores. A streaming load prefetches. A streaming store bypasses the cache if
// `skip_cache` is true, which needs an aligned address: `can_stream` checks that. A stored vector,
// `dstv`, has DST_UNITS components, and DST_WORDS is the type that holds the same bytes as uints.
//
//   STREAM         1 where loads prefetch
//   AROUND_CACHE   1 where stores may bypass the cache
//   COMPUTE_BOUND  1 where arithmetic sets the pace rather than memory

#define AHEAD_BYTES 4096  // how far `prefetch_near` looks ahead

INLINE void prefetch_near(const global void *from) {  // into the L1 cache, with one instruction
  if (STREAM) PREFETCH((size_t)from + AHEAD_BYTES, 3);
}

INLINE void prefetch_at(const global src_t *from, size_t ahead) {  // into the L2 cache
  if (STREAM) PREFETCH((size_t)from + ahead * sizeof(src_t), 2);
}

INLINE void prefetch_ahead(const global void *from) {
  // `prefetch_next_block` takes more instructions, which pay only where memory sets the pace.
  bool is_memory_bound = !COMPUTE_BOUND && SRC_BITS >= 32;  // narrower sources need widening
  if (STREAM && AROUND_CACHE && is_memory_bound) prefetch_next_block((size_t)from);
  else prefetch_near(from);
}

INLINE floatv floats_at(const global src_t *from) { return widen(LOAD(srcv, SRC_UNITS, from)); }

INLINE floatv load_streaming(const global src_t *from) {
  prefetch_ahead(from);
  return floats_at(from);
}

// An ordinary store first reads its cache line, in vain if the output will not stay there.
#if AROUND_CACHE && NATIVE_CLANG && defined(__x86_64__) && \
    HAS_BUILTIN(__builtin_nontemporal_store) && HAS_BUILTIN(__builtin_ia32_sfence)

INLINE bool can_stream(const global dst_t *to) { return IS_ALIGNED(to, dstv); }
INLINE uint elements_to_alignment(const global dst_t *to) { return TO_NEXT_VECTOR(to); }

INLINE void store_streaming(dstv value, global dst_t *to, bool skip_cache) {
  if (!skip_cache) {
    STORE(dstv, DST_UNITS, value, to);
    return;
  }
#if DST_BITS * WIDTH == 64  // PoCL 7.1 drops a nontemporal store of a uint2, so this stores a ulong
  __builtin_nontemporal_store(as_ulong(value), (global ulong *)to);
#else
  DST_WORDS words = PASTE(as_, DST_WORDS)(value);
#if defined(__AVX512F__) && (DST_BITS == 8 || DST_BITS == 16) && DST_BITS * WIDTH >= 128
  __asm__("" : "+v"(words));  // or the narrowing is fused into a store that goes through the cache
#endif
  __builtin_nontemporal_store(words, (global DST_WORDS *)to);
#endif
}

INLINE void finish_stores(void) { __builtin_ia32_sfence(); }  // orders the streaming stores

#else

INLINE bool can_stream(const global dst_t *to) { return false; }
INLINE uint elements_to_alignment(const global dst_t *to) { return 0; }
INLINE void store_streaming(dstv value, global dst_t *to, bool skip_cache) {
  if (!AROUND_CACHE) prefetch_near(to);  // only an output that is meant for the cache is fetched
  STORE(dstv, DST_UNITS, value, to);
}
INLINE void finish_stores(void) {}

#endif
