/* The part of OpenCL 1.2 that clquant uses, so that no headers need to be installed.
 *
 * With LINKED_OPENCL defined the functions come from -lOpenCL. Otherwise they are pointers, which
 * driver.c sets, or the trace's layer.c.
 */
#ifndef OPENCL_H
#define OPENCL_H
#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct Platform *cl_platform_id;
typedef struct Device *cl_device_id;
typedef struct Context *cl_context;
typedef struct Queue *cl_command_queue;
typedef struct Memory *cl_mem;
typedef struct Program *cl_program;
typedef struct Kernel *cl_kernel;
typedef struct Event *cl_event;
typedef struct { size_t origin, size; } cl_buffer_region;
typedef struct { cl_uint order, type; } cl_image_format;
typedef struct {
  cl_uint type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  cl_uint mip_levels, samples;
  cl_mem buffer;
} cl_image_desc;

enum {
  CL_SUCCESS = 0, CL_INVALID_KERNEL_NAME = -46, CL_TRUE = 1, CL_MEM_READ_WRITE = 1,
  CL_QUEUE_PROFILING_ENABLE = 2, CL_DEVICE_NAME = 0x102B, CL_DRIVER_VERSION = 0x102D,
  CL_MEM_OBJECT_IMAGE2D = 0x10F1, CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
  CL_PROGRAM_KERNEL_NAMES = 0x1168, CL_PROGRAM_BUILD_LOG = 0x1183, CL_KERNEL_NUM_ARGS = 0x1191,
  CL_KERNEL_ARG_ADDRESS_QUALIFIER = 0x1196, CL_KERNEL_ARG_ACCESS_QUALIFIER = 0x1197,
  CL_KERNEL_ARG_TYPE_NAME = 0x1198, CL_KERNEL_ARG_NAME = 0x119A,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11B0, CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
  CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
  CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283,
  /* Only the trace needs these. */
  CL_DEVICE_NOT_FOUND = -1, CL_INVALID_VALUE = -30, CL_PLATFORM_NOT_FOUND_KHR = -1001,
  CL_DEVICE_TYPE_DEFAULT = 1, CL_PLATFORM_NAME = 0x0902, CL_DEVICE_TYPE = 0x1000,
  CL_DEVICE_PLATFORM = 0x1031, CL_QUEUE_CONTEXT = 0x1090, CL_QUEUE_PROPERTIES = 0x1093,
  CL_KERNEL_FUNCTION_NAME = 0x1190
};
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

#define QUERY cl_uint, size_t, void *, size_t *
#define EVENTS cl_uint, const cl_event *, cl_event *

/* Each function's place in a driver's dispatch table, its result, its name and its parameters. */
#define OPENCL_FUNCTIONS(F) \
  F(0, cl_int, clGetPlatformIDs, (cl_uint, cl_platform_id *, cl_uint *)) \
  F(1, cl_int, clGetPlatformInfo, (cl_platform_id, QUERY)) \
  F(2, cl_int, clGetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)) \
  F(3, cl_int, clGetDeviceInfo, (cl_device_id, QUERY)) \
  F(4, cl_context, clCreateContext, \
    (const intptr_t *, cl_uint, const cl_device_id *, void (*)(void), void *, cl_int *)) \
  F(9, cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *)) \
  F(12, cl_int, clGetCommandQueueInfo, (cl_command_queue, QUERY)) \
  F(14, cl_mem, clCreateBuffer, (cl_context, cl_ulong, size_t, void *, cl_int *)) \
  F(18, cl_int, clReleaseMemObject, (cl_mem)) \
  F(19, cl_int, clGetSupportedImageFormats, \
    (cl_context, cl_ulong, cl_uint, cl_uint, cl_image_format *, cl_uint *)) \
  F(26, cl_program, clCreateProgramWithSource, \
    (cl_context, cl_uint, const char **, const size_t *, cl_int *)) \
  F(29, cl_int, clReleaseProgram, (cl_program)) \
  F(30, cl_int, clBuildProgram, \
    (cl_program, cl_uint, const cl_device_id *, const char *, void (*)(void), void *)) \
  F(32, cl_int, clGetProgramInfo, (cl_program, QUERY)) \
  F(33, cl_int, clGetProgramBuildInfo, (cl_program, cl_device_id, QUERY)) \
  F(34, cl_kernel, clCreateKernel, (cl_program, const char *, cl_int *)) \
  F(35, cl_int, clCreateKernelsInProgram, (cl_program, cl_uint, cl_kernel *, cl_uint *)) \
  F(37, cl_int, clReleaseKernel, (cl_kernel)) \
  F(38, cl_int, clSetKernelArg, (cl_kernel, cl_uint, size_t, const void *)) \
  F(39, cl_int, clGetKernelInfo, (cl_kernel, QUERY)) \
  F(40, cl_int, clGetKernelWorkGroupInfo, (cl_kernel, cl_device_id, QUERY)) \
  F(41, cl_int, clWaitForEvents, (cl_uint, const cl_event *)) \
  F(43, cl_int, clRetainEvent, (cl_event)) \
  F(44, cl_int, clReleaseEvent, (cl_event)) \
  F(45, cl_int, clGetEventProfilingInfo, (cl_event, QUERY)) \
  F(47, cl_int, clFinish, (cl_command_queue)) \
  F(48, cl_int, clEnqueueReadBuffer, \
    (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, EVENTS)) \
  F(49, cl_int, clEnqueueWriteBuffer, \
    (cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, EVENTS)) \
  F(50, cl_int, clEnqueueCopyBuffer, \
    (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, EVENTS)) \
  F(54, cl_int, clEnqueueCopyImageToBuffer, \
    (cl_command_queue, cl_mem, cl_mem, const size_t *, const size_t *, size_t, EVENTS)) \
  F(55, cl_int, clEnqueueCopyBufferToImage, \
    (cl_command_queue, cl_mem, cl_mem, size_t, const size_t *, const size_t *, EVENTS)) \
  F(59, cl_int, clEnqueueNDRangeKernel, \
    (cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *, EVENTS)) \
  F(82, cl_mem, clCreateSubBuffer, (cl_mem, cl_ulong, cl_uint, const void *, cl_int *)) \
  F(96, cl_mem, clCreateImage, \
    (cl_context, cl_ulong, const cl_image_format *, const cl_image_desc *, void *, cl_int *)) \
  F(101, cl_int, clGetKernelArgInfo, (cl_kernel, cl_uint, QUERY)) \
  F(102, cl_int, clEnqueueFillBuffer, \
    (cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, EVENTS))

#if defined(LINKED_OPENCL) && defined(_WIN32)
#define DECLARE(place, result, name, parameters) result __stdcall name parameters;
#elif defined(LINKED_OPENCL)
#define DECLARE(place, result, name, parameters) result name parameters;
#else
/* Hidden, or a driver that calls its own functions by name would find these pointers instead. */
#define DECLARE(place, result, name, parameters) \
  extern __attribute__((visibility("hidden"))) result (*name) parameters;
#endif
OPENCL_FUNCTIONS(DECLARE)
#endif
