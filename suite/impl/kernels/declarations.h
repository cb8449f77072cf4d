// The built-ins that the CPU's kernels call. PoCL spends most of a build reading Clang's list of
// all the others, which is left out where the build defines SHORT_BUILD and that list's guard.

#ifdef SHORT_BUILD

#define BUILT_IN __attribute__((overloadable))
#define PURE_BUILT_IN __attribute__((overloadable, const))

PURE_BUILT_IN size_t get_global_id(uint);
PURE_BUILT_IN uint clz(uint);
PURE_BUILT_IN uint min(uint, uint);
PURE_BUILT_IN uint max(uint, uint);
PURE_BUILT_IN uint mul_hi(uint, uint);
PURE_BUILT_IN int isinf(float);
PURE_BUILT_IN int isnan(float);
PURE_BUILT_IN float fabs(float);
PURE_BUILT_IN float fma(float, float, float);
PURE_BUILT_IN float16 fma(float16, float16, float16);
BUILT_IN ushort2 vload2(size_t, const global ushort *);
BUILT_IN float vload_half(size_t, const private half *);
BUILT_IN float16 vload_half16(size_t, const private half *);
BUILT_IN void vstore_half_rte(float, size_t, private half *);
BUILT_IN void vstore_half16_rte(float16, size_t, private half *);

#endif
