/* A stand-in for libOpenCL. Compile it, as it is, into every bridge; it is both C and C++.
 *
 * The runtime's OpenCL calls then come here, and go on through clquant's trace to the driver. The
 * trace shows the runtime only the run's device, and notes and times its kernels.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif

/* OpenCL takes only integers and pointers, and no function more than 16 words of them. Passing on 16
 * words, whatever they hold, therefore serves every function on the usual ABIs. */
typedef uintptr_t Word;
#define WORDS(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n, T o, T p
typedef Word (*Function)(WORDS(Word));

static void *(*traced_function)(const char *name, int place);

void clquant_connect(void *(*lookup)(const char *name, int place)) { traced_function = lookup; }

static Function function_named(const char *name, int place) {
  Function function;
  void *address = traced_function ? traced_function(name, place) : NULL;
  if (!address) {
    fprintf(stderr, traced_function ? "the driver has no %s\n" : "%s is called before clquant_open\n", name);
    abort();
  }
  memcpy(&function, &address, sizeof function);
  return function;
}

/* `place` is the function's index in a driver's dispatch table. */
#define F(place, name)                                          \
  Word name(WORDS(Word)) {                                      \
    static Function function;                                   \
    if (!function) function = function_named(#name, place);     \
    return function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p); \
  }

F(0, clGetPlatformIDs) F(1, clGetPlatformInfo) F(2, clGetDeviceIDs) F(3, clGetDeviceInfo)
F(4, clCreateContext) F(5, clCreateContextFromType) F(6, clRetainContext) F(7, clReleaseContext)
F(8, clGetContextInfo) F(9, clCreateCommandQueue) F(10, clRetainCommandQueue)
F(11, clReleaseCommandQueue) F(12, clGetCommandQueueInfo) F(14, clCreateBuffer) F(15, clCreateImage2D)
F(16, clCreateImage3D) F(17, clRetainMemObject) F(18, clReleaseMemObject)
F(19, clGetSupportedImageFormats) F(20, clGetMemObjectInfo) F(21, clGetImageInfo) F(22, clCreateSampler)
F(23, clRetainSampler) F(24, clReleaseSampler) F(25, clGetSamplerInfo) F(26, clCreateProgramWithSource)
F(27, clCreateProgramWithBinary) F(28, clRetainProgram) F(29, clReleaseProgram) F(30, clBuildProgram)
F(31, clUnloadCompiler) F(32, clGetProgramInfo) F(33, clGetProgramBuildInfo) F(34, clCreateKernel)
F(35, clCreateKernelsInProgram) F(36, clRetainKernel) F(37, clReleaseKernel) F(38, clSetKernelArg)
F(39, clGetKernelInfo) F(40, clGetKernelWorkGroupInfo) F(41, clWaitForEvents) F(42, clGetEventInfo)
F(43, clRetainEvent) F(44, clReleaseEvent) F(45, clGetEventProfilingInfo) F(46, clFlush) F(47, clFinish)
F(48, clEnqueueReadBuffer) F(49, clEnqueueWriteBuffer) F(50, clEnqueueCopyBuffer)
F(51, clEnqueueReadImage) F(52, clEnqueueWriteImage) F(53, clEnqueueCopyImage)
F(54, clEnqueueCopyImageToBuffer) F(55, clEnqueueCopyBufferToImage) F(56, clEnqueueMapBuffer)
F(57, clEnqueueMapImage) F(58, clEnqueueUnmapMemObject) F(59, clEnqueueNDRangeKernel)
F(60, clEnqueueTask) F(61, clEnqueueNativeKernel) F(62, clEnqueueMarker) F(63, clEnqueueWaitForEvents)
F(64, clEnqueueBarrier) F(65, clGetExtensionFunctionAddress) F(81, clSetEventCallback)
F(82, clCreateSubBuffer) F(83, clSetMemObjectDestructorCallback) F(84, clCreateUserEvent)
F(85, clSetUserEventStatus) F(86, clEnqueueReadBufferRect) F(87, clEnqueueWriteBufferRect)
F(88, clEnqueueCopyBufferRect) F(93, clCreateSubDevices) F(94, clRetainDevice) F(95, clReleaseDevice)
F(96, clCreateImage) F(97, clCreateProgramWithBuiltInKernels) F(98, clCompileProgram)
F(99, clLinkProgram) F(100, clUnloadPlatformCompiler) F(101, clGetKernelArgInfo)
F(102, clEnqueueFillBuffer) F(103, clEnqueueFillImage) F(104, clEnqueueMigrateMemObjects)
F(105, clEnqueueMarkerWithWaitList) F(106, clEnqueueBarrierWithWaitList)
F(107, clGetExtensionFunctionAddressForPlatform) F(123, clCreateCommandQueueWithProperties)
F(124, clCreatePipe) F(125, clGetPipeInfo) F(126, clSVMAlloc) F(127, clSVMFree) F(128, clEnqueueSVMFree)
F(129, clEnqueueSVMMemcpy) F(130, clEnqueueSVMMemFill) F(131, clEnqueueSVMMap) F(132, clEnqueueSVMUnmap)
F(133, clCreateSamplerWithProperties) F(134, clSetKernelArgSVMPointer) F(135, clSetKernelExecInfo)
F(137, clCloneKernel) F(138, clCreateProgramWithIL) F(139, clEnqueueSVMMigrateMem)
F(140, clGetDeviceAndHostTimer) F(141, clGetHostTimer) F(142, clGetKernelSubGroupInfo)
F(143, clSetDefaultDeviceCommandQueue) F(144, clSetProgramReleaseCallback)
F(145, clSetProgramSpecializationConstant) F(146, clCreateBufferWithProperties)
F(147, clCreateImageWithProperties) F(148, clSetContextDestructorCallback)

#ifdef __cplusplus
}
#endif
