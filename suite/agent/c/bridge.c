/* Loads a bridge and calls it. clquant_bridge.h is the bridge's side, and protocol.py the host's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"
#include "clquant_bridge.h"
#include "trace.h"

enum { MOST_OPTIONS = 64, MOST_TENSORS = 32, MOST_PARAMETERS = 64 };

static struct {
  int (*version)(void);
  clquant_status (*open)(const clquant_host *, const clquant_option *, size_t);
  int (*supports)(const char *);
  clquant_status (*prepare)(const clquant_case *);
  clquant_status (*write)(const clquant_tensor *, const void *, size_t);
  clquant_status (*run)(void);
  clquant_status (*read)(const clquant_tensor *, void *);
  void (*release)(void);
  clquant_status (*evict)(size_t); /* may be NULL */
} bridge;

static int is_open;
static clquant_tensor tensors[MOST_TENSORS];
static clquant_parameter parameters[MOST_PARAMETERS];
static clquant_case problem = {.tensors = tensors, .parameters = parameters};
static int64_t *description; /* as the host sent it. `problem` points into it. NULL between cases */

static void log_text(const char *text) { send_note("log", text); }

static void declare(const char *key, const char *value) {
  char text[4096];
  snprintf(text, sizeof text, "%s=%s", key, value);
  if (strcmp(key, "library")) send_note("declare", text);
  else add_library(value);
}

static int bad_library(const char *format, ...) {
  char text[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  log_text(text);
  return CLQUANT_BAD_OPTION;
}

/* The processor and the width that an ELF file is built for, or 0 for any other file. */
static unsigned elf_target(const char *path) {
  unsigned char head[20] = {0};
  FILE *file = fopen(path, "rb");
  if (!file) return 0;
  int is_elf = fread(head, sizeof head, 1, file) && !memcmp(head, "\177ELF", 4);
  fclose(file);
  return is_elf ? (unsigned)head[4] << 16 | (unsigned)head[19] << 8 | head[18] : 0;
}

static int explain_failed_load(const char *path) {
  const char *reason = dlerror();
  unsigned its_target = elf_target(path), own_target = elf_target("/proc/self/exe");
  /* Of a library for another processor, dlerror says that the file does not exist. */
  if (its_target && own_target && its_target != own_target)
    return bad_library("%s is built for another machine than the one that is to run it", path);
  return bad_library("cannot load the bridge: %s", reason);
}

/* Sets a function pointer, and is true unless that is NULL. C99 cannot cast dlsym's result to one. */
static int find(void *library, const char *name, void *pointer) {
  void *address = dlsym(library, name);
  memcpy(pointer, &address, sizeof address);
  return address != NULL;
}

static int load(const char *path) {
  void (*connect)(void *(*)(const char *, int));
  mark_loaded_libraries();
  /* Global, so that the libraries which the runtime loads later find the stand-in's functions too. */
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (!library) return explain_failed_load(path);
  add_new_libraries();
#define REQUIRE(function) \
  if (!find(library, "clquant_" #function, &bridge.function)) \
    return bad_library("%s lacks the function clquant_" #function " of clquant_bridge.h", path);
  REQUIRE(version)
  if (bridge.version() != CLQUANT_BRIDGE_VERSION)
    return bad_library("%s is built with version %d of clquant_bridge.h, and this clquant has %d: "
                       "build it again", path, bridge.version(), CLQUANT_BRIDGE_VERSION);
  REQUIRE(open) REQUIRE(supports) REQUIRE(prepare) REQUIRE(write) REQUIRE(run) REQUIRE(read)
  REQUIRE(release)
  find(library, "clquant_evict", &bridge.evict);
  if (find(library, "clquant_connect", &connect)) connect(traced_function);
  else if (dlsym(library, "clGetPlatformIDs"))
    return bad_library("%s uses OpenCL and lacks clquant_opencl.c: compile that file into it", path);
  return CLQUANT_OK;
}

int open_bridge(const char *text, size_t size) {
  static const clquant_host host = {log_text, declare};
  clquant_option options[MOST_OPTIONS];
  const char *path = text, *end = text + size;
  size_t count = 0;
  if (bridge.version) refuse("a bridge is open already");
  for (text += strlen(text) + 1; text < end; count++) {
    if (count == MOST_OPTIONS) return bad_library("a bridge takes at most %d options", MOST_OPTIONS);
    options[count].key = text;
    if ((text += strlen(text) + 1) > end) refuse("an option has no value");
    options[count].value = text;
    text += strlen(text) + 1;
  }
  int status = load(path);
  if (status == CLQUANT_OK) status = bridge.open(&host, options, count);
  is_open = status == CLQUANT_OK;
  return status;
}

int bridge_supports(const char *layer) {
  if (!is_open) refuse("no bridge is open");
  return bridge.supports(layer) != 0;
}

/* ---- A case. The host describes it in 64-bit words: see suite/adapters/bridge/wire.py ---- */

typedef struct { const int64_t *at; size_t left; } Words;

static const int64_t *take(Words *words, uint64_t count) {
  if (count > words->left) refuse("a case's description is too short");
  words->left -= (size_t)count;
  words->at += count;
  return words->at - count;
}

static size_t take_number(Words *words, size_t most) {
  uint64_t number = (uint64_t)*take(words, 1);
  if (number > most) refuse("a number is out of range");
  return (size_t)number;
}

static const char *take_text(Words *words) {
  size_t count = take_number(words, words->left);
  const char *text = (const char *)take(words, count);
  if (!count || text[count * sizeof *words->at - 1]) refuse("a text has no end");
  return text;
}

static void take_tensor(Words *words, clquant_tensor *tensor) {
  tensor->name = take_text(words);
  tensor->type = take_text(words);
  tensor->role = (clquant_role)take_number(words, CLQUANT_OUTPUT);
  tensor->is_unchanged = (int)take_number(words, 1);
  tensor->size = take_number(words, SIZE_MAX);
  tensor->rank = take_number(words, words->left);
  tensor->shape = take(words, tensor->rank);
  tensor->strides = take(words, tensor->rank);
}

static void take_parameter(Words *words, clquant_parameter *parameter) {
  parameter->name = take_text(words);
  parameter->text = take_text(words);
  parameter->count = take_number(words, words->left);
  parameter->numbers = (const double *)(const void *)take(words, parameter->count);
}

int prepare_case(void *data, size_t size) {
  Words words = {data, size / sizeof *words.at};
  if (!is_open) refuse("no bridge is open");
  if (description) bridge.release();
  free(description);
  description = data;
  problem.layer = take_text(&words);
  problem.tensor_count = take_number(&words, MOST_TENSORS);
  for (size_t i = 0; i < problem.tensor_count; i++) take_tensor(&words, &tensors[i]);
  problem.parameter_count = take_number(&words, MOST_PARAMETERS);
  for (size_t i = 0; i < problem.parameter_count; i++) take_parameter(&words, &parameters[i]);
  return bridge.prepare(&problem);
}

static const clquant_tensor *tensor_at(uint64_t index) {
  if (index >= problem.tensor_count) refuse("there is no such tensor");
  return &tensors[index];
}

int write_tensor(uint64_t index, const void *data, size_t size) {
  if (size > tensor_at(index)->size) refuse("a write is larger than its tensor");
  return bridge.write(tensor_at(index), data, size);
}

int read_tensor(uint64_t index, void *data, size_t size) {
  if (size != tensor_at(index)->size) refuse("a read has not the size of its tensor");
  return bridge.read(tensor_at(index), data);
}

int run_case(void) {
  if (!description) refuse("no case is prepared");
  return bridge.run();
}

int evict_by_bridge(size_t size) {
  if (!is_open) refuse("no bridge is open");
  return bridge.evict ? bridge.evict(size) : CLQUANT_UNSUPPORTED;
}
