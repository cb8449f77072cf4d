/* A bridge that touches every byte that it is given, so that the sanitizers see a wrong size. */
#include "clquant_bridge.h"

static volatile size_t total;

static void touch(const void *data, size_t size) {
  for (size_t i = 0; i < size; i++) total += ((const unsigned char *)data)[i];
}

int clquant_version(void) { return CLQUANT_BRIDGE_VERSION; }
int clquant_supports(const char *layer) { return strlen(layer) > 0; }
void clquant_release(void) {}
clquant_status clquant_run(void) { return CLQUANT_OK; }

clquant_status clquant_open(const clquant_host *host, const clquant_option *options, size_t count) {
  for (size_t i = 0; i < count; i++) host->declare(options[i].key, options[i].value);
  return CLQUANT_OK;
}

clquant_status clquant_prepare(const clquant_case *problem) {
  for (size_t i = 0; i < problem->tensor_count; i++) {
    const clquant_tensor *tensor = &problem->tensors[i];
    total += strlen(tensor->name) + strlen(tensor->type);
    touch(tensor->shape, tensor->rank * sizeof *tensor->shape);
    touch(tensor->strides, tensor->rank * sizeof *tensor->strides);
  }
  for (size_t i = 0; i < problem->parameter_count; i++) {
    const clquant_parameter *parameter = &problem->parameters[i];
    total += strlen(parameter->name) + strlen(parameter->text);
    touch(parameter->numbers, parameter->count * sizeof *parameter->numbers);
  }
  return CLQUANT_OK;
}

clquant_status clquant_write(const clquant_tensor *tensor, const void *data, size_t size) {
  touch(data, size);
  return size <= tensor->size ? CLQUANT_OK : CLQUANT_FAILED;
}

clquant_status clquant_read(const clquant_tensor *tensor, void *data) {
  memset(data, 1, tensor->size);
  return CLQUANT_OK;
}
