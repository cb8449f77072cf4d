// A CPU's loads and stores. Streaming loads prefetch, and streaming stores bypass the cache.
//
//   STREAM         1 where the tensor is prefetched
//   AROUND_CACHE   1 where its output bypasses the cache
//   COMPUTE_BOUND  1 where arithmetic sets the pace rather than memory

#define AHEAD_BYTES 4096  // how far `prefetch_near` looks ahead

// Prefetches into the L1 cache, with one instruction.
INLINE void prefetch_near(const global void *from) {
  if (STREAM) PREFETCH((size_t)from + AHEAD_BYTES, 3);
}

// Prefetches into the L2 cache, a given number of elements ahead.
INLINE void prefetch_at(const global src_t *from, size_t ahead) {
  if (STREAM) PREFETCH((size_t)from + ahead * sizeof(src_t), 2);
}

INLINE void prefetch_ahead(const global void *from) {
  // `prefetch_next_block` takes more instructions, which pay only where memory sets the pace. CPUs
  // that are tuned to write through the cache also read fastest with `prefetch_near`.
#if COMPUTE_BOUND || SRC_BITS < 32 || !AROUND_CACHE
  prefetch_near(from);
#elif STREAM
  prefetch_next_block((size_t)from);
#endif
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

// Elements from `to` up to the next address that `can_stream`.
INLINE uint elements_to_alignment(const global dst_t *to) {
  return (uint)(-(size_t)to / sizeof(dst_t)) % WIDTH;  // -a % n is what a lacks to a multiple of n
}

INLINE void store_streaming(dstv value, global dst_t *to, bool skip_cache) {
  if (!skip_cache) {
    STORE(dstv, DST_UNITS, value, to);
    return;
  }
#if DST_BITS * WIDTH == 64  // a vector of 8 bytes
  // As a uint2, these eight bytes would never be written by PoCL 7.1.
  __builtin_nontemporal_store(as_ulong(value), (global ulong *)to);
#else
  DST_WORDS words = PASTE(as_, DST_WORDS)(value);
#if defined(__AVX512F__) && (DST_BITS == 8 || DST_BITS == 16) && DST_BITS * WIDTH >= 128
  // AVX-512 can narrow and store in one instruction, which does not stream. This prevents it.
  __asm__("" : "+v"(words));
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
