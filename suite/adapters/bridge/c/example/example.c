/* A bridge to copy. Its "runtime" is plain OpenCL, with `quantize` and `dequantize` between float32
 * and int8. Replace the OpenCL calls by calls of your own runtime.
 *
 *   cc -std=c99 -shared -fPIC *.c -o example.so -lOpenCL -lm
 *   clquant run --impl bridge:lib=example.so
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

#include "clquant_bridge.h"

static const char *SOURCE =
    "kernel void quantize(const global float *x, global char *q, float scale, int zero_point) {\n"
    "  float quotient = x[get_global_id(0)] / scale;\n"
    "  q[get_global_id(0)] = convert_char_sat((isnan(quotient) ? 0 : rint(quotient)) + zero_point);\n"
    "}\n"
    "kernel void dequantize(const global char *q, global float *x, float scale, int zero_point) {\n"
    "  x[get_global_id(0)] = (q[get_global_id(0)] - zero_point) * scale;\n"
    "}\n";

static const clquant_host *host;
static cl_context context;
static cl_command_queue queue;
static cl_kernel quantize, dequantize;
/* The current case. */
static cl_kernel kernel;
static cl_mem input, output;
static size_t element_count;

static clquant_status refuse(clquant_status status, const char *why, const char *what) {
  char text[256];
  snprintf(text, sizeof text, "%s %s", why, what);
  host->log(text);
  return status;
}

static clquant_status checked(cl_int error, const char *doing) {
  char text[256];
  if (error == CL_SUCCESS) return CLQUANT_OK;
  snprintf(text, sizeof text, "OpenCL error %d while %s", (int)error, doing);
  host->log(text);
  return error == CL_MEM_OBJECT_ALLOCATION_FAILURE ? CLQUANT_NO_MEMORY : CLQUANT_FAILED;
}

int clquant_version(void) { return CLQUANT_BRIDGE_VERSION; }

clquant_status clquant_open(const clquant_host *given, const clquant_option *options, size_t count) {
  cl_platform_id platform;
  cl_device_id device;
  cl_program program = NULL;
  host = given;
  if (count) return refuse(CLQUANT_BAD_OPTION, "the example has no option", options[0].key);
  /* The first device is the right one, since clquant shows no other. */
  cl_int error = clGetPlatformIDs(1, &platform, NULL);
  if (!error) error = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  if (!error) context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
  if (!error) queue = clCreateCommandQueue(context, device, 0, &error);
  if (!error) program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, &error);
  if (!error) error = clBuildProgram(program, 1, &device, "", NULL, NULL);
  if (!error) quantize = clCreateKernel(program, "quantize", &error);
  if (!error) dequantize = clCreateKernel(program, "dequantize", &error);
  return checked(error, "building the kernels");
}

int clquant_supports(const char *layer) {
  return !strcmp(layer, "quantize") || !strcmp(layer, "dequantize");
}

clquant_status clquant_prepare(const clquant_case *problem) {
  static const char *const known[] = {"scale", "zero_point", "dtype", NULL};
  const char *unknown = clquant_unknown_parameter(problem, known);
  const clquant_tensor *x = clquant_tensor_named(problem, "x"), *q = clquant_tensor_named(problem, "q");
  if (unknown) return refuse(CLQUANT_UNSUPPORTED, "the example takes no", unknown);
  if (strcmp(x->type, "float32")) return refuse(CLQUANT_UNSUPPORTED, "the example takes no", x->type);
  if (strcmp(q->type, "int8")) return refuse(CLQUANT_UNSUPPORTED, "the example takes no", q->type);
  if (!q->size) return refuse(CLQUANT_UNSUPPORTED, "the example takes no", "empty tensor");

  int is_quantize = x->role == CLQUANT_INPUT;
  cl_float scale = (cl_float)clquant_parameter_named(problem, "scale")->numbers[0];
  cl_int zero_point = (cl_int)clquant_parameter_named(problem, "zero_point")->numbers[0], error;
  kernel = is_quantize ? quantize : dequantize;
  element_count = q->size;
  input = clCreateBuffer(context, CL_MEM_READ_WRITE, (is_quantize ? x : q)->size, NULL, &error);
  if (!error) output = clCreateBuffer(context, CL_MEM_READ_WRITE, (is_quantize ? q : x)->size, NULL, &error);
  if (!error) error = clSetKernelArg(kernel, 0, sizeof input, &input);
  if (!error) error = clSetKernelArg(kernel, 1, sizeof output, &output);
  if (!error) error = clSetKernelArg(kernel, 2, sizeof scale, &scale);
  if (!error) error = clSetKernelArg(kernel, 3, sizeof zero_point, &zero_point);
  return checked(error, "allocating");
}

static cl_mem buffer_of(const clquant_tensor *tensor) {
  return tensor->role == CLQUANT_OUTPUT ? output : input;
}

clquant_status clquant_write(const clquant_tensor *tensor, const void *data, size_t size) {
  cl_int error = clEnqueueWriteBuffer(queue, buffer_of(tensor), CL_TRUE, 0, size, data, 0, NULL, NULL);
  return checked(error, "writing");
}

clquant_status clquant_run(void) {
  cl_int error = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &element_count, NULL, 0, NULL, NULL);
  return checked(error ? error : clFinish(queue), "running");
}

clquant_status clquant_read(const clquant_tensor *tensor, void *data) {
  cl_int error = clEnqueueReadBuffer(queue, buffer_of(tensor), CL_TRUE, 0, tensor->size, data, 0, NULL, NULL);
  return checked(error, "reading");
}

void clquant_release(void) {
  if (input) clReleaseMemObject(input);
  if (output) clReleaseMemObject(output);
  input = output = NULL;
}
