/* As much of ggml's interface as its start needs. Built three times: see test_ggml_start.py. */
#include <stdlib.h>
#include <string.h>

enum { WARNING = 3, ERROR = 4 };
void mock_log(int level, const char *text);
int mock_device_count(void);
void mock_build_kernels(void);

#if defined BASE
static void (*logger)(int, const char *, void *);
void ggml_log_set(void (*callback)(int, const char *, void *), void *data) { logger = callback; }
void mock_log(int level, const char *text) { logger(level, text, NULL); }

#elif defined BACK_END
int mock_device_count(void) {
  if (getenv("GGML_OPENCL_PLATFORM")) {
    mock_log(ERROR, "ggml_opencl: no platform matching 'Other' was found.\n");
    exit(1);
  }
  if (!SERVES) mock_log(WARNING, "mock: unsupported GPU\n");
  return SERVES;
}

void mock_build_kernels(void) {
  if (COMPILES) return;
  mock_log(ERROR, "mock: kernel compile error:\n\n1\n2\n3\n4\n5\n6\nrope.cl:7: error: no exp\n"
                  "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n");
  exit(1);
}

#else
static char handle;
size_t ggml_backend_dev_count(void) { return mock_device_count(); }
void ggml_backend_load_all_from_path(const char *folder) {}
void *ggml_backend_dev_get(size_t index) { return &handle; }
const char *ggml_backend_dev_name(void *device) { return "GPUOpenCL"; }
const char *ggml_backend_dev_description(void *device) { return "mock"; }
void *ggml_backend_dev_backend_reg(void *device) { return &handle; }
void *ggml_backend_dev_init(void *device, const char *options) { return &handle; }
void *ggml_backend_dev_buffer_type(void *device) { return &handle; }
const char *ggml_backend_reg_name(void *registry) { return "OpenCL"; }
void *ggml_backend_reg_by_name(const char *name) { return strcmp(name, "opencl") ? NULL : &handle; }
void *ggml_backend_reg_get_proc_address(void *registry, const char *name) { return NULL; }
void ggml_backend_buffer_free(void *buffer) {}

void *ggml_backend_buft_alloc_buffer(void *type, size_t size) {
  mock_build_kernels();
  return &handle;
}
#endif
