/* Hosts the trace as a layer of the OpenCL loader (cl_loader_layers), for a Python file.
 *
 * The device comes from variables, so that it holds for the processes that the file starts too.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "trace.h"

enum { PLACES = 149 /* up to OpenCL 3.0 */, MOST_DEVICES = 64 };
enum { CL_LAYER_API_VERSION = 0x4240, CL_LAYER_API_VERSION_100 = 100 };

#define DEFINE(place, result, name, parameters) result (*name) parameters;
OPENCL_FUNCTIONS(DEFINE)

static void *driver_table[PLACES], *traced_table[PLACES];
static cl_device_id device;

/* Each note is a line of a file, which outlives a crash. */
void send_note(const char *kind, const char *text) {
  const char *path = getenv("CLQUANT_TRACE_NOTES");
  int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file < 0) return;
  dprintf(file, "%s %s\n", kind, text);
  close(file);
}

void *driver_function(const char *name, int place) {
  (void)name;
  return driver_table[place];
}

/* Drivers pad their names with spaces, which clquant strips. */
static int has_name(cl_int status, const char *name, const char *variable) {
  const char *wanted = getenv(variable);
  return status == CL_SUCCESS && wanted && strstr(name, wanted);
}

static void find_device(void) {
  cl_platform_id platforms[MOST_DEVICES];
  cl_device_id devices[MOST_DEVICES];
  cl_uint platform_count = 0, device_count = 0;
  const char *ordinal_text = getenv("CLQUANT_DEVICE_ORDINAL");
  cl_uint ordinal = ordinal_text ? (cl_uint)atoi(ordinal_text) : 0;
  char name[1024];
  clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count);
  for (cl_uint i = 0; !device && i < platform_count && i < MOST_DEVICES; i++) {
    cl_int status = clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
    if (!has_name(status, name, "CLQUANT_PLATFORM_NAME")) continue;
    status = clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &device_count);
    if (status != CL_SUCCESS || ordinal >= device_count || ordinal >= MOST_DEVICES) continue;
    status = clGetDeviceInfo(devices[ordinal], CL_DEVICE_NAME, sizeof name, name, NULL);
    if (has_name(status, name, "CLQUANT_DEVICE_NAME")) device = devices[ordinal];
  }
}

cl_device_id chosen_device(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_device);
  return device;
}

cl_int clGetLayerInfo(cl_uint query, size_t room, void *value, size_t *size) {
  cl_uint version = CL_LAYER_API_VERSION_100;
  if (query != CL_LAYER_API_VERSION || (value && room < sizeof version)) return CL_INVALID_VALUE;
  if (value) memcpy(value, &version, sizeof version);
  if (size) *size = sizeof version;
  return CL_SUCCESS;
}

/* A process may hold several loaders. All reach the same driver, so the first one serves them all. */
static cl_int init_layer(cl_uint count, void *const *below, cl_uint *own_count, void *const **own) {
  if (!driver_table[0]) {
    memcpy(driver_table, below, (count < PLACES ? count : PLACES) * sizeof *below);
#define LOAD(place, result, name, parameters) memcpy(&name, &driver_table[place], sizeof name);
    OPENCL_FUNCTIONS(LOAD)
    for (int place = 0; place < PLACES; place++) traced_table[place] = traced_function("", place);
  }
  *own_count = PLACES;
  *own = traced_table;
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, void *const *below, cl_uint *own_count, void *const **own) {
  return init_layer(count, below, own_count, own);
}

/* ocl-icd 2.3.5 takes a layer only if it has these two as well. */
cl_int clInitLayerWithProperties(cl_uint count, void *const *below, cl_uint *own_count,
                                 void *const **own, const cl_ulong *properties) {
  (void)properties;
  return init_layer(count, below, own_count, own);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
