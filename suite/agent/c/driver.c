/* Finds the OpenCL library, and its functions. SET(f, address) assigns f, and is false for NULL. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "agent.h"
#include "trace.h"

#define DEFINE(place, result, name, parameters) result (*name) parameters;
OPENCL_FUNCTIONS(DEFINE)

#if UINTPTR_MAX > 0xFFFFFFFFu
#define VENDOR "/vendor/lib64/"
#else
#define VENDOR "/vendor/lib/"
#endif

static const char *const usual_libraries[] = {
    "libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", VENDOR "libOpenCL.so",
    VENDOR "egl/libGLES_mali.so", VENDOR "libPVROCL.so", "libmali.so",
    "/System/Library/Frameworks/OpenCL.framework/OpenCL", NULL};

/* Sets a function pointer, and is true unless that is NULL. C99 cannot cast dlsym's result to one. */
#define SET(function, address) (found = (address), memcpy(&function, &found, sizeof found), found)
static void *found, *icd_platform_lister;

static void *open_library(const char *path) {
  void *(*load_from_vendor)(const char *, int);
  void *library = dlopen(path, RTLD_NOW), *android;
  /* Android hides a vendor's libraries from dlopen. */
  if (!library && (android = dlopen("libvndksupport.so", RTLD_NOW)) &&
      SET(load_from_vendor, dlsym(android, "android_load_sphal_library")))
    library = load_from_vendor(path, RTLD_NOW);
  return library ? library : dlopen(path, RTLD_NOW); /* again, so that dlerror reports on `path` */
}

/* A driver that is meant for a loader exports little, and its platform points to a table of its
   functions. Returns that table, or NULL if the functions must be looked up by name. */
static void **dispatch_table(void *library) {
  void *(*extension)(const char *);
  cl_platform_id platform;
  cl_uint count = 0;
  if (dlsym(library, "clCreateProgramWithSource")) return NULL; /* it exports its functions */
  if (!SET(extension, dlsym(library, "clGetExtensionFunctionAddress"))) return NULL;
  icd_platform_lister = extension("clIcdGetPlatformIDsKHR");
  if (!SET(clGetPlatformIDs, icd_platform_lister)) return NULL;
  if (clGetPlatformIDs(1, &platform, &count) != CL_SUCCESS || !count) return NULL;
  return *(void ***)platform; /* cl_khr_icd: an object's first member points to the table */
}

/* Where the driver's functions come from: its library, and one of the other two unless they are NULL. */
static void *driver, *(*pixel_lookup)(const char *name), **table;

void *driver_function(const char *name, int place) {
  if (pixel_lookup) return pixel_lookup(name);
  if (!table) return dlsym(driver, name);
  return place == 0 ? icd_platform_lister : table[place]; /* place 0 is that of clGetPlatformIDs */
}

/* Loads every OpenCL function. Returns why the library is of no use, or NULL if all is well. */
static const char *try_library(const char *path) {
  void (*enable_pixel)(void);
  cl_uint count = 0;
  if (!(driver = open_library(path))) return dlerror();
  /* A Pixel phone's library must be switched on, and hands out its functions itself. */
  pixel_lookup = NULL;
  if (SET(enable_pixel, dlsym(driver, "enableOpenCL")) &&
      SET(pixel_lookup, dlsym(driver, "loadOpenCLPointer")))
    enable_pixel();
  table = pixel_lookup ? NULL : dispatch_table(driver);
#define LOAD(place, result, name, parameters) \
  if (!SET(name, driver_function(#name, place))) \
    return "it has no " #name ", so it is no OpenCL 1.2";
  OPENCL_FUNCTIONS(LOAD)
  if (clGetPlatformIDs(0, NULL, &count) != CL_SUCCESS || count == 0) return "it offers no platform";
  return NULL;
}

const char *load_driver(const char *path) {
  static char message[4096];
  const char *given[2] = {path, NULL}, *const *library, *problem;
  strcpy(message, path ? "no OpenCL driver:" : "no OpenCL driver; give its path as the agent's argument:");
  for (library = path ? given : usual_libraries; *library; library++) {
    size_t used = strlen(message);
    if (!(problem = try_library(*library))) return NULL;
    snprintf(message + used, sizeof message - used, "\n  %s%s%s", strstr(problem, *library) ? "" : *library,
             strstr(problem, *library) ? "" : ": ", problem);
  }
  return message;
}
