/* Opens one device of ggml. The options are backend=NAME, threads=N and repack=no. */
#define _GNU_SOURCE
#include "backend.h"

#include <ctype.h>
#include <dlfcn.h>
#include <libgen.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_THREADS = 512, LONGEST_PATH = 4096 };

const clquant_host *host;
Device *device;
BufferType *plain_buffer_type, *weight_buffer_types[MOST_BUFFER_TYPES + 1];

static Registry *registry;
static Backend *backend;
static int threads;
/* Only the CPU's back end has these. */
static void *pool, *(*new_pool)(void *parameters);
static void (*use_pool)(Backend *, void *), (*free_pool)(void *);

/* Sets a function pointer, and is true unless that is NULL. C99 cannot cast an address to one. */
static int set_function(void *pointer, void *address) {
  memcpy(pointer, &address, sizeof address);
  return address != NULL;
}
#define FIND_EXTENSION(function, name) \
  set_function(&function, ggml_backend_reg_get_proc_address(registry, name))

clquant_status because(clquant_status status, const char *format, ...) {
  char text[2 * LONGEST_PATH];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  host->log(text);
  return status;
}

static void log_complaint(int level, const char *text, void *unused) {
  (void)unused;
  if (level == LOG_WARNING || level == LOG_ERROR) host->log(text);
}

static void listen_to_ggml(void) {
  void *(*set_abort_callback)(void (*)(const char *));
  setenv("GGML_NO_BACKTRACE", "1", 1); /* an uncaught exception would start a debugger */
  ggml_log_set(log_complaint, NULL);
  if (set_function(&set_abort_callback, dlsym(RTLD_DEFAULT, "ggml_set_abort_callback")))
    set_abort_callback(host->log);
}

static const char *library_of(const void *address) {
  Dl_info info;
  return address && dladdr(address, &info) ? info.dli_fname : "";
}

static const char *folder_of_ggml(void) {
  static char path[LONGEST_PATH];
  size_t (*function)(void) = ggml_backend_dev_count;
  void *address;
  memcpy(&address, &function, sizeof address);
  snprintf(path, sizeof path, "%s", library_of(address));
  return dirname(path);
}

/* Back ends that are not linked lie beside libggml, or are installed in bin. */
static void load_backends(void) {
  char folder[2 * LONGEST_PATH];
  if (!ggml_backend_dev_count()) ggml_backend_load_all_from_path(folder_of_ggml());
  snprintf(folder, sizeof folder, "%s/../bin", folder_of_ggml());
  if (!ggml_backend_dev_count()) ggml_backend_load_all_from_path(folder);
}

static const char *family_of(Device *candidate) {
  return ggml_backend_reg_name(ggml_backend_dev_backend_reg(candidate));
}

/* `wanted` is a device's name, such as CUDA1, or a back end's, which means its first device. */
static clquant_status find_device(const char *wanted) {
  char known[1024] = "", path[2 * LONGEST_PATH];
  for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
    device = ggml_backend_dev_get(i);
    const char *family = family_of(device), *name = ggml_backend_dev_name(device);
    if (!strcasecmp(family, wanted) || !strcasecmp(name, wanted)) return CLQUANT_OK;
    size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, "%s%s (%s)", used ? ", " : "", family, name);
  }
  if (ggml_backend_reg_by_name(wanted))
    return because(CLQUANT_UNSUPPORTED, "ggml's %s back end has no device here.", wanted);
  for (char *letter = known; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
  because(CLQUANT_BAD_OPTION, "the ggml in %s has no back end %s with a device. It has: %s",
          folder_of_ggml(), wanted, *known ? known : "none");
  /* ggml skips a back end whose library does not load, and says nothing. */
  snprintf(path, sizeof path, "%s/libggml-%s.so", folder_of_ggml(), wanted);
  if (!access(path, F_OK) && !dlopen(path, RTLD_NOW)) host->log(dlerror());
  return CLQUANT_BAD_OPTION;
}

static int is_one_of(const char *const *families) {
  while (*families && strcasecmp(*families, family_of(device))) families++;
  return *families != NULL;
}

/* ggml does not say what its back ends compute in, so this is what their sources show. */
static void declare_arithmetic(void) {
  static const char *const in_int8[] = {"cpu", "cuda", "rocm", "musa", NULL};
  static const char *const in_float32[] = {"blas", "opencl", NULL};
  static const char *const on_the_host[] = {"cpu", "blas", NULL};
  int is_adreno = strstr(ggml_backend_dev_description(device), "Adreno") != NULL;
  const char *usual = is_one_of(in_int8) ? "int8" : is_one_of(in_float32) ? "float32" : "float16";
  host->declare("arithmetic", is_adreno ? "int8+float16" : usual);
  if (!is_one_of(on_the_host)) host->declare("math", "relaxed");
}

static void list_buffer_types(int may_repack) {
  BufferType **(*list_repacking)(Device *), **repacking = NULL;
  size_t count = 0;
  if (may_repack && FIND_EXTENSION(list_repacking, "ggml_backend_dev_get_extra_bufts"))
    repacking = list_repacking(device);
  for (; repacking && repacking[count] && count < MOST_BUFFER_TYPES - 1; count++)
    weight_buffer_types[count] = repacking[count];
  weight_buffer_types[count] = plain_buffer_type = ggml_backend_dev_buffer_type(device);
}

static int usable_cores(void) {
#ifdef CPU_COUNT
  cpu_set_t cores;
  if (!sched_getaffinity(0, sizeof cores, &cores)) return CPU_COUNT(&cores);
#endif
  return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static void set_up_threads(void) {
  void (*set_threads)(Backend *, int);
  if (FIND_EXTENSION(set_threads, "ggml_backend_set_n_threads")) set_threads(backend, threads);
  if (FIND_EXTENSION(use_pool, "ggml_backend_cpu_set_threadpool") &&
      FIND_EXTENSION(free_pool, "ggml_threadpool_free"))
    FIND_EXTENSION(new_pool, "ggml_threadpool_new");
}

int clquant_version(void) { return CLQUANT_BRIDGE_VERSION; }

clquant_status clquant_open(const clquant_host *given, const clquant_option *options, size_t count) {
  const char *wanted = "cpu";
  int may_repack = 1;
  host = given;
  threads = usable_cores();
  for (size_t i = 0; i < count; i++) {
    const char *key = options[i].key, *value = options[i].value;
    char *rest;
    long number = strtol(value, &rest, 10);
    if (!strcmp(key, "backend")) wanted = value;
    else if (!strcmp(key, "threads") && !*rest && number > 0 && number <= MOST_THREADS) threads = (int)number;
    else if (!strcmp(key, "repack") && !strcasecmp(value, "yes")) may_repack = 1;
    else if (!strcmp(key, "repack") && !strcasecmp(value, "no")) may_repack = 0;
    else
      return because(CLQUANT_BAD_OPTION, "the options of ggml are backend=NAME, threads=1 to %d and "
                     "repack=yes|no; not %s=%s", MOST_THREADS, key, value);
  }
  listen_to_ggml();
  load_backends();
  clquant_status status = find_device(wanted);
  if (status != CLQUANT_OK) return status;
  registry = ggml_backend_dev_backend_reg(device);
  host->declare("library", library_of(registry)); /* a registry is a variable of its back end */
  if (!(backend = ggml_backend_dev_init(device, NULL)))
    return because(CLQUANT_FAILED, "ggml cannot open %s", ggml_backend_dev_name(device));
  declare_arithmetic();
  list_buffer_types(may_repack);
  set_up_threads();
  /* OpenCL's back end builds its kernels when it first allocates. That belongs to no case. */
  ggml_backend_buffer_free(ggml_backend_buft_alloc_buffer(plain_buffer_type, 1));
  return CLQUANT_OK;
}

int has_format(const char *name) {
  char decoder[64];
  int length = snprintf(decoder, sizeof decoder, "dequantize_row_%s", name);
  if (decoder[length - 1] == 'k') decoder[length - 1] = 'K'; /* as in dequantize_row_q4_K */
  return dlsym(RTLD_DEFAULT, decoder) != NULL;
}

clquant_status compute(Graph *graph) {
  if (new_pool && !pool) { /* without a pool, every run would start threads of its own */
    uint64_t parameters[512]; /* more than ggml_threadpool_params takes */
    ggml_threadpool_params_init(parameters, threads);
    use_pool(backend, pool = new_pool(parameters));
  }
  int status = ggml_backend_graph_compute(backend, graph);
  return status ? because(CLQUANT_FAILED, "ggml's graph ended with status %d", status) : CLQUANT_OK;
}

/* ggml's threads spin between runs, which would slow the next implementation's timing. */
void stop_threads(void) {
  if (!pool) return;
  use_pool(backend, NULL);
  free_pool(pool);
  pool = NULL;
}
