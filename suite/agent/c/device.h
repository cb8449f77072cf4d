/* One OpenCL device, with its buffers and images. The agent and the reproducer both include this.
 *
 * The includer defines `check`, which gets the status of every call and does not return on an error.
 *
 * A Storage is a buffer or an image, and kernels get its `inner`. In a buffer, that is the part of
 * `whole` between two margins. In an image, it is the image object, and `whole` is a plain buffer:
 * a 1D image (of height 0) has its pixels there, and a 2D image is copied in and out through it.
 */
#include <string.h>

#include "opencl.h"

enum { MOST_DEVICES = 64 };

typedef struct { cl_mem whole, inner; size_t size, width, height; } Storage;
/* A local size of 0 leaves it to the driver. */
typedef struct { cl_kernel kernel; cl_uint rank; size_t global[3], local[3]; } Launch;

static void check(cl_int status, const char *call);
static cl_int creation_status;
/* Checked calls. CALL is for functions that return a status, CREATE for those that return an object. */
#define CALL(function, ...) check(function(__VA_ARGS__), #function)
#define CREATE(object, function, ...) \
  (object = function(__VA_ARGS__, &creation_status), check(creation_status, #function))

static cl_device_id devices[MOST_DEVICES], device;
static cl_platform_id platform_of[MOST_DEVICES];
static cl_uint device_count;
static cl_context context;
static cl_command_queue queue;

static void list_devices(void) {
  cl_platform_id platforms[MOST_DEVICES];
  cl_uint platform_count = 0, found;
  if (clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count)) return;
  for (cl_uint i = 0; i < platform_count && i < MOST_DEVICES && device_count < MOST_DEVICES; i++)
    if (!clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES - device_count,
                        devices + device_count, &found))
      while (found-- && device_count < MOST_DEVICES) platform_of[device_count++] = platforms[i];
}

static void open_device(size_t index, cl_ulong queue_properties) {
  device = devices[index];
  CREATE(context, clCreateContext, NULL, 1, &device, NULL, NULL);
  CREATE(queue, clCreateCommandQueue, context, device, queue_properties);
}

static cl_int build_program(cl_program *program, const char *source, const char *options) {
  CREATE(*program, clCreateProgramWithSource, context, 1, &source, NULL);
  return clBuildProgram(*program, 1, &device, options, NULL, NULL);
}

static void make_buffer(Storage *buffer, size_t size, size_t margin) {
  cl_buffer_region region = {.origin = margin, .size = size ? size : 1};
  buffer->size = size;
  CREATE(buffer->whole, clCreateBuffer, context, CL_MEM_READ_WRITE, region.size + 2 * margin, NULL);
  buffer->inner = buffer->whole;
  if (margin)
    CREATE(buffer->inner, clCreateSubBuffer, buffer->whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region);
}

/* A height of 0 makes an image1d_buffer_t. */
static void make_image(Storage *image, cl_image_format format, size_t size, size_t width, size_t height) {
  cl_uint type = height ? CL_MEM_OBJECT_IMAGE2D : CL_MEM_OBJECT_IMAGE1D_BUFFER;
  make_buffer(image, size, 0);
  image->width = width;
  image->height = height;
  cl_mem pixels = height ? NULL : image->whole;
  cl_image_desc shape = {.type = type, .width = width, .height = height, .buffer = pixels};
  CREATE(image->inner, clCreateImage, context, CL_MEM_READ_WRITE, &format, &shape, NULL);
}

static void release_storage(Storage *storage) {
  if (storage->inner && storage->inner != storage->whole) clReleaseMemObject(storage->inner);
  if (storage->whole) clReleaseMemObject(storage->whole);
  memset(storage, 0, sizeof *storage);
}

static void write_bytes(const Storage *buffer, size_t start, size_t count, const void *data) {
  CALL(clEnqueueWriteBuffer, queue, buffer->whole, CL_TRUE, start, count, data, 0, NULL, NULL);
}

static void read_bytes(const Storage *buffer, size_t start, size_t count, void *data) {
  CALL(clEnqueueReadBuffer, queue, buffer->whole, CL_TRUE, start, count, data, 0, NULL, NULL);
}

static void copy_bytes(cl_mem source, size_t from, cl_mem target, size_t to, size_t count, cl_event *event) {
  CALL(clEnqueueCopyBuffer, queue, source, target, from, to, count, 0, NULL, event);
}

/* Copies between a buffer and the image's plain buffer. A 2D image needs a second copy from or to that. */
static void copy_image(const Storage *image, const Storage *buffer, int to_image) {
  size_t origin[3] = {0, 0, 0}, region[3] = {image->width, image->height, 1};
  if (to_image) copy_bytes(buffer->inner, 0, image->whole, 0, image->size, NULL);
  if (to_image && image->height)
    CALL(clEnqueueCopyBufferToImage, queue, image->whole, image->inner, 0, origin, region, 0, NULL, NULL);
  if (!to_image && image->height)
    CALL(clEnqueueCopyImageToBuffer, queue, image->inner, image->whole, origin, region, 0, 0, NULL, NULL);
  if (!to_image) copy_bytes(image->whole, 0, buffer->inner, 0, image->size, NULL);
}

static void enqueue_launch(const Launch *launch, cl_event *event) {
  const size_t *local = launch->local[0] ? launch->local : NULL;
  CALL(clEnqueueNDRangeKernel, queue, launch->kernel, launch->rank, NULL, launch->global, local,
       0, NULL, event);
}
