/* Runs the cases in cases.txt and judges them. See README.txt.
 *
 * The commands consist of words that white space separates:
 *   case NAME exact|permitted ... end        one case; `exact` fails on any difference
 *   buffer NAME FILE BYTE                    a new buffer between two guards of that byte
 *   image NAME ORDER TYPE BYTES WIDTH HEIGHT  a new image; a height of 0 makes a 1D one
 *   to_image IMAGE BUFFER | from_image IMAGE BUFFER
 *   kernel PROGRAM SOURCE OPTIONS ENTRY      PROGRAM numbers the build. The arguments follow:
 *     memory NAME | value HEX | local BYTES
 *   launch RANK GLOBAL... LOCAL...           a local size of 0 leaves it to the driver
 *   output NAME TYPE BITS TABLE EXPECTED ALLOWED WRITABLE OFFSET RANK (SIZE STRIDE)...
 *     judges a buffer by four files: each code's float value, the reference's elements, the
 *     intervals that the rules accept, and a mask of the bytes that a kernel may overwrite
 *   unchanged NAME | guards NAME             checks that a buffer, or just its guards, is intact
 */
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#define LINKED_OPENCL
#include "device.h"

enum { GUARD = 65536, WORD_BYTES = 512 }; /* the bytes of a guard, and the room for one word */
enum { MOST_BUFFERS = 64, MOST_AXES = 64, MOST_PROGRAMS = 1 << 16, MOST_ERRORS_SHOWN = 5 };
enum Verdict { EXACT, PERMITTED, FAIL };

typedef unsigned char byte;
typedef struct { uint64_t index; float low, high; } Allowed; /* NaN bounds accept a NaN */
typedef struct { char name[WORD_BYTES]; byte *initial; Storage storage; } Buffer;
typedef struct { char path[WORD_BYTES]; void *data; size_t size; } File;
/* A type of up to 16 bits comes with a table of its codes' values. */
typedef struct { char name[WORD_BYTES]; size_t bits, size; float *table; } Type;

static FILE *script;
static cl_program programs[MOST_PROGRAMS];
static Buffer buffers[MOST_BUFFERS];
static Launch launch;
static cl_uint next_argument_index;
static enum Verdict verdict;
static jmp_buf on_failed_call;

static void quit(const char *message, const char *subject) {
  fprintf(stderr, "%s%s\n", message, subject);
  exit(2);
}

static void check(cl_int status, const char *call) {
  if (status == CL_SUCCESS) return;
  printf("  %s failed with status %d\n", call, status);
  longjmp(on_failed_call, 1);
}

static void *allocate(size_t size) {
  void *memory = calloc(size + 1, 1); /* the extra byte ends a text */
  if (!memory) quit("out of memory", "");
  return memory;
}

static int next_word(char *word) { return fscanf(script, "%511s", word) == 1; }

static char *read_word(char *word) {
  if (!next_word(word)) quit("cases.txt ends too early", "");
  return word;
}

static size_t read_number(void) {
  char word[WORD_BYTES];
  return (size_t)strtoull(read_word(word), NULL, 10);
}

/* Reads the file that the next word names. */
static File read_named_file(void) {
  File file;
  FILE *stream = fopen(read_word(file.path), "rb");
  if (!stream || fseek(stream, 0, SEEK_END)) quit("cannot read ", file.path);
  file.size = (size_t)ftell(stream);
  file.data = allocate(file.size);
  rewind(stream);
  if (fread(file.data, 1, file.size, stream) != file.size) quit("cannot read ", file.path);
  fclose(stream);
  return file;
}

/* The buffer with the next word's name, or else a free slot for it. */
static Buffer *named_buffer(void) {
  char name[WORD_BYTES];
  int i = 0;
  read_word(name);
  while (buffers[i].name[0] && strcmp(buffers[i].name, name))
    if (++i == MOST_BUFFERS) quit("too many buffers at ", name);
  strcpy(buffers[i].name, name);
  return &buffers[i];
}

static void release(Buffer *buffer) {
  release_storage(&buffer->storage);
  free(buffer->initial);
  buffer->initial = NULL;
}

static void load_buffer(void) {
  Buffer *buffer = named_buffer();
  File file = read_named_file();
  int guard_byte = (int)read_number();
  size_t total = file.size + 2 * GUARD;
  release(buffer);
  buffer->initial = memset(allocate(total), guard_byte, total);
  memcpy(buffer->initial + GUARD, file.data, file.size);
  free(file.data);
  make_buffer(&buffer->storage, file.size, GUARD);
  write_bytes(&buffer->storage, 0, total, buffer->initial);
}

static void new_image(void) {
  Buffer *image = named_buffer();
  cl_uint order = (cl_uint)read_number(), type = (cl_uint)read_number();
  size_t size = read_number(), width = read_number(), height = read_number();
  release(image);
  make_image(&image->storage, (cl_image_format){order, type}, size, width, height);
}

static void move_pixels(int to_image) {
  const Buffer *image = named_buffer();
  copy_image(&image->storage, &named_buffer()->storage, to_image);
}

static cl_program build(const File *source, const File *options) {
  cl_program program;
  cl_int status = build_program(&program, source->data, options->data);
  size_t size = 0;
  if (status != CL_SUCCESS) {
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = allocate(size);
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    printf("  %s with %s:\n%s\n", source->path, (char *)options->data, log);
    free(log);
  }
  check(status, "clBuildProgram");
  return program;
}

static void make_kernel(void) {
  char entry[WORD_BYTES];
  size_t program = read_number();
  File source = read_named_file(), options = read_named_file();
  if (program >= MOST_PROGRAMS) quit("too many programs at ", source.path);
  if (!programs[program]) programs[program] = build(&source, &options);
  free(source.data);
  free(options.data);
  if (launch.kernel) clReleaseKernel(launch.kernel);
  CREATE(launch.kernel, clCreateKernel, programs[program], read_word(entry));
  next_argument_index = 0;
}

static void set_argument(size_t size, const void *value) {
  CALL(clSetKernelArg, launch.kernel, next_argument_index++, size, value);
}

static void set_value(void) {
  char hex[WORD_BYTES];
  byte value[WORD_BYTES / 2];
  size_t size = 0;
  read_word(hex);
  while (hex[2 * size] && sscanf(hex + 2 * size, "%2hhx", &value[size]) == 1) size++;
  set_argument(size, value);
}

static void run_kernel(void) {
  launch.rank = (cl_uint)read_number();
  if (launch.rank < 1 || launch.rank > 3) quit("cases.txt has a launch of a wrong rank", "");
  for (cl_uint i = 0; i < launch.rank; i++) launch.global[i] = read_number();
  for (cl_uint i = 0; i < launch.rank; i++) launch.local[i] = read_number();
  enqueue_launch(&launch, NULL);
  CALL(clFinish, queue);
}

static byte *read_back(const Buffer *buffer) {
  size_t total = buffer->storage.size + 2 * GUARD;
  byte *contents = allocate(total);
  read_bytes(&buffer->storage, 0, total, contents);
  return contents;
}

/* Compares `contents` with the initial bytes, and frees it. `inside` is the message for a change
 * between the guards, or NULL if such a change is allowed. */
static void check_untouched(const Buffer *buffer, byte *contents, const char *inside) {
  const size_t size = buffer->storage.size;
  const size_t starts[] = {0, GUARD, GUARD + size}, sizes[] = {GUARD, size, GUARD};
  const char *faults[] = {"wrote before the start", inside, "wrote past the end"};
  for (int i = 0; i < 3; i++)
    if (faults[i] && memcmp(contents + starts[i], buffer->initial + starts[i], sizes[i])) {
      printf("  %s: %s\n", buffer->name, faults[i]);
      verdict = FAIL;
    }
  free(contents);
}

/* The value of the element that starts `shift` bits into `at`. */
static double value_at(const byte *at, size_t shift, const Type *type) {
  union { uint32_t code; int32_t integer; float real; } value = {0};
  memcpy(&value, at, type->size);
  if (type->bits <= 16) return type->table[value.code >> shift & ((1u << type->bits) - 1)];
  if (!strcmp(type->name, "float32")) return value.real;
  return strcmp(type->name, "int32") ? (double)value.code : (double)value.integer;
}

static void check_output(void) {
  Buffer *buffer = named_buffer();
  Type type;
  read_word(type.name);
  type.bits = read_number();
  type.size = (type.bits + 7) / 8;
  type.table = read_named_file().data;
  File expected = read_named_file(), intervals = read_named_file(), writable = read_named_file();
  const Allowed *interval = intervals.data, *end = interval + intervals.size / sizeof *interval;
  size_t offset = read_number(), rank = read_number(), shape[MOST_AXES], strides[MOST_AXES];
  size_t count = expected.size / type.size, differing = 0, refused = 0;
  byte *contents = read_back(buffer);
  if (rank > MOST_AXES) quit("cases.txt has an output of a wrong rank", "");
  for (size_t axis = 0; axis < rank; axis++) {
    shape[axis] = read_number();
    strides[axis] = read_number();
  }
  for (size_t i = 0; i < count; i++) {
    size_t at = GUARD + offset, rest = i;
    if (type.bits < 8) at += i * type.bits / 8; /* such codes are packed flat, low bits first */
    else
      for (int axis = (int)rank - 1; axis >= 0; axis--) {
        at += rest % shape[axis] * strides[axis]; /* the strides are in bytes */
        rest /= shape[axis];
      }
    double got = value_at(contents + at, i * type.bits % 8, &type);
    double wanted = value_at((byte *)expected.data + i * type.size, 0, &type);
    int accepted = 0;
    /* Undoes the write of each element once it is judged, so that only stray writes remain. */
    int is_last_in_byte = (i + 1) * type.bits % 8 == 0 || i + 1 == count;
    if (is_last_in_byte) memcpy(contents + at, buffer->initial + at, type.size);
    for (; interval < end && interval->index == i; interval++) /* the intervals of element i */
      if (isnan(got)) accepted |= isnan(interval->low) != 0; /* only NaN bounds accept a NaN */
      else accepted |= got >= interval->low && got <= interval->high;
    if (got == wanted || (isnan(got) && isnan(wanted))) continue;
    differing++;
    if (!accepted && refused++ < MOST_ERRORS_SHOWN)
      printf("  %s[%lu]: got %.9g, expected %.9g\n", buffer->name, (unsigned long)i, got, wanted);
  }
  if (differing) {
    printf("  %s: %lu of %lu elements differ, %lu beyond what the rules allow\n", buffer->name,
           (unsigned long)differing, (unsigned long)count, (unsigned long)refused);
    if (verdict != FAIL) verdict = refused ? FAIL : PERMITTED;
  }
  for (size_t i = 0; i < writable.size; i++) /* undoes the writes to padding, which are allowed */
    if (((byte *)writable.data)[i]) contents[GUARD + i] = buffer->initial[GUARD + i];
  check_untouched(buffer, contents, "wrote outside its elements");
  free(type.table);
  free(expected.data);
  free(intervals.data);
  free(writable.data);
}

static void check_buffer(const char *inside) {
  Buffer *buffer = named_buffer();
  check_untouched(buffer, read_back(buffer), inside);
}

static void skip_case(void) {
  char word[WORD_BYTES];
  while (strcmp(read_word(word), "end")) continue;
}

/* A failed OpenCL call fails the case, and skips its remaining commands. */
static void run_case(void) {
  char word[WORD_BYTES];
  verdict = EXACT;
  if (setjmp(on_failed_call)) {
    verdict = FAIL;
    skip_case();
    return;
  }
  while (strcmp(read_word(word), "end")) {
    if (!strcmp(word, "buffer")) load_buffer();
    else if (!strcmp(word, "image")) new_image();
    else if (!strcmp(word, "to_image")) move_pixels(1);
    else if (!strcmp(word, "from_image")) move_pixels(0);
    else if (!strcmp(word, "kernel")) make_kernel();
    else if (!strcmp(word, "memory")) set_argument(sizeof(cl_mem), &named_buffer()->storage.inner);
    else if (!strcmp(word, "value")) set_value();
    else if (!strcmp(word, "local")) set_argument(read_number(), NULL);
    else if (!strcmp(word, "launch")) run_kernel();
    else if (!strcmp(word, "output")) check_output();
    else if (!strcmp(word, "unchanged")) check_buffer("changed its input");
    else if (!strcmp(word, "guards")) check_buffer(NULL);
    else quit("cases.txt has an unknown command: ", word);
  }
}

static void choose_device(const char *wanted) {
  char name[WORD_BYTES], version[WORD_BYTES], *end;
  unsigned long index = strtoul(wanted, &end, 10);
  list_devices();
  int valid = !*end && index < device_count;
  for (cl_uint i = 0; i < device_count; i++) {
    clGetDeviceInfo(devices[i], CL_DEVICE_NAME, WORD_BYTES, name, NULL);
    clGetDeviceInfo(devices[i], CL_DRIVER_VERSION, WORD_BYTES, version, NULL);
    if (!valid || i == index) printf("device %u: %s (%s)\n", i, name, version);
  }
  if (!valid) quit("there is no OpenCL device ", wanted);
  if (setjmp(on_failed_call)) quit("cannot open device ", wanted);
  open_device(index, /* queue_properties = */ 0);
}

int main(int argc, char **argv) {
  static const char *names[] = {"exact", "permitted", "fail"};
  const char *filter = argc > 2 ? argv[2] : "";
  char word[WORD_BYTES], title[WORD_BYTES];
  int counts[3] = {0}, failed = 0;
  if (!(script = fopen("cases.txt", "r"))) quit("run this in the folder that holds cases.txt", "");
  choose_device(argc > 1 ? argv[1] : "0");
  while (next_word(word)) {
    if (!strstr(read_word(title), filter)) {
      skip_case();
      continue;
    }
    enum Verdict worst_passing = strcmp(read_word(word), "exact") ? PERMITTED : EXACT;
    printf("%s\n", title);
    fflush(stdout); /* a crash must show which case it was */
    run_case();
    for (int i = 0; i < MOST_BUFFERS; i++) release(&buffers[i]);
    memset(buffers, 0, sizeof buffers);
    printf("  %s\n", names[verdict]);
    failed |= verdict > worst_passing;
    counts[verdict]++;
  }
  if (!(counts[EXACT] + counts[PERMITTED] + counts[FAIL])) quit("no case matches ", filter);
  printf("%d exact, %d permitted, %d fail\n", counts[EXACT], counts[PERMITTED], counts[FAIL]);
  return failed;
}
