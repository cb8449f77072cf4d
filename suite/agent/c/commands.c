/* Carries out the host's commands. It knows no layer and no rule. */
#define _GNU_SOURCE
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"
#include "device.h"

enum { MOST_WORDS = 9, SLOTS = 1 << 16, MOST_STEPS = 1 << 14 };
enum { PIECE = 1 << 20, CHUNK = 1 << 12 };
enum Command {
  LIST = 1, QUERY_DEVICE, QUERY_PLATFORM, OPEN, FORMATS, BUILD, FACTS, NEW_BUFFER, NEW_IMAGE,
  NEW_KERNEL, SET_MEMORY, SET_VALUE, SET_LOCAL, RELEASE, WRITE, FILL, COPY, READ, CHECKSUM,
  START, RUN, TIMED_RUN, ARGUMENTS
};
enum Step { LAUNCH = 1, TO_IMAGE, FROM_IMAGE, COPY_BUFFER };
enum Type { FREE, BUFFER, IMAGE, PROGRAM, KERNEL };

typedef unsigned char byte;
typedef struct { size_t rank, global[3], local[3]; cl_kernel kernel; } Launch;
typedef struct { enum Type type; union { Storage storage; cl_program program; Launch launch; } as; } Slot;

static Slot slots[SLOTS];
static int output, has_pending_copies;
/* The current command. A zero byte follows its payload. */
static uint32_t number;
static uint64_t words[MOST_WORDS];
static byte payload[MOST_PAYLOAD + 1], piece[PIECE], reply[MOST_PAYLOAD];
static size_t payload_size, reply_size;

static void refuse(const char *why) {
  send_frame(output, REFUSED, number, why, strlen(why));
  _exit(2);
}

/* After a failed call the context cannot be trusted. The host starts a new agent. */
static int ok(cl_int status, const char *call) {
  char text[128];
  if (status == CL_SUCCESS) return 1;
  snprintf(text, sizeof text, "%d %s", (int)status, call);
  send_frame(output, FAILED, number, text, strlen(text));
  _exit(1);
}

static uint64_t at_most(uint64_t value, uint64_t limit) {
  if (value > limit) refuse("a number is out of range");
  return value;
}

static size_t size_at(int word) { return (size_t)at_most(words[word], SIZE_MAX); }

static Slot *slot_of(uint64_t index, enum Type type) {
  Slot *slot = &slots[at_most(index, SLOTS - 1)];
  if (slot->type != type) refuse("a slot holds something else");
  return slot;
}

static Slot *new_slot(enum Type type) {
  Slot *slot = slot_of(words[0], FREE);
  slot->type = type;
  return slot;
}

static Storage *buffer_at(uint64_t index) { return &slot_of(index, BUFFER)->as.storage; }

static void put(const void *data, size_t size) {
  at_most(size, sizeof reply - reply_size);
  memcpy(reply + reply_size, data, size);
  reply_size += size;
}

static void put_word(uint64_t word) { put(&word, sizeof word); }

/* Appends the answer that a query has left in `piece`, or nothing if the query failed. */
static void put_answer(cl_int status, const size_t *size) {
  if (status == CL_SUCCESS && *size <= PIECE) put(piece, *size);
}

static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static size_t device_index(void) {
  if (words[0] >= device_count) refuse("there is no such device");
  return (size_t)words[0];
}

static void list_formats(void) {
  static cl_image_format formats[1024];
  cl_uint count, most = sizeof formats / sizeof *formats;
  cl_uint type = words[0] ? CL_MEM_OBJECT_IMAGE2D : CL_MEM_OBJECT_IMAGE1D_BUFFER;
  if (!clGetSupportedImageFormats(context, CL_MEM_READ_WRITE, type, most, formats, &count))
    put(formats, (count < most ? count : most) * sizeof *formats);
}

static void build(void) {
  const char *options = (char *)payload;
  const char *source = options + at_most(strlen(options) + 1, payload_size);
  cl_program *program = &new_slot(PROGRAM)->as.program;
  uint64_t started = nanoseconds();
  cl_int status = build_program(program, source, options);
  size_t size = 0;
  put_word((uint64_t)(int64_t)status);
  put_word(nanoseconds() - started);
  put_answer(status ? clGetProgramBuildInfo(*program, device, CL_PROGRAM_BUILD_LOG, PIECE, piece, &size)
                    : clGetProgramInfo(*program, CL_PROGRAM_KERNEL_NAMES, PIECE, piece, &size),
             &size);
}

static void describe_kernel(void) {
  cl_int status;
  cl_kernel kernel = clCreateKernel(slot_of(words[0], PROGRAM)->as.program, (char *)payload, &status);
  cl_uint arguments = 0;
  size_t group = 0;
  cl_ulong local = 0;
  if (status == CL_SUCCESS) {
    ok(clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof arguments, &arguments, NULL), "clGetKernelInfo");
    ok(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof group, &group, NULL),
       "clGetKernelWorkGroupInfo");
    ok(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local, &local, NULL),
       "clGetKernelWorkGroupInfo");
    clReleaseKernel(kernel);
  }
  put_word((uint64_t)(int64_t)status);
  put_word(arguments);
  put_word(group);
  put_word(local);
}

/* The reply is empty unless the driver describes every argument. */
static void describe_arguments(void) {
  cl_int status;
  cl_kernel kernel = clCreateKernel(slot_of(words[0], PROGRAM)->as.program, (char *)payload, &status);
  cl_uint count = 0, address, access, i;
  char name[256], type[256], line[600];
  if (status) return;
  status = clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
  for (i = 0; i < count && !status; i++) {
    status = clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof address, &address, NULL) ||
             clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_ACCESS_QUALIFIER, sizeof access, &access, NULL) ||
             clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_NAME, sizeof name, name, NULL) ||
             clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_TYPE_NAME, sizeof type, type, NULL);
    if (!status) put(line, (size_t)sprintf(line, "%u %u %.255s %.255s\n", address, access, name, type));
  }
  if (status) reply_size = 0;
  clReleaseKernel(kernel);
}

static void new_image(void) {
  cl_image_format format;
  format.order = (cl_uint)words[1];
  format.type = (cl_uint)words[2];
  make_image(&new_slot(IMAGE)->as.storage, format, size_at(3), size_at(4), size_at(5));
}

static void new_kernel(void) {
  cl_program program = slot_of(words[1], PROGRAM)->as.program;
  Launch *launch = &new_slot(KERNEL)->as.launch;
  cl_int status;
  int i;
  launch->rank = (size_t)at_most(words[2], 3);
  for (i = 0; i < 3; i++) {
    launch->global[i] = size_at(3 + i);
    launch->local[i] = size_at(6 + i);
  }
  launch->kernel = clCreateKernel(program, (char *)payload, &status);
  ok(status, "clCreateKernel");
}

static void set_argument(size_t size, const void *value) {
  cl_kernel kernel = slot_of(words[0], KERNEL)->as.launch.kernel;
  ok(clSetKernelArg(kernel, (cl_uint)words[1], size, value), "clSetKernelArg");
}

static void release(void) {
  Slot *slot = &slots[at_most(words[0], SLOTS - 1)];
  if (slot->type == BUFFER || slot->type == IMAGE) release_storage(&slot->as.storage);
  if (slot->type == PROGRAM) clReleaseProgram(slot->as.program);
  if (slot->type == KERNEL) clReleaseKernel(slot->as.launch.kernel);
  memset(slot, 0, sizeof *slot);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void fill(void) {
  size_t start = size_at(1), left = size_at(2), count;
  memset(piece, (byte)words[3], smaller(left, PIECE));
  for (; (count = smaller(left, PIECE)); start += count, left -= count)
    write_bytes(buffer_at(words[0]), start, count, piece);
}

static void checksum(void) {
  size_t start = size_at(1), left = size_at(2), count;
  uint32_t crc = 0;
  for (; (count = smaller(left, PIECE)); start += count, left -= count) {
    read_bytes(buffer_at(words[0]), start, count, piece);
    crc = crc_of(crc, piece, count);
  }
  put_word(crc);
}

/* The payload holds the checksums that the host expects, one for each chunk. The reply has a byte
 * for each chunk, 1 if its checksum is another or is missing, and then those chunks. */
static void read_differences(void) {
  size_t count = (size_t)at_most(words[2], PIECE), at;
  read_bytes(buffer_at(words[0]), size_at(1), count, piece);
  for (at = 0; at < count; at += CHUNK) {
    uint32_t crc = crc_of(0, piece + at, smaller(count - at, CHUNK));
    size_t place = at / CHUNK * sizeof crc;
    byte differs = place + sizeof crc > payload_size || memcmp(&crc, payload + place, sizeof crc);
    put(&differs, 1);
  }
  for (at = 0; at < count; at += CHUNK)
    if (reply[at / CHUNK]) put(piece + at, smaller(count - at, CHUNK));
}

/* Returns 1 if the step is timed. Only then is `event` set. */
static int enqueue_step(const uint64_t *step, cl_event *event) {
  const Launch *launch;
  switch (step[0]) {
  case LAUNCH:
    launch = &slot_of(step[1], KERNEL)->as.launch;
    return launch_kernel(launch->kernel, launch->rank, launch->global, launch->local, event);
  case COPY_BUFFER:
    return copy_bytes(buffer_at(step[1])->inner, 0, buffer_at(step[2])->inner, 0,
                      (size_t)at_most(step[3], SIZE_MAX), event);
  case TO_IMAGE:
  case FROM_IMAGE:
    copy_image(&slot_of(step[1], IMAGE)->as.storage, buffer_at(step[2]), step[0] == TO_IMAGE);
    return 0;
  default:
    refuse("a step is unknown");
    return 0;
  }
}

static void put_spans(const cl_event *events, size_t count) {
  size_t size_without_spans = reply_size, i;
  cl_ulong times[2];
  for (i = 0; i < count; i++) {
    if (clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_START, 8, &times[0], NULL) ||
        clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, 8, &times[1], NULL)) {
      reply_size = size_without_spans;
      return;
    }
    put(times, sizeof times);
  }
}

static void run(enum Command command) {
  static cl_event events[MOST_STEPS];
  uint64_t step[4], started;
  size_t steps = (size_t)at_most(payload_size / sizeof step, MOST_STEPS), count = 0, i;
  /* An upload's copies must end before the clock starts. */
  if (has_pending_copies) ok(clFinish(queue), "clFinish");
  has_pending_copies = 0;
  started = nanoseconds();
  for (i = 0; i < steps; i++) {
    memcpy(step, payload + i * sizeof step, sizeof step);
    count += (size_t)enqueue_step(step, &events[count]);
  }
  if (command != START && count) ok(clWaitForEvents(1, &events[count - 1]), "clWaitForEvents");
  if (command == TIMED_RUN) {
    put_word(nanoseconds() - started);
    put_spans(events, count);
  }
  if (command != START) ok(clFinish(queue), "clFinish");
  for (i = 0; i < count; i++) clReleaseEvent(events[i]);
}

/* Returns whether the command has a reply. */
static int carry_out(uint32_t command) {
  size_t size = 0;
  if (command > OPEN && !queue) refuse("no device is open");
  switch (command) {
  case LIST:
    put_word(device_count);
    return 1;
  case QUERY_DEVICE:
    put_answer(clGetDeviceInfo(devices[device_index()], (cl_uint)words[1], PIECE, piece, &size), &size);
    return 1;
  case QUERY_PLATFORM:
    put_answer(clGetPlatformInfo(platform_of[device_index()], (cl_uint)words[1], PIECE, piece, &size), &size);
    return 1;
  case OPEN:
    if (queue) refuse("a device is open already");
    open_device(device_index(), CL_QUEUE_PROFILING_ENABLE);
    return 1;
  case FORMATS: list_formats(); return 1;
  case BUILD: build(); return 1;
  case FACTS: describe_kernel(); return 1;
  case ARGUMENTS: describe_arguments(); return 1;
  case NEW_BUFFER:
    size = (size_t)at_most(words[2], PIECE);
    make_buffer(&new_slot(BUFFER)->as.storage, (size_t)at_most(words[1], SIZE_MAX - 2 * size), size);
    return 0;
  case NEW_IMAGE: new_image(); return 0;
  case NEW_KERNEL: new_kernel(); return 0;
  case SET_MEMORY:
    set_argument(sizeof(cl_mem), &slot_of(words[2], words[3] ? IMAGE : BUFFER)->as.storage.inner);
    return 0;
  case SET_VALUE: set_argument(payload_size, payload); return 0;
  case SET_LOCAL: set_argument(size_at(2), NULL); return 0;
  case RELEASE: release(); return 0;
  case WRITE: write_bytes(buffer_at(words[0]), size_at(1), payload_size, payload); return 0;
  case FILL: fill(); return 0;
  case COPY:
    has_pending_copies = copy_bytes(buffer_at(words[0])->whole, size_at(1), buffer_at(words[2])->whole,
                                    size_at(3), size_at(4), NULL);
    return 0;
  case READ: read_differences(); return 1;
  case CHECKSUM: checksum(); return 1;
  case START:
  case RUN:
  case TIMED_RUN: run((enum Command)command); return command == TIMED_RUN;
  default: refuse("a command is unknown"); return 0;
  }
}

void serve(int input, int frames, const char *driver_path) {
  struct { uint16_t command, word_count; uint32_t payload_size; } head;
  const char *problem;
  output = frames;
  if ((problem = load_driver(driver_path))) refuse(problem);
  list_devices();
  while (read_command(input, &head, sizeof head)) {
    number++;
    memset(words, 0, sizeof words);
    payload_size = (size_t)at_most(head.payload_size, MOST_PAYLOAD);
    if (!read_command(input, words, (size_t)at_most(head.word_count, MOST_WORDS) * sizeof *words) ||
        !read_command(input, payload, payload_size))
      break;
    payload[payload_size] = 0;
    reply_size = 0;
    if (carry_out(head.command)) send_frame(output, REPLY, number, reply, reply_size);
  }
  /* A host that still listens must not take this end for the driver's crash. */
  send_frame(output, CUT_OFF, number, "", 0);
}
