/* A bridge is a shared library through which clquant drives a whole runtime. It defines the
 * functions below. clquant calls them from one thread, in a process of their own:
 *
 *   version, open, supports...;  then for each case:  prepare, (write, run, read)..., release
 *
 * There is one case at a time, so a bridge may keep it in static variables.
 */
#ifndef CLQUANT_BRIDGE_H
#define CLQUANT_BRIDGE_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif

#define CLQUANT_BRIDGE_VERSION 1

/* Before a function returns anything but CLQUANT_OK, it logs why. */
typedef enum {
  CLQUANT_OK,
  CLQUANT_UNSUPPORTED, /* the runtime does not offer this device, case or transfer */
  CLQUANT_FAILED,      /* it should work, and does not */
  CLQUANT_BAD_OPTION,  /* from open: the user must type something else */
  CLQUANT_NO_MEMORY,   /* the case gets no verdict */
  CLQUANT_STRAY_WRITE  /* from read: the data are delivered, but the run also wrote elsewhere */
} clquant_status;

/* Both may be called from any thread, for as long as the process lives. */
typedef struct {
  /* The latest lines are shown if a call fails, or if the process dies. */
  void (*log)(const char *text);
  /* From open it holds for all cases, and from prepare for that case. The keys are:
   *   "arithmetic"  what products compute in, such as "int8" or "int8+float16"
   *   "math"        "relaxed", if kernels are built with -cl-fast-relaxed-math or the like
   *   "form"        a few words on how the runtime runs the case
   *   "library"     the path of a library that the runtime loaded by itself, for the run's digest */
  void (*declare)(const char *key, const char *value);
} clquant_host;

typedef struct { const char *key, *value; } clquant_option;

typedef enum {
  CLQUANT_INPUT,    /* written before some runs, and perhaps only its first elements */
  CLQUANT_CONSTANT, /* weights: written once, before the first run, and may then be repacked */
  CLQUANT_OUTPUT    /* written with wrong values before a run, so that none passes unwritten */
} clquant_role;

typedef struct {
  const char *name; /* as the layer's Python function calls it */
  const char *type; /* NumPy's name, such as "float32" or "int4". GGUF blocks are "uint8" */
  clquant_role role;
  int is_unchanged; /* a constant with the previous case's values: keep what was made of them */
  size_t size;      /* in bytes, as write and read transfer it */
  size_t rank;
  const int64_t *shape;   /* outermost first */
  const int64_t *strides; /* in bytes. Types under 8 bits have zeros: they are packed, low bits first */
} clquant_tensor;

/* Either text, or numbers. A double holds every float32 and int32 exactly. */
typedef struct {
  const char *name, *text; /* text is "" for numbers */
  size_t count;
  const double *numbers;
} clquant_parameter;

/* It stays valid until release. Options at their default are not among the parameters, so a bridge
 * must refuse a case with one that it does not know. None is left out where it is the default, as
 * for a bias, and is otherwise the text "none". */
typedef struct {
  const char *layer;
  size_t tensor_count, parameter_count;
  const clquant_tensor *tensors; /* the inputs and then the outputs, which is the order of writes */
  const clquant_parameter *parameters;
} clquant_case;

int clquant_version(void); /* returns CLQUANT_BRIDGE_VERSION */
/* The options are those after lib=FILE, and last only for this call. `host` stays valid. */
clquant_status clquant_open(const clquant_host *host, const clquant_option *options, size_t count);
int clquant_supports(const char *layer); /* whether it offers any case of this layer */
/* Builds and allocates. Release follows, also if this fails. */
clquant_status clquant_prepare(const clquant_case *problem);
/* Writes a tensor's first `size` bytes. Less than the whole may be CLQUANT_UNSUPPORTED. */
clquant_status clquant_write(const clquant_tensor *tensor, const void *data, size_t size);
/* Runs once, and returns when the device has finished. This alone is timed. */
clquant_status clquant_run(void);
/* Reads a whole tensor. Inputs are read to see that they are intact, and may be CLQUANT_UNSUPPORTED. */
clquant_status clquant_read(const clquant_tensor *tensor, void *data);
void clquant_release(void);
/* Optional, for a device that is not OpenCL's. Reads `size` bytes of other data there, and waits, so
 * that the next run finds its weights cold. Without it, only the CPU's caches are emptied. */
clquant_status clquant_evict(size_t size);

/* Helpers. The first two return NULL if there is none of that name. */

static inline const clquant_tensor *clquant_tensor_named(const clquant_case *problem, const char *name) {
  for (size_t i = 0; i < problem->tensor_count; i++)
    if (!strcmp(problem->tensors[i].name, name)) return &problem->tensors[i];
  return NULL;
}

static inline const clquant_parameter *clquant_parameter_named(const clquant_case *problem,
                                                               const char *name) {
  for (size_t i = 0; i < problem->parameter_count; i++)
    if (!strcmp(problem->parameters[i].name, name)) return &problem->parameters[i];
  return NULL;
}

/* The name of a parameter that is not in `known`, a list that ends in NULL. NULL if there is none. */
static inline const char *clquant_unknown_parameter(const clquant_case *problem,
                                                    const char *const *known) {
  for (size_t i = 0; i < problem->parameter_count; i++) {
    const char *const *name = known;
    while (*name && strcmp(*name, problem->parameters[i].name)) name++;
    if (!*name) return problem->parameters[i].name;
  }
  return NULL;
}

#ifdef __cplusplus
}
#endif
#endif
