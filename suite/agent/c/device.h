/* One OpenCL device, with its buffers and images. The agent and the reproducer both include this.
 *
 * The includer defines `ok`, which gets the status of every call and returns whether to go on.
 */
#include <string.h>

#include "opencl.h"

enum { MOST_DEVICES = 64 };

/* Kernels get `inner`. For a buffer that is the part between the margins. For an image it is the
 * image, and `whole` is a plain buffer: a 1D image lies in it, a 2D one is copied through it. */
typedef struct { cl_mem whole, inner; size_t size, width, height; } Storage;

static int ok(cl_int status, const char *call);

static cl_device_id devices[MOST_DEVICES], device;
static cl_platform_id platform_of[MOST_DEVICES];
static cl_uint device_count;
static cl_context context;
static cl_command_queue queue;

static void list_devices(void) {
  cl_platform_id platforms[MOST_DEVICES];
  cl_uint platform_count = 0, found, i;
  device_count = 0;
  if (clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count)) return;
  for (i = 0; i < platform_count && i < MOST_DEVICES && device_count < MOST_DEVICES; i++)
    if (!clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES - device_count,
                        devices + device_count, &found))
      while (found-- && device_count < MOST_DEVICES) platform_of[device_count++] = platforms[i];
}

static int open_device(size_t index, cl_ulong queue_properties) {
  cl_int status;
  device = devices[index];
  context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  if (!ok(status, "clCreateContext")) return 0;
  queue = clCreateCommandQueue(context, device, queue_properties, &status);
  return ok(status, "clCreateCommandQueue");
}

/* Returns the build's status. */
static cl_int build_program(cl_program *program, const char *source, const char *options) {
  cl_int status;
  *program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
  if (!ok(status, "clCreateProgramWithSource")) return status;
  return clBuildProgram(*program, 1, &device, options, NULL, NULL);
}

static int make_buffer(Storage *buffer, size_t size, size_t margin) {
  cl_buffer_region region;
  cl_int status;
  region.origin = margin;
  region.size = size ? size : 1;
  buffer->size = size;
  buffer->whole = clCreateBuffer(context, CL_MEM_READ_WRITE, region.size + 2 * margin, NULL, &status);
  buffer->inner = buffer->whole;
  if (!ok(status, "clCreateBuffer")) return 0;
  if (margin)
    buffer->inner = clCreateSubBuffer(buffer->whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
  return ok(status, "clCreateSubBuffer");
}

/* A height of 0 makes an image1d_buffer_t. */
static int make_image(Storage *image, cl_image_format format, size_t size, size_t width,
                      size_t height) {
  cl_image_desc description;
  cl_int status;
  if (!make_buffer(image, size, 0)) return 0;
  memset(&description, 0, sizeof description);
  description.type = height ? CL_MEM_OBJECT_IMAGE2D : CL_MEM_OBJECT_IMAGE1D_BUFFER;
  description.width = image->width = width;
  description.height = image->height = height;
  description.buffer = height ? NULL : image->whole;
  image->inner = clCreateImage(context, CL_MEM_READ_WRITE, &format, &description, NULL, &status);
  return ok(status, "clCreateImage");
}

static void release_storage(Storage *storage) {
  if (storage->inner && storage->inner != storage->whole) clReleaseMemObject(storage->inner);
  if (storage->whole) clReleaseMemObject(storage->whole);
  memset(storage, 0, sizeof *storage);
}

static int write_bytes(const Storage *buffer, size_t start, size_t count, const void *data) {
  return ok(clEnqueueWriteBuffer(queue, buffer->whole, CL_TRUE, start, count, data, 0, NULL, NULL),
            "clEnqueueWriteBuffer");
}

static int read_bytes(const Storage *buffer, size_t start, size_t count, void *data) {
  return ok(clEnqueueReadBuffer(queue, buffer->whole, CL_TRUE, start, count, data, 0, NULL, NULL),
            "clEnqueueReadBuffer");
}

static int copy_bytes(cl_mem source, size_t from, cl_mem target, size_t to, size_t count,
                      cl_event *event) {
  return ok(clEnqueueCopyBuffer(queue, source, target, from, to, count, 0, NULL, event),
            "clEnqueueCopyBuffer");
}

static int copy_image(const Storage *image, const Storage *buffer, int to_image) {
  size_t origin[3] = {0, 0, 0}, region[3] = {0, 0, 1};
  region[0] = image->width;
  region[1] = image->height;
  if (to_image)
    return copy_bytes(buffer->inner, 0, image->whole, 0, image->size, NULL) &&
           (!image->height || ok(clEnqueueCopyBufferToImage(queue, image->whole, image->inner, 0,
                                                            origin, region, 0, NULL, NULL),
                                 "clEnqueueCopyBufferToImage"));
  return (!image->height || ok(clEnqueueCopyImageToBuffer(queue, image->inner, image->whole, origin,
                                                          region, 0, 0, NULL, NULL),
                               "clEnqueueCopyImageToBuffer")) &&
         copy_bytes(image->whole, 0, buffer->inner, 0, image->size, NULL);
}

/* A local size of 0 leaves it to the driver. */
static int launch_kernel(cl_kernel kernel, size_t rank, const size_t *global, const size_t *local,
                         cl_event *event) {
  return ok(clEnqueueNDRangeKernel(queue, kernel, (cl_uint)rank, NULL, global,
                                   local[0] ? local : NULL, 0, NULL, event),
            "clEnqueueNDRangeKernel");
}
