/* Runs the cases in cases.txt and judges them. See README.txt.
 *
 * The commands, as words apart by white space:
 *   exact                                    in the next case, `permitted` fails too
 *   case NAME ... end                        one verdict
 *   buffer NAME FILE BYTE                    a new buffer between two guards of that byte
 *   image NAME ORDER TYPE BYTES WIDTH HEIGHT  a new image; a height of 0 makes a 1D one
 *   to_image IMAGE BUFFER | from_image IMAGE BUFFER
 *   kernel SOURCE OPTIONS ENTRY              then its arguments, in order:
 *     memory NAME | value HEX | local BYTES
 *   launch RANK GLOBAL... LOCAL...           a local size of 0 leaves it to the driver
 *   writable NAME FILE                       bytes that are not 0 in the file may have changed
 *   output NAME TYPE RIGHT ALLOWED OFFSET RANK (SIZE STRIDE)...
 *   unchanged NAME | guards NAME
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINKED_OPENCL
#include "device.h"

enum { GUARD = 65536, WORD = 512, MOST = 64, SHOWN = 5 };
enum Verdict { EXACT, PERMITTED, FAIL };

typedef unsigned char byte;
typedef struct { uint64_t index; float low, high; } Allowed;
typedef struct { char name[WORD]; byte *initial; Storage storage; } Buffer;
typedef struct Built { char key[2 * WORD]; cl_program built; struct Built *next; } Program;

static FILE *script;
static Program *programs;
static Buffer buffers[MOST];
static cl_kernel kernel;
static cl_uint argument;
static enum Verdict verdict;
static int broken; /* an OpenCL call failed: the rest of the case is skipped */

static void quit(const char *message, const char *subject) {
  fprintf(stderr, "%s%s\n", message, subject);
  exit(2);
}

static int ok(cl_int status, const char *call) {
  if (status == CL_SUCCESS) return 1;
  printf("  %s failed with status %d\n", call, status);
  verdict = FAIL;
  broken = 1;
  return 0;
}

static void *allocate(size_t size) {
  void *memory = calloc(size + 1, 1); /* the extra byte ends a text */
  if (!memory) quit("out of memory", "");
  return memory;
}

static int next_word(char *word) { return fscanf(script, "%511s", word) == 1; }

static char *word_into(char *word) {
  if (!next_word(word)) quit("cases.txt ends too early", "");
  return word;
}

static size_t number(void) {
  char word[WORD];
  return (size_t)strtoull(word_into(word), NULL, 10);
}

static byte *contents(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  byte *data;
  if (!file || fseek(file, 0, SEEK_END)) quit("cannot read ", path);
  *size = (size_t)ftell(file);
  rewind(file);
  data = allocate(*size);
  if (fread(data, 1, *size, file) != *size) quit("cannot read ", path);
  fclose(file);
  return data;
}

/* The buffer with the next word's name, or else a free slot for it. */
static Buffer *named_buffer(void) {
  char name[WORD];
  int i = 0;
  word_into(name);
  while (buffers[i].name[0] && strcmp(buffers[i].name, name))
    if (++i == MOST) quit("too many buffers at ", name);
  strcpy(buffers[i].name, name);
  return &buffers[i];
}

static void release(Buffer *buffer) {
  release_storage(&buffer->storage);
  free(buffer->initial);
  buffer->initial = NULL;
}

static void load_buffer(void) {
  char path[WORD];
  Buffer *buffer = named_buffer();
  size_t size;
  byte *data = contents(word_into(path), &size);
  size_t total = size + 2 * GUARD;
  release(buffer);
  buffer->initial = memset(allocate(total), (int)number(), total);
  memcpy(buffer->initial + GUARD, data, size);
  free(data);
  if (make_buffer(&buffer->storage, size, GUARD))
    write_bytes(&buffer->storage, 0, total, buffer->initial);
}

static void new_image(void) {
  Buffer *image = named_buffer();
  cl_image_format format;
  size_t size, width;
  format.order = (cl_uint)number();
  format.type = (cl_uint)number();
  size = number();
  width = number();
  release(image);
  make_image(&image->storage, format, size, width, number());
}

static void move_pixels(int to_image) {
  const Buffer *image = named_buffer();
  copy_image(&image->storage, &named_buffer()->storage, to_image);
}

static cl_program build(const char *source_path, const char *options_path) {
  size_t size;
  char *source = (char *)contents(source_path, &size), *log;
  char *options = (char *)contents(options_path, &size);
  cl_program built;
  cl_int status = build_program(&built, source, options);
  if (!broken && !ok(status, "clBuildProgram")) {
    clGetProgramBuildInfo(built, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    log = allocate(size);
    clGetProgramBuildInfo(built, device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    printf("  %s with %s:\n%s\n", source_path, options, log);
    free(log);
  }
  free(source);
  free(options);
  return built;
}

static void make_kernel(void) {
  char source[WORD], options[WORD], entry[WORD], key[2 * WORD];
  Program *program = programs;
  cl_int status;
  word_into(source);
  word_into(options);
  word_into(entry);
  sprintf(key, "%s %s", source, options);
  while (program && strcmp(program->key, key)) program = program->next;
  if (!program) {
    cl_program built = build(source, options);
    if (broken) return;
    program = allocate(sizeof *program);
    strcpy(program->key, key);
    program->built = built;
    program->next = programs;
    programs = program;
  }
  if (kernel) clReleaseKernel(kernel);
  kernel = clCreateKernel(program->built, entry, &status);
  argument = 0;
  ok(status, "clCreateKernel");
}

static void set_argument(size_t size, const void *value) {
  ok(clSetKernelArg(kernel, argument++, size, value), "clSetKernelArg");
}

static void set_value(void) {
  char hex[WORD];
  byte value[WORD / 2];
  size_t size = 0;
  word_into(hex);
  while (hex[2 * size] && sscanf(hex + 2 * size, "%2hhx", &value[size]) == 1) size++;
  set_argument(size, value);
}

static void launch(void) {
  size_t global[3], local[3], rank = number(), i;
  if (rank < 1 || rank > 3) quit("cases.txt has a launch of a wrong rank", "");
  for (i = 0; i < rank; i++) global[i] = number();
  for (i = 0; i < rank; i++) local[i] = number();
  if (launch_kernel(kernel, rank, global, local, NULL)) ok(clFinish(queue), "clFinish");
}

static byte *read_back(const Buffer *buffer) {
  size_t total = buffer->storage.size + 2 * GUARD;
  byte *now = allocate(total);
  read_bytes(&buffer->storage, 0, total, now);
  return now;
}

static void allow_changes(void) {
  char path[WORD];
  Buffer *buffer = named_buffer();
  size_t size, i;
  byte *allowed = contents(word_into(path), &size), *now = read_back(buffer);
  for (i = 0; i < size && !broken; i++)
    if (allowed[i]) buffer->initial[GUARD + i] = now[GUARD + i];
  free(allowed);
  free(now);
}

/* Frees `now`. `inside` names a change between the guards; NULL allows one. */
static void check_untouched(const Buffer *buffer, byte *now, const char *inside) {
  const size_t size = buffer->storage.size;
  const size_t starts[] = {0, GUARD, GUARD + size}, sizes[] = {GUARD, size, GUARD};
  const char *faults[] = {"wrote before the start", inside, "wrote past the end"};
  int i;
  for (i = 0; i < 3 && !broken; i++)
    if (faults[i] && memcmp(now + starts[i], buffer->initial + starts[i], sizes[i])) {
      printf("  %s: %s\n", buffer->name, faults[i]);
      verdict = FAIL;
    }
  free(now);
}

static double from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Every type's name ends in its bits. */
static size_t size_of(const char *type) { return (size_t)atoi(strpbrk(type, "1238")) / 8; }

static double value_at(const byte *at, const char *type, size_t size) {
  uint32_t bits = 0, sign = 1u << (8 * size - 1), rest;
  memcpy(&bits, at, size);
  if (type[0] == 'u') return bits;
  if (type[0] == 'i') return (double)(bits ^ sign) - sign;
  if (size == 4 || type[0] == 'b') return from_bits(bits << (32 - 8 * size));
  rest = bits & ~sign; /* float16 */
  return (bits & sign ? -1 : 1) * (rest < 0x400     ? rest / 16777216.0
                                   : rest >= 0x7c00 ? from_bits(rest << 13 | 0x7f800000)
                                                    : from_bits((rest << 13) + (112u << 23)));
}

static void check_output(void) {
  char type[WORD], path[WORD];
  size_t shape[MOST], strides[MOST], count, intervals, next = 0, wrong = 0, refused = 0, i, axis;
  Buffer *buffer = named_buffer();
  /* A table gives the value of each code. Codes of under 8 bits are packed flat, low bits first. */
  size_t bits = strcmp(word_into(type), "table") ? 0 : number(), size = bits ? 1 : size_of(type);
  float *table = bits ? (float *)contents(word_into(path), &count) : NULL;
  byte *right = contents(word_into(path), &count);
  Allowed *allowed = (Allowed *)contents(word_into(path), &intervals);
  size_t offset = number(), rank = number();
  byte *now = read_back(buffer);
  if (rank > MOST) quit("cases.txt has an output of a wrong rank", "");
  for (axis = 0; axis < rank; axis++) {
    shape[axis] = number();
    strides[axis] = number();
  }
  count /= size;
  intervals /= sizeof *allowed;
  for (i = 0; i < count && !broken; i++) {
    size_t at = GUARD + offset, rest = i;
    double got, wanted = table ? table[right[i]] : value_at(right + i * size, type, size);
    int accepted = 0;
    if (bits % 8) at += i * bits / 8;
    else
      for (axis = rank; axis-- > 0; rest /= shape[axis]) at += rest % shape[axis] * strides[axis];
    got = table ? table[now[at] >> i * bits % 8 & ((1 << bits) - 1)]
                : value_at(now + at, type, size);
    if ((i + 1) * bits % 8 == 0 || i + 1 == count) /* what still differs afterwards is padding */
      memcpy(now + at, buffer->initial + at, size);
    for (; next < intervals && allowed[next].index == i; next++)
      accepted |= isnan(got) ? isnan(allowed[next].low) != 0
                             : got >= allowed[next].low && got <= allowed[next].high;
    if (got == wanted || (isnan(got) && isnan(wanted))) continue;
    wrong++;
    if (!accepted && refused++ < SHOWN)
      printf("  %s[%lu]: got %.9g, expected %.9g\n", buffer->name, (unsigned long)i, got, wanted);
  }
  if (wrong) {
    printf("  %s: %lu of %lu elements differ, %lu beyond what the rules allow\n", buffer->name,
           (unsigned long)wrong, (unsigned long)count, (unsigned long)refused);
    if (verdict != FAIL) verdict = refused ? FAIL : PERMITTED;
  }
  check_untouched(buffer, now, "wrote outside its elements");
  free(table);
  free(right);
  free(allowed);
}

static void check_buffer(const char *inside) {
  Buffer *buffer = named_buffer();
  check_untouched(buffer, read_back(buffer), inside);
}

static void run_case(int selected) {
  char word[WORD];
  int i;
  verdict = EXACT;
  broken = !selected;
  while (strcmp(word_into(word), "end")) {
    if (broken) continue;
    if (!strcmp(word, "buffer")) load_buffer();
    else if (!strcmp(word, "image")) new_image();
    else if (!strcmp(word, "to_image")) move_pixels(1);
    else if (!strcmp(word, "from_image")) move_pixels(0);
    else if (!strcmp(word, "kernel")) make_kernel();
    else if (!strcmp(word, "memory")) set_argument(sizeof(cl_mem), &named_buffer()->storage.inner);
    else if (!strcmp(word, "value")) set_value();
    else if (!strcmp(word, "local")) set_argument(number(), NULL);
    else if (!strcmp(word, "launch")) launch();
    else if (!strcmp(word, "writable")) allow_changes();
    else if (!strcmp(word, "output")) check_output();
    else if (!strcmp(word, "unchanged")) check_buffer("changed its input");
    else if (!strcmp(word, "guards")) check_buffer(NULL);
    else quit("cases.txt has an unknown command: ", word);
  }
  for (i = 0; i < MOST; i++) {
    release(&buffers[i]);
    buffers[i].name[0] = 0;
  }
}

static void choose_device(const char *wanted) {
  char name[WORD], version[WORD], *end;
  unsigned long index = strtoul(wanted, &end, 10);
  cl_uint i;
  int valid;
  list_devices();
  valid = !*end && index < device_count;
  for (i = 0; i < device_count; i++) {
    clGetDeviceInfo(devices[i], CL_DEVICE_NAME, WORD, name, NULL);
    clGetDeviceInfo(devices[i], CL_DRIVER_VERSION, WORD, version, NULL);
    if (!valid || i == index) printf("device %u: %s (%s)\n", i, name, version);
  }
  if (!valid) quit("there is no OpenCL device ", wanted);
  if (!open_device(index, 0)) quit("cannot open device ", wanted);
}

int main(int argc, char **argv) {
  static const char *names[] = {"exact", "permitted", "fail"};
  const char *filter = argc > 2 ? argv[2] : "";
  char word[WORD];
  int counts[3] = {0}, exact = 0, failed = 0;
  if (!(script = fopen("cases.txt", "r"))) quit("run this in the folder that holds cases.txt", "");
  choose_device(argc > 1 ? argv[1] : "0");
  while (next_word(word)) {
    int selected;
    if (!strcmp(word, "exact")) {
      exact = 1;
      continue;
    }
    selected = strstr(word_into(word), filter) != NULL;
    if (selected) printf("%s\n", word);
    fflush(stdout); /* a crash must show which case it was */
    run_case(selected);
    failed |= selected && verdict > (exact ? EXACT : PERMITTED);
    exact = 0;
    if (!selected) continue;
    printf("  %s\n", names[verdict]);
    counts[verdict]++;
  }
  if (!(counts[EXACT] + counts[PERMITTED] + counts[FAIL])) quit("no case matches ", filter);
  printf("%d exact, %d permitted, %d fail\n", counts[EXACT], counts[PERMITTED], counts[FAIL]);
  return failed;
}
