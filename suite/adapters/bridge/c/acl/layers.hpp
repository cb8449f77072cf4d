// One case as a function of ACL, configured but not yet allocated.
#pragma once
#include <memory>

#include "arm_compute/runtime/IFunction.h"
#include "tensor.hpp"

struct Layer {
  Tensor input, second_input, weights, bias, output;
  std::unique_ptr<acl::IFunction> function;
  const char *form = "";
  bool is_depthwise = false;  // its weights have their channels last
};

// Throws a Refusal for a case that ACL cannot express, or that its `validate` refuses.
using Configure = void (*)(const clquant_case &, Layer &);
Configure configuring(const char *layer);  // null if ACL lacks the layer
