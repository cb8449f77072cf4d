/* See trace.h. A runtime may call from any thread, so `lock` guards all that is noted. */
#define _GNU_SOURCE
#include "trace.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 255, MOST_COMMANDS = 4096, MOST_PROPERTIES = 32 };
enum { CREATE_QUEUE_WITH_PROPERTIES = 123 }; /* its place; OpenCL 1.2 lacks it */

typedef struct { char name[LONGEST_NAME + 1]; int is_launched; } Kernel;
typedef struct {
  cl_event event;
  char name[LONGEST_NAME + 1];
  cl_uint rank;
  size_t global[3], local[3];
} Command;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Kernel *kernels; /* one for each name */
static size_t kernel_count;
static Command commands[MOST_COMMANDS];
static size_t command_count; /* goes on counting beyond MOST_COMMANDS */
static int is_timing;
static const char *spin_source;
static cl_uint spin_iterations; /* 0 once the spin is enqueued */

/* ---- One device ---- */

static cl_platform_id chosen_platform(void) {
  cl_platform_id platform = NULL;
  if (chosen_device())
    clGetDeviceInfo(chosen_device(), CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
  return platform;
}

static int is_chosen_type(cl_ulong wanted) {
  cl_ulong type = 0;
  if (!chosen_device()) return 0;
  clGetDeviceInfo(chosen_device(), CL_DEVICE_TYPE, sizeof type, &type, NULL);
  return (wanted & (type | CL_DEVICE_TYPE_DEFAULT)) != 0;
}

static cl_int get_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
  if (platforms ? !room : !count) return CL_INVALID_VALUE;
  if (count) *count = chosen_device() != NULL;
  if (platforms) *platforms = chosen_platform();
  return chosen_device() ? CL_SUCCESS : CL_PLATFORM_NOT_FOUND_KHR;
}

static cl_int get_devices(cl_platform_id platform, cl_ulong type, cl_uint room, cl_device_id *devices,
                          cl_uint *count) {
  int is_found = (!platform || platform == chosen_platform()) && is_chosen_type(type);
  if (devices ? !room : !count) return CL_INVALID_VALUE;
  if (count) *count = (cl_uint)is_found;
  if (devices && is_found) *devices = chosen_device();
  return is_found ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

static cl_context create_context_from_type(const intptr_t *properties, cl_ulong type,
                                           void (*notify)(void), void *data, cl_int *status) {
  cl_device_id device = chosen_device();
  if (is_chosen_type(type)) return clCreateContext(properties, 1, &device, notify, data, status);
  if (status) *status = CL_DEVICE_NOT_FOUND;
  return NULL;
}

/* ---- Profiling ---- */

static cl_command_queue create_queue(cl_context context, cl_device_id device, cl_ulong properties,
                                     cl_int *status) {
  return clCreateCommandQueue(context, device, properties | CL_QUEUE_PROFILING_ENABLE, status);
}

static cl_command_queue create_queue_with_properties(cl_context context, cl_device_id device,
                                                     const cl_ulong *given, cl_int *status) {
  cl_command_queue (*create)(cl_context, cl_device_id, const cl_ulong *, cl_int *);
  void *address = driver_function("clCreateCommandQueueWithProperties", CREATE_QUEUE_WITH_PROPERTIES);
  cl_ulong properties[MOST_PROPERTIES + 1] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE};
  size_t used = 2;
  for (; given && given[0] && used < MOST_PROPERTIES; given += 2) { /* pairs of a key and a value */
    if (given[0] == CL_QUEUE_PROPERTIES) properties[1] |= given[1];
    else properties[used++] = given[0], properties[used++] = given[1];
  }
  memcpy(&create, &address, sizeof create);
  return create(context, device, properties, status);
}

/* ---- Kernels ---- */

static void get_name(cl_kernel kernel, char name[LONGEST_NAME + 1]) {
  char whole[1 << 12] = "unnamed";
  clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof whole, whole, NULL);
  snprintf(name, LONGEST_NAME + 1, "%.*s", (int)LONGEST_NAME, whole);
}

static void note_kernel(const char *name, int is_launched) {
  size_t index = 0;
  pthread_mutex_lock(&lock);
  while (index < kernel_count && strcmp(kernels[index].name, name)) index++;
  if (index == kernel_count) {
    if (!(kernels = realloc(kernels, ++kernel_count * sizeof *kernels))) abort();
    snprintf(kernels[index].name, sizeof kernels->name, "%s", name);
    kernels[index].is_launched = 0;
    send_note("made", name);
  }
  if (is_launched && !kernels[index].is_launched) send_note("launched", name);
  kernels[index].is_launched |= is_launched;
  pthread_mutex_unlock(&lock);
}

void trace_forget_launches(void) {
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < kernel_count; i++) kernels[i].is_launched = 0;
  send_note("forgot", "");
  pthread_mutex_unlock(&lock);
}

static void note_made(cl_kernel kernel) {
  char name[LONGEST_NAME + 1];
  get_name(kernel, name);
  note_kernel(name, 0);
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *status) {
  cl_kernel kernel = clCreateKernel(program, name, status);
  if (kernel) note_made(kernel);
  return kernel;
}

static cl_int create_kernels(cl_program program, cl_uint room, cl_kernel *made, cl_uint *count) {
  cl_uint found = 0;
  cl_int status = clCreateKernelsInProgram(program, room, made, &found);
  for (cl_uint i = 0; made && status == CL_SUCCESS && i < found; i++) note_made(made[i]);
  if (count) *count = found;
  return status;
}

/* Some runtimes ignore a failed call, and would only leave their output unwritten. */
static void note_error(const char *kind, cl_int status, const char *doing, const char *subject) {
  char text[2 * LONGEST_NAME];
  snprintf(text, sizeof text, "%s failed with status %d: %.*s", doing, (int)status, (int)LONGEST_NAME, subject);
  text[strcspn(text, "\n")] = 0;
  send_note(kind, text);
}

/* Warnings may precede it. NVIDIA's assembler says "fatal". */
static const char *first_error_in(const char *log) {
  const char *found = strstr(log, "error");
  if (!found) found = strstr(log, "fatal");
  return found ? found : log;
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(void), void *data) {
  cl_int status = clBuildProgram(program, count, devices, options, notify, data);
  size_t size = 0;
  if (status == CL_SUCCESS) return status;
  clGetProgramBuildInfo(program, chosen_device(), CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char *log = calloc(size + 1, 1);
  if (!log) return status;
  clGetProgramBuildInfo(program, chosen_device(), CL_PROGRAM_BUILD_LOG, size, log, NULL);
  note_error("unbuilt", status, "A build", first_error_in(log));
  free(log);
  return status;
}

/* ---- Timing ---- */

/* A failure here only costs the head start, so no status is checked. */
static void enqueue_spin(cl_command_queue queue, cl_uint iterations) {
  static cl_context built_for;
  static cl_kernel spin;
  cl_context context = NULL;
  size_t one = 1;
  clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
  if (context != built_for) {
    cl_program program = clCreateProgramWithSource(built_for = context, 1, &spin_source, NULL, NULL);
    cl_device_id device = chosen_device();
    cl_mem unused = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(float), NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    if ((spin = clCreateKernel(program, "spin", NULL))) clSetKernelArg(spin, 0, sizeof unused, &unused);
  }
  if (!spin) return;
  clSetKernelArg(spin, 1, sizeof iterations, &iterations);
  clEnqueueNDRangeKernel(queue, spin, 1, NULL, &one, NULL, 0, NULL, NULL);
}

/* Precedes a command. Returns where the driver is to put its event; `wanted` is the runtime's wish. */
static cl_event *begin_command(cl_command_queue queue, Command *command, cl_event *wanted) {
  pthread_mutex_lock(&lock);
  if (spin_iterations) enqueue_spin(queue, spin_iterations);
  spin_iterations = 0;
  cl_event *event = is_timing && !wanted ? &command->event : wanted;
  pthread_mutex_unlock(&lock);
  return event;
}

static cl_int end_command(cl_int status, Command *command, const cl_event *event) {
  if (status != CL_SUCCESS || !event) return status;
  if (event != &command->event) clRetainEvent(command->event = *event);
  pthread_mutex_lock(&lock);
  if (is_timing && command_count++ < MOST_COMMANDS) commands[command_count - 1] = *command;
  else clReleaseEvent(command->event);
  pthread_mutex_unlock(&lock);
  return status;
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint wait_count,
                     const cl_event *waits, cl_event *event) {
  Command command = {.rank = rank};
  for (cl_uint axis = 0; global && axis < rank && axis < 3; axis++) {
    command.global[axis] = global[axis];
    command.local[axis] = local ? local[axis] : 0;
  }
  get_name(kernel, command.name);
  note_kernel(command.name, 1); /* first, since the kernel may end the process */
  event = begin_command(queue, &command, event);
  cl_int status =
      clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, wait_count, waits, event);
  if (status != CL_SUCCESS) note_error("error", status, "A launch", command.name);
  return end_command(status, &command, event);
}

static cl_int launch_task(cl_command_queue queue, cl_kernel kernel, cl_uint wait_count,
                          const cl_event *waits, cl_event *event) {
  size_t one = 1;
  return launch(queue, kernel, 1, NULL, &one, &one, wait_count, waits, event);
}

/* Copies and fills on the device belong to a run's time too. Each takes a queue, five arguments of a
 * pointer's size, and the events. */
#define TIMED_COPY(hook, function, A, B, C, D, E)                                              \
  static cl_int hook(cl_command_queue queue, A a, B b, C c, D d, E e, cl_uint wait_count,      \
                     const cl_event *waits, cl_event *event) {                                 \
    Command command = {.name = #function};                                                     \
    event = begin_command(queue, &command, event);                                             \
    return end_command(function(queue, a, b, c, d, e, wait_count, waits, event), &command, event); \
  }
TIMED_COPY(copy_buffer, clEnqueueCopyBuffer, cl_mem, cl_mem, size_t, size_t, size_t)
TIMED_COPY(fill_buffer, clEnqueueFillBuffer, cl_mem, const void *, size_t, size_t, size_t)
TIMED_COPY(to_image, clEnqueueCopyBufferToImage, cl_mem, cl_mem, size_t, const size_t *, const size_t *)
TIMED_COPY(to_buffer, clEnqueueCopyImageToBuffer, cl_mem, cl_mem, const size_t *, const size_t *, size_t)

void trace_start_timing(const char *source, cl_uint iterations) {
  pthread_mutex_lock(&lock);
  spin_source = source;
  spin_iterations = iterations;
  is_timing = 1;
  pthread_mutex_unlock(&lock);
}

static unsigned long long time_of(cl_event event, cl_uint moment) {
  cl_ulong nanoseconds = 0;
  return clGetEventProfilingInfo(event, moment, sizeof nanoseconds, &nanoseconds, NULL) ? 0 : nanoseconds;
}

const char *trace_stop_timing(void) {
  static char lines[MOST_COMMANDS * (LONGEST_NAME + 200)];
  char *end = lines;
  pthread_mutex_lock(&lock);
  size_t count = command_count;
  command_count = spin_iterations = 0;
  is_timing = 0;
  pthread_mutex_unlock(&lock);
  for (size_t i = 0; i < count && i < MOST_COMMANDS; i++) {
    const Command *command = &commands[i];
    const size_t *global = command->global, *local = command->local;
    clWaitForEvents(1, &command->event);
    end += sprintf(end, "%llu %llu %u %zu %zu %zu %zu %zu %zu %s\n",
                   time_of(command->event, CL_PROFILING_COMMAND_START),
                   time_of(command->event, CL_PROFILING_COMMAND_END), (unsigned)command->rank,
                   global[0], global[1], global[2], local[0], local[1], local[2], command->name);
    clReleaseEvent(command->event);
  }
  *(count > MOST_COMMANDS ? lines : end) = 0; /* a part of a run would give too short a time */
  return lines;
}

/* ---- The functions that the trace takes over ---- */

typedef void (*Function)(void);
static const struct { int place; Function function; } hooks[] = {
    {0, (Function)get_platforms}, {2, (Function)get_devices}, {5, (Function)create_context_from_type},
    {9, (Function)create_queue}, {CREATE_QUEUE_WITH_PROPERTIES, (Function)create_queue_with_properties},
    {30, (Function)build}, {34, (Function)create_kernel}, {35, (Function)create_kernels},
    {59, (Function)launch}, {60, (Function)launch_task},
    {50, (Function)copy_buffer}, {102, (Function)fill_buffer},
    {55, (Function)to_image}, {54, (Function)to_buffer}};

void *traced_function(const char *name, int place) {
  void *address = driver_function(name, place);
  for (size_t i = 0; address && i < sizeof hooks / sizeof *hooks; i++)
    if (hooks[i].place == place) memcpy(&address, &hooks[i].function, sizeof address);
  return address;
}
