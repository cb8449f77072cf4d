// A tensor of ACL, and its transfers. A layer may pad its tensors' rows when it is configured.
#pragma once
#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "arm_compute/core/Helpers.h"
#include "arm_compute/runtime/CL/CLScheduler.h"
#include "arm_compute/runtime/CL/CLTensor.h"
#include "clquant_bridge.h"

namespace acl = arm_compute;

// Ends a call of the bridge with another status than CLQUANT_FAILED, which any other exception gives.
struct Refusal : std::runtime_error {
  clquant_status status;
  explicit Refusal(const std::string &why, clquant_status given = CLQUANT_UNSUPPORTED)
      : std::runtime_error(why), status(given) {}
};

inline void check(cl_int error, const char *doing) {
  if (error == CL_SUCCESS) return;
  std::string text = "OpenCL error " + std::to_string(error) + " while " + doing;
  throw Refusal(text, error == CL_MEM_OBJECT_ALLOCATION_FAILURE ? CLQUANT_NO_MEMORY : CLQUANT_FAILED);
}

class Tensor : public acl::CLTensor {
 public:
  void describe(const acl::TensorShape &shape, acl::DataType type, const acl::QuantizationInfo &scales = {},
                acl::DataLayout layout = acl::DataLayout::NCHW) {
    allocator()->init(acl::TensorInfo(shape, 1, type, scales).set_data_layout(layout));
  }

  bool is_described() const { return info()->total_size() > 0; }

  // Per-channel scales reach the device only through ACL's own allocator, which leaves no guard.
  void allocate() {
    if (is_described()) allocator()->allocate();
  }

  void allocate_with_guard() {
    cl_int error;
    std::vector<unsigned char> guard(GUARD_BYTES, GUARD_BYTE);
    size_t size = info()->total_size();
    cl::Buffer buffer(acl::CLScheduler::get().context(), CL_MEM_READ_WRITE, size + GUARD_BYTES, nullptr, &error);
    check(error, "allocating");
    check(queue().enqueueWriteBuffer(buffer, CL_TRUE, size, GUARD_BYTES, guard.data()), "allocating");
    acl::Status imported = allocator()->import_memory(buffer);
    if (!imported) throw std::runtime_error(imported.error_description());
  }

  size_t changed_guard_bytes() {
    std::vector<unsigned char> guard(GUARD_BYTES);
    check(queue().enqueueReadBuffer(cl_buffer(), CL_TRUE, info()->total_size(), GUARD_BYTES, guard.data()), "reading");
    return GUARD_BYTES - std::count(guard.begin(), guard.end(), GUARD_BYTE);
  }

  void write(const void *data, size_t size) {
    for_each_row(size, [&](size_t offset, size_t start, size_t count) {
      return queue().enqueueWriteBuffer(cl_buffer(), CL_FALSE, offset, count, static_cast<const char *>(data) + start);
    });
  }

  void read(void *data, size_t size) {
    for_each_row(size, [&](size_t offset, size_t start, size_t count) {
      return queue().enqueueReadBuffer(cl_buffer(), CL_FALSE, offset, count, static_cast<char *>(data) + start);
    });
  }

 private:
  enum : int { GUARD_BYTES = 1 << 16, GUARD_BYTE = 0xA5 };

  static cl::CommandQueue &queue() { return acl::CLScheduler::get().queue(); }

  // Calls transfer(offset in the buffer, start in the dense data, count of bytes), and then waits.
  template <typename Transfer>
  void for_each_row(size_t size, Transfer transfer) {
    size_t row = info()->has_padding() ? info()->dimension(0) * info()->element_size() : size;
    for (size_t start = 0; start < size; start += row) {
      acl::Coordinates first = acl::index2coords(info()->tensor_shape(), static_cast<int>(start / info()->element_size()));
      check(transfer(info()->offset_element_in_bytes(first), start, std::min(row, size - start)), "copying");
    }
    check(queue().finish(), "copying");
  }
};
