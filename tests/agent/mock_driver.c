/* A driver of plain memory, under which the sanitizers see every byte that the agent moves.
 * Its one kernel writes 42. MOCK_FAULT names a call that crashes, and MOCK_HANG one that hangs. */
#define _GNU_SOURCE
#define LINKED_OPENCL
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "opencl.h"

struct Memory { char *data; size_t size; };
struct Kernel { cl_mem first; };
#define WAITS cl_uint n, const cl_event *w, cl_event *event
#define ANSWER cl_uint name, size_t room, void *value, size_t *size
static int thing;

static int is_named(const char *variable, const char *call) {
  return getenv(variable) && !strcmp(getenv(variable), call);
}

static void enter(const char *call) {
  printf("the driver chatters in %s\n", call);
  fflush(stdout);
  if (is_named("MOCK_FAULT", call)) raise(SIGSEGV);
  if (is_named("MOCK_KILL", call)) raise(SIGKILL);
  if (is_named("MOCK_EXIT", call)) exit(0);
  while (is_named("MOCK_HANG", call)) pause();
}

static void *made(void *object, cl_int *status) { *status = object ? 0 : -4; return object; }
static int outside(cl_mem m, size_t at, size_t n) { return !n || at > m->size || n > m->size - at; }

static cl_int answer(const void *data, size_t count, size_t room, void *value, size_t *size) {
  if (size) *size = count;
  memcpy(value, data, count < room ? count : room);
  return 0;
}

cl_int clGetPlatformIDs(cl_uint n, cl_platform_id *p, cl_uint *count) {
  if (p) *p = (void *)&thing;
  *count = 1;
  return 0;
}
cl_int clGetDeviceIDs(cl_platform_id p, cl_ulong t, cl_uint n, cl_device_id *d, cl_uint *count) {
  enter("clGetDeviceIDs");
  *d = (void *)&thing;
  *count = 1;
  return 0;
}
cl_int clGetPlatformInfo(cl_platform_id p, ANSWER) { return answer("Mock", 5, room, value, size); }
cl_int clGetDeviceInfo(cl_device_id d, ANSWER) {
  uint32_t sizes[6] = {64, 64, 64, 64, 64, 64}; /* sensible for both widths of size_t */
  cl_ulong number = name == 0x101F || name == 0x1010 ? (cl_ulong)1 << 33 : 4;
  if (name >= 0x102B && name <= 0x1030) return answer("Mock", 5, room, value, size);
  if (name == 0x1005) return answer(sizes, sizeof sizes, room, value, size);
  return answer(&number, sizeof number, room, value, size);
}
cl_context clCreateContext(const intptr_t *p, cl_uint n, const cl_device_id *d, void (*f)(void), void *u, cl_int *s) { return made(&thing, s); }
cl_command_queue clCreateCommandQueue(cl_context c, cl_device_id d, cl_ulong p, cl_int *s) { return made(&thing, s); }
cl_mem clCreateBuffer(cl_context c, cl_ulong f, size_t size, void *host, cl_int *s) {
  cl_mem memory = size <= 1 << 30 ? malloc(sizeof *memory) : NULL;
  if (memory) memory->data = calloc(memory->size = size, 1);
  return made(memory, s);
}
cl_mem clCreateSubBuffer(cl_mem m, cl_ulong f, cl_uint t, const void *r, cl_int *s) {
  const cl_buffer_region *region = r;
  cl_mem part = outside(m, region->origin, region->size) ? NULL : malloc(sizeof *part);
  if (part) part->data = m->data + region->origin, part->size = region->size;
  return made(part, s);
}
cl_mem clCreateImage(cl_context c, cl_ulong f, const cl_image_format *a, const cl_image_desc *d, void *h, cl_int *s) { return clCreateBuffer(c, f, 4, h, s); }
cl_int clReleaseMemObject(cl_mem m) { return 0; }
cl_int clGetSupportedImageFormats(cl_context c, cl_ulong f, cl_uint t, cl_uint n, cl_image_format *a, cl_uint *count) { *count = 5000; return 0; }
cl_program clCreateProgramWithSource(cl_context c, cl_uint n, const char **t, const size_t *l, cl_int *s) { return made(strdup(*t), s); }
cl_int clReleaseProgram(cl_program p) { free(p); return 0; }
cl_int clBuildProgram(cl_program p, cl_uint n, const cl_device_id *d, const char *o, void (*f)(void), void *u) {
  enter("clBuildProgram");
  return strstr((char *)p, "kernel") ? 0 : -11;
}
cl_int clGetProgramInfo(cl_program p, ANSWER) { return answer("trial", 6, room, value, size); }
cl_int clGetProgramBuildInfo(cl_program p, cl_device_id d, ANSWER) { return answer("no", 3, room, value, size); }
cl_kernel clCreateKernel(cl_program p, const char *name, cl_int *s) { return made(calloc(sizeof(struct Kernel), 1), s); }
cl_int clReleaseKernel(cl_kernel k) { free(k); return 0; }
cl_int clSetKernelArg(cl_kernel k, cl_uint index, size_t size, const void *value) {
  if (!index && value && size == sizeof k->first) memcpy(&k->first, value, size);
  return 0;
}
cl_int clGetKernelInfo(cl_kernel k, ANSWER) { return answer("\1\0\0", 4, room, value, size); }
cl_int clGetKernelArgInfo(cl_kernel k, cl_uint index, ANSWER) { return -19; }
cl_int clGetKernelWorkGroupInfo(cl_kernel k, cl_device_id d, ANSWER) { return answer("\1\0\0\0\0\0\0", 8, room, value, size); }
cl_int clWaitForEvents(cl_uint n, const cl_event *e) { return 0; }
cl_int clReleaseEvent(cl_event e) { return 0; }
cl_int clGetEventProfilingInfo(cl_event e, ANSWER) { return answer("1234567", 8, room, value, size); }
cl_int clFinish(cl_command_queue q) { return 0; }
cl_int clEnqueueReadBuffer(cl_command_queue q, cl_mem m, cl_uint b, size_t at, size_t count, void *data, WAITS) {
  if (outside(m, at, count)) return -30;
  memcpy(data, m->data + at, count);
  return 0;
}
cl_int clEnqueueWriteBuffer(cl_command_queue q, cl_mem m, cl_uint b, size_t at, size_t count, const void *data, WAITS) {
  if (outside(m, at, count)) return -30;
  memcpy(m->data + at, data, count);
  return 0;
}
cl_int clEnqueueCopyBuffer(cl_command_queue q, cl_mem a, cl_mem b, size_t from, size_t to, size_t count, WAITS) {
  if (outside(a, from, count) || outside(b, to, count)) return -30;
  if (a->data + from < b->data + to + count && b->data + to < a->data + from + count) return -8;
  memcpy(b->data + to, a->data + from, count);
  return 0;
}
cl_int clEnqueueCopyImageToBuffer(cl_command_queue q, cl_mem a, cl_mem b, const size_t *o, const size_t *r, size_t at, WAITS) { return 0; }
cl_int clEnqueueCopyBufferToImage(cl_command_queue q, cl_mem a, cl_mem b, size_t at, const size_t *o, const size_t *r, WAITS) { return 0; }
cl_int clEnqueueNDRangeKernel(cl_command_queue q, cl_kernel k, cl_uint rank, const size_t *o, const size_t *g, const size_t *l, WAITS) {
  enter("clEnqueueNDRangeKernel");
  if (!k->first || outside(k->first, 0, 4)) return -52;
  memcpy(k->first->data, "\52\0\0", 4);
  return 0;
}
/* Only the trace calls these. */
cl_int clGetCommandQueueInfo(cl_command_queue q, ANSWER) { return -59; }
cl_int clCreateKernelsInProgram(cl_program p, cl_uint n, cl_kernel *k, cl_uint *count) { return -59; }
cl_int clRetainEvent(cl_event e) { return 0; }
cl_int clEnqueueFillBuffer(cl_command_queue q, cl_mem m, const void *p, size_t width, size_t at, size_t count, WAITS) { return -59; }
