// The functions of clquant_bridge.h, over Arm Compute Library. layers.cpp configures each case.
#include <dlfcn.h>

#include "arm_compute/core/CL/OpenCL.h"
#include "layers.hpp"

namespace {
const clquant_host *host;
std::unique_ptr<Layer> layer;

// No exception may reach clquant, which is C.
template <typename Action>
clquant_status attempt(Action action) {
  try {
    action();
    return CLQUANT_OK;
  } catch (const Refusal &refusal) {
    host->log(refusal.what());
    return refusal.status;
  } catch (const std::exception &error) {
    host->log(error.what());
    return dynamic_cast<const std::bad_alloc *>(&error) ? CLQUANT_NO_MEMORY : CLQUANT_FAILED;
  }
}

// A case has its depthwise weights as [channel, row, column], and ACL as [row, column, channel].
std::vector<char> with_channels_last(const char *weights, size_t channels, size_t taps) {
  std::vector<char> moved(channels * taps);
  for (size_t channel = 0; channel < channels; channel++)
    for (size_t tap = 0; tap < taps; tap++) moved[tap * channels + channel] = weights[channel * taps + tap];
  return moved;
}

Tensor &input_or_output(const clquant_tensor &tensor) {
  if (tensor.role == CLQUANT_OUTPUT) return layer->output;
  return strcmp(tensor.name, "b") ? layer->input : layer->second_input;
}

void write_weights(const clquant_tensor &tensor, const char *weights) {
  size_t channels = tensor.shape[0];
  if (!layer->is_depthwise) layer->weights.write(weights, tensor.size);
  else layer->weights.write(with_channels_last(weights, channels, tensor.size / channels).data(), tensor.size);
  layer->function->prepare();  // reshapes them, which the first run would do otherwise
  acl::CLScheduler::get().sync();
}
}  // namespace

int clquant_version(void) { return CLQUANT_BRIDGE_VERSION; }

clquant_status clquant_open(const clquant_host *given, const clquant_option *options, size_t count) {
  host = given;
  return attempt([&] {
    if (count) throw Refusal(std::string("the bridge to ACL has no option ") + options[0].key, CLQUANT_BAD_OPTION);
    // ACL opens libOpenCL by itself. This library holds the stand-in, so it is opened instead.
    Dl_info self;
    if (!dladdr(&host, &self) || !acl::CLSymbols::get().load({self.dli_fname}))
      throw std::runtime_error("ACL finds no OpenCL");
    acl::CLScheduler::get().default_init();
  });
}

int clquant_supports(const char *name) { return configuring(name) != nullptr; }

clquant_status clquant_prepare(const clquant_case *problem) {
  return attempt([&] {
    for (size_t i = 0; i < problem->tensor_count; i++)
      if (!problem->tensors[i].size) throw Refusal("ACL takes no empty tensor");
    layer = std::make_unique<Layer>();
    configuring(problem->layer)(*problem, *layer);
    host->declare("form", layer->form);
    for (Tensor *tensor : {&layer->input, &layer->second_input, &layer->weights, &layer->bias}) tensor->allocate();
    layer->output.allocate_with_guard();
    if (const clquant_parameter *bias = clquant_parameter_named(problem, "bias")) {
      std::vector<int32_t> values(bias->numbers, bias->numbers + bias->count);
      layer->bias.write(values.data(), values.size() * sizeof(int32_t));
    }
  });
}

clquant_status clquant_write(const clquant_tensor *tensor, const void *data, size_t size) {
  return attempt([&] {
    if (tensor->role == CLQUANT_CONSTANT) write_weights(*tensor, static_cast<const char *>(data));
    else input_or_output(*tensor).write(data, size);
  });
}

clquant_status clquant_run(void) {
  return attempt([] {
    layer->function->run();
    check(acl::CLScheduler::get().queue().finish(), "running");
  });
}

clquant_status clquant_read(const clquant_tensor *tensor, void *data) {
  return attempt([&] {
    if (tensor->role == CLQUANT_CONSTANT) throw Refusal("ACL is free to drop weights that it has reshaped");
    input_or_output(*tensor).read(data, tensor->size);
    size_t changed = tensor->role == CLQUANT_OUTPUT ? layer->output.changed_guard_bytes() : 0;
    if (changed) throw Refusal(std::to_string(changed) + " bytes after it have changed", CLQUANT_STRAY_WRITE);
  });
}

void clquant_release(void) { layer.reset(); }
