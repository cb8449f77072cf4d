/* Carries out the host's commands. A command has 64-bit arguments, `words`, and a payload; protocol.py
 * lists both. The host names each OpenCL object by its slot, an index into `slots`. Kernels get the
 * `inner` part of a buffer; the `whole` includes the margins around it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"
#include "clquant_bridge.h"
#include "device.h"
#include "trace.h"

enum { MOST_WORDS = 9, SLOTS = 1 << 16, MOST_STEPS = 1 << 14 };
enum { PIECE = 1 << 20 }; /* the most bytes of one transfer to or from the device */
enum { MOST_LOG_NOTES = 1000, LONGEST_NOTE = 1 << 15 }; /* the first for each command */
enum { CHUNK = 1 << 12 }; /* READ compares one checksum for each CHUNK bytes of a piece */
enum Command {
  LIST = 1, QUERY_DEVICE, QUERY_PLATFORM, OPEN, FORMATS, BUILD, KERNEL_FACTS, NEW_BUFFER, NEW_IMAGE,
  NEW_KERNEL, SET_MEMORY, SET_VALUE, SET_LOCAL, RELEASE, WRITE, FILL, COPY, READ, CHECKSUM,
  START, RUN, TIMED_RUN, /* each enqueues a list of steps; only START does not wait for their end */
  OPEN_BRIDGE, SUPPORTS, LIBRARIES, PREPARE_CASE, WRITE_TENSOR, READ_TENSOR, RUN_CASE, TIME_CASE,
  FORGET_LAUNCHES, EVICT_HOST, EVICT_BY_BRIDGE
};
enum StepKind { LAUNCH = 1, TO_IMAGE, FROM_IMAGE, COPY_BUFFER };
typedef struct { uint64_t kind, slot, buffer_slot, bytes; } Step; /* slot: a kernel, image or source */
enum Type { FREE, STORAGE, PROGRAM, KERNEL };

typedef unsigned char byte;
typedef struct { enum Type type; union { Storage storage; cl_program program; Launch launch; } as; } Slot;

static Slot slots[SLOTS];
static int output;             /* the pipe to the parent process */
static int has_pending_copies; /* a COPY command may still be running on the device */
/* The current command. A zero byte follows its payload. */
static uint32_t command_number;
static uint64_t words[MOST_WORDS];
static byte payload[MOST_PAYLOAD + 1], reply[MOST_PAYLOAD];
static byte scratch[PIECE]; /* holds a transfer's bytes, or the result of a clGet*Info query */
static size_t payload_size, reply_size, info_size;

static unsigned log_notes;

static void send_to_parent(enum Kind kind, const void *data, size_t size) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* a runtime's threads send notes */
  pthread_mutex_lock(&lock);
  send_frame(output, kind, command_number, data, size);
  pthread_mutex_unlock(&lock);
}

void send_note(const char *kind, const char *text) {
  char note[LONGEST_NOTE];
  /* Endless logging would look like progress to the host, and hide a hang. */
  int is_logging = !strcmp(kind, "log") || !strcmp(kind, "error") || !strcmp(kind, "declare");
  if (is_logging && __sync_add_and_fetch(&log_notes, 1) > MOST_LOG_NOTES) return;
  snprintf(note, sizeof note, "%s %s", kind, text);
  send_to_parent(NOTE, note, strlen(note));
}

void refuse(const char *why) {
  send_to_parent(REFUSED, why, strlen(why));
  _exit(2);
}

cl_device_id chosen_device(void) { return device; }

/* After a failed call the context cannot be trusted. The host starts a new agent. */
static void check(cl_int status, const char *call) {
  char text[128];
  if (status == CL_SUCCESS) return;
  snprintf(text, sizeof text, "%d %s", (int)status, call);
  send_to_parent(FAILED, text, strlen(text));
  _exit(1);
}

static uint64_t require_at_most(uint64_t value, uint64_t limit) {
  if (value > limit) refuse("a number is out of range");
  return value;
}

static size_t size_in_word(int word) { return (size_t)require_at_most(words[word], SIZE_MAX); }

static Slot *slot_of(uint64_t index, enum Type type) {
  Slot *slot = &slots[require_at_most(index, SLOTS - 1)];
  if (slot->type != type) refuse("a slot holds something else");
  return slot;
}

static Slot *new_slot(enum Type type) {
  Slot *slot = slot_of(words[0], FREE);
  slot->type = type;
  return slot;
}

static Storage *storage_at(uint64_t index) { return &slot_of(index, STORAGE)->as.storage; }

static void add_to_reply(const void *data, size_t size) {
  require_at_most(size, sizeof reply - reply_size);
  memcpy(reply + reply_size, data, size);
  reply_size += size;
}

static void put_word(uint64_t word) { add_to_reply(&word, sizeof word); }

/* INFO_OUT is the last three arguments of a clGet*Info call. This appends that call's result, if any. */
#define INFO_OUT sizeof scratch, scratch, &info_size
static void put_info(cl_int status) {
  if (status == CL_SUCCESS && info_size <= PIECE) add_to_reply(scratch, info_size);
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
    add_to_reply(formats, (count < most ? count : most) * sizeof *formats);
}

static void build(void) {
  const char *options = (char *)payload;
  const char *source = options + require_at_most(strlen(options) + 1, payload_size);
  cl_program *program = &new_slot(PROGRAM)->as.program;
  uint64_t started = nanoseconds();
  cl_int status = build_program(program, source, options);
  put_word((uint64_t)(int64_t)status);
  put_word(nanoseconds() - started);
  if (status) put_info(clGetProgramBuildInfo(*program, device, CL_PROGRAM_BUILD_LOG, INFO_OUT));
  else put_info(clGetProgramInfo(*program, CL_PROGRAM_KERNEL_NAMES, INFO_OUT));
}

/* Appends a line about one parameter of the kernel, if the driver describes it. */
static void put_parameter(cl_kernel kernel, cl_uint index) {
  cl_uint address, access;
  char name[256], type[256], line[600];
  if (!clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof address, &address, NULL) &&
      !clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER, sizeof access, &access, NULL) &&
      !clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_NAME, sizeof name, name, NULL) &&
      !clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_TYPE_NAME, sizeof type, type, NULL))
    add_to_reply(line, (size_t)sprintf(line, "%u %u %.255s %.255s\n", address, access, name, type));
}

static void describe_kernel(void) {
  cl_int status;
  cl_kernel kernel = clCreateKernel(slot_of(words[0], PROGRAM)->as.program, (char *)payload, &status);
  cl_uint arguments = 0, wants_parameters = words[1] != 0;
  size_t group = 0;
  cl_ulong local = 0;
  if (status == CL_INVALID_KERNEL_NAME) return;
  check(status, "clCreateKernel");
  CALL(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS, sizeof arguments, &arguments, NULL);
  CALL(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof group, &group, NULL);
  CALL(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local, &local, NULL);
  put_word(arguments);
  put_word(group);
  put_word(local);
  for (cl_uint i = 0; wants_parameters && i < arguments; i++) put_parameter(kernel, i);
  clReleaseKernel(kernel);
}

static void new_buffer(void) {
  size_t margin = (size_t)require_at_most(words[2], PIECE), most = SIZE_MAX - 2 * margin;
  make_buffer(&new_slot(STORAGE)->as.storage, (size_t)require_at_most(words[1], most), margin);
}

static void new_image(void) {
  cl_image_format format = {.order = (cl_uint)words[1], .type = (cl_uint)words[2]};
  make_image(&new_slot(STORAGE)->as.storage, format, size_in_word(3), size_in_word(4), size_in_word(5));
}

static void new_kernel(void) {
  cl_program program = slot_of(words[1], PROGRAM)->as.program;
  Launch launch = {.rank = (cl_uint)require_at_most(words[2], 3),
                   .global = {size_in_word(3), size_in_word(4), size_in_word(5)},
                   .local = {size_in_word(6), size_in_word(7), size_in_word(8)}};
  CREATE(launch.kernel, clCreateKernel, program, (char *)payload);
  new_slot(KERNEL)->as.launch = launch;
}

static void set_argument(size_t size, const void *value) {
  CALL(clSetKernelArg, slot_of(words[0], KERNEL)->as.launch.kernel, (cl_uint)words[1], size, value);
}

static void release(void) {
  Slot *slot = &slots[require_at_most(words[0], SLOTS - 1)];
  if (slot->type == STORAGE) release_storage(&slot->as.storage);
  if (slot->type == PROGRAM) clReleaseProgram(slot->as.program);
  if (slot->type == KERNEL) clReleaseKernel(slot->as.launch.kernel);
  memset(slot, 0, sizeof *slot);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* For FILL, CHECKSUM and READ, word 0 is a buffer's slot, word 1 the first byte and word 2 the count of
 * bytes. size_in_word(n) is word n as a size_t, and `left` counts the bytes that remain. */
static void fill(void) {
  size_t start = size_in_word(1), left = size_in_word(2), count;
  memset(scratch, (byte)words[3], smaller(left, PIECE)); /* word 3 is the value to fill with */
  for (; (count = smaller(left, PIECE)); start += count, left -= count)
    write_bytes(storage_at(words[0]), start, count, scratch);
}

static void checksum(void) {
  size_t start = size_in_word(1), left = size_in_word(2), count;
  uint32_t crc = 0;
  for (; (count = smaller(left, PIECE)); start += count, left -= count) {
    read_bytes(storage_at(words[0]), start, count, scratch);
    crc = crc_of(crc, scratch, count);
  }
  put_word(crc);
}

/* The payload holds the checksums that the host expects, one for each chunk. The reply has a byte
 * for each chunk, 1 if the host's checksum is wrong or missing, and then the chunks with a 1. */
static void read_differences(void) {
  size_t count = (size_t)require_at_most(words[2], PIECE);
  read_bytes(storage_at(words[0]), size_in_word(1), count, scratch);
  for (size_t at = 0; at < count; at += CHUNK) {
    uint32_t crc = crc_of(0, scratch + at, smaller(count - at, CHUNK));
    size_t place = at / CHUNK * sizeof crc; /* of this chunk's checksum in the payload, if it has one */
    byte differs = place + sizeof crc > payload_size || memcmp(&crc, payload + place, sizeof crc);
    add_to_reply(&differs, 1);
  }
  for (size_t at = 0; at < count; at += CHUNK) /* reply[n] now says whether chunk n differs */
    if (reply[at / CHUNK]) add_to_reply(scratch + at, smaller(count - at, CHUNK));
}

/* Returns how many events it has set: 1, or 0 for an image's copy, whose time is not reported. */
static int enqueue_step(Step step, cl_event *event) {
  if (step.kind == TO_IMAGE || step.kind == FROM_IMAGE) {
    copy_image(storage_at(step.slot), storage_at(step.buffer_slot), step.kind == TO_IMAGE);
    return 0;
  }
  if (step.kind == LAUNCH) enqueue_launch(&slot_of(step.slot, KERNEL)->as.launch, event);
  else if (step.kind == COPY_BUFFER)
    copy_bytes(storage_at(step.slot)->inner, 0, storage_at(step.buffer_slot)->inner, 0,
               (size_t)require_at_most(step.bytes, SIZE_MAX), event);
  else refuse("a step is unknown");
  return 1;
}

/* Appends each event's start and end, or nothing unless the driver has all of them. */
static void put_spans(const cl_event *events, size_t count) {
  static cl_ulong spans[MOST_STEPS][2];
  for (size_t i = 0; i < count; i++)
    if (clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_START, 8, &spans[i][0], NULL) ||
        clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, 8, &spans[i][1], NULL))
      return;
  add_to_reply(spans, count * sizeof *spans);
}

static void run(enum Command command) {
  static cl_event events[MOST_STEPS];
  Step step;
  size_t steps = (size_t)require_at_most(payload_size / sizeof step, MOST_STEPS), event_count = 0;
  if (has_pending_copies) CALL(clFinish, queue); /* an upload must end before the clock starts */
  has_pending_copies = 0;
  uint64_t started = nanoseconds();
  for (size_t i = 0; i < steps; i++) {
    memcpy(&step, payload + i * sizeof step, sizeof step);
    event_count += (size_t)enqueue_step(step, &events[event_count]);
  }
  int waits = command != START; /* START lets the next run queue up behind this one */
  if (waits && event_count) CALL(clWaitForEvents, 1, &events[event_count - 1]);
  if (command == TIMED_RUN) {
    put_word(nanoseconds() - started);
    put_spans(events, event_count);
  }
  if (waits) CALL(clFinish, queue);
  for (size_t i = 0; i < event_count; i++) clReleaseEvent(events[i]);
}

/* A bridge's data pass through a buffer on the device, so that they travel like any other tensor's.
 * Word 0 is that buffer's slot, word 1 the count of bytes, and word 2 the index of a tensor. */
static int transfer(enum Command command) { /* returns the bridge's status */
  size_t size = (size_t)require_at_most(words[1], storage_at(words[0])->size);
  void *data = calloc(size ? size : 1, 1);
  int status;
  if (!data) return CLQUANT_NO_MEMORY;
  if (size && command != READ_TENSOR) read_bytes(storage_at(words[0]), 0, size, data);
  if (command == PREPARE_CASE) return prepare_case(data, size);
  status = command == READ_TENSOR ? read_tensor(words[2], data, size) : write_tensor(words[2], data, size);
  if (size && command == READ_TENSOR) write_bytes(storage_at(words[0]), 0, size, data);
  free(data);
  return status;
}

static void time_case(void) {
  trace_start_timing((char *)payload, (cl_uint)words[0]);
  uint64_t started = nanoseconds();
  put_word((uint64_t)run_case());
  put_word(nanoseconds() - started);
  const char *commands = trace_stop_timing();
  add_to_reply(commands, strlen(commands));
}

static void evict_host(void) {
  enum { CACHE_LINE = 64, MOST_BYTES = 1 << 30 };
  static volatile byte *other_data;
  static size_t size;
  size_t wanted = words[0] < MOST_BYTES ? (size_t)words[0] : MOST_BYTES;
  if (!other_data && (other_data = malloc(wanted)))
    memset((void *)other_data, 1, size = wanted); /* unwritten pages share their memory */
  for (size_t at = 0; at < size; at += CACHE_LINE) (void)other_data[at];
}

static int carry_out(uint32_t command) { /* returns whether the command has a reply */
  if (command > OPEN && !queue) refuse("no device is open"); /* LIST, the queries and OPEN need none */
  switch (command) {
  case LIST: put_word(device_count); return 1;
  case QUERY_DEVICE:
    put_info(clGetDeviceInfo(devices[device_index()], (cl_uint)words[1], INFO_OUT));
    return 1;
  case QUERY_PLATFORM:
    put_info(clGetPlatformInfo(platform_of[device_index()], (cl_uint)words[1], INFO_OUT));
    return 1;
  case OPEN:
    if (queue) refuse("a device is open already");
    open_device(device_index(), CL_QUEUE_PROFILING_ENABLE);
    return 1;
  case FORMATS: list_formats(); return 1;
  case BUILD: build(); return 1;
  case KERNEL_FACTS: describe_kernel(); return 1;
  case NEW_BUFFER: new_buffer(); return 0;
  case NEW_IMAGE: new_image(); return 0;
  case NEW_KERNEL: new_kernel(); return 0;
  case SET_MEMORY: set_argument(sizeof(cl_mem), &storage_at(words[2])->inner); return 0;
  case SET_VALUE: set_argument(payload_size, payload); return 0;
  case SET_LOCAL: set_argument(size_in_word(2), NULL); return 0;
  case RELEASE: release(); return 0;
  case WRITE: write_bytes(storage_at(words[0]), size_in_word(1), payload_size, payload); return 0;
  case FILL: fill(); return 0;
  case COPY: /* words: source, its start, target, its start, count of bytes */
    copy_bytes(storage_at(words[0])->whole, size_in_word(1), storage_at(words[2])->whole,
               size_in_word(3), size_in_word(4), NULL);
    has_pending_copies = 1; /* the next run waits for the copy, so that the copy is not timed */
    return 0;
  case READ: read_differences(); return 1;
  case CHECKSUM: checksum(); return 1;
  case START:
  case RUN:
  case TIMED_RUN: run((enum Command)command); return command == TIMED_RUN;
  case OPEN_BRIDGE: put_word((uint64_t)open_bridge((char *)payload, payload_size)); return 1;
  case SUPPORTS: put_word((uint64_t)bridge_supports((char *)payload)); return 1;
  case LIBRARIES: note_libraries(); return 1;
  case PREPARE_CASE:
  case WRITE_TENSOR:
  case READ_TENSOR: put_word((uint64_t)transfer((enum Command)command)); return 1;
  case RUN_CASE: put_word((uint64_t)run_case()); return 1;
  case TIME_CASE: time_case(); return 1;
  case FORGET_LAUNCHES: trace_forget_launches(); return 0;
  case EVICT_HOST: evict_host(); return 0;
  case EVICT_BY_BRIDGE: put_word((uint64_t)evict_by_bridge(size_in_word(0))); return 1;
  default: refuse("a command is unknown"); return 0;
  }
}

void serve(int input, int to_parent, const char *driver_path) {
  struct { uint16_t command, word_count; uint32_t payload_size; } head;
  const char *problem = load_driver(driver_path);
  output = to_parent;
  if (problem) refuse(problem);
  list_devices();
  while (read_command(input, &head, sizeof head)) {
    command_number++;
    memset(words, 0, sizeof words);
    payload_size = (size_t)require_at_most(head.payload_size, MOST_PAYLOAD);
    if (!read_command(input, words, (size_t)require_at_most(head.word_count, MOST_WORDS) * sizeof *words) ||
        !read_command(input, payload, payload_size))
      break;
    payload[payload_size] = 0;
    reply_size = info_size = log_notes = 0;
    if (carry_out(head.command)) send_to_parent(REPLY, reply, reply_size);
  }
  send_to_parent(CUT_OFF, "", 0); /* so the host does not take this for a crash */
}
