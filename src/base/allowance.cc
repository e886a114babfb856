#include "base/allowance.h"

#include "base/cancellation.h"
#include "base/check.h"
#include "base/platform/machine.h"

namespace unbent {

MemoryAllowance MemoryAllowance::remainder() {
  const MemoryAllowance* outer = thread_limits().allowance;
  const size_t held = outer != nullptr ? outer->held_() + *outer->charged_ : 0;
  return {Counts::Tensors, outer != nullptr ? outer->limit : usable_memory(), [held] { return held; }};
}

MemoryCharge::~MemoryCharge() {
  if (charged_) charged_->fetch_sub(bytes_, std::memory_order_relaxed);
}

bool MemoryCharge::counts_tensors() {
  const MemoryAllowance* allowance = thread_limits().allowance;
  return allowance != nullptr && allowance->counts_ == MemoryAllowance::Counts::Tensors;
}

void MemoryCharge::add(size_t bytes) {
  const MemoryAllowance* allowance = thread_limits().allowance;
  size_t limit = usable_memory();
  size_t in_use = bytes_;
  if (allowance != nullptr) {
    if (!charged_) charged_ = allowance->charged_;
    limit = allowance->limit;
    in_use = allowance->held_() + charged_->fetch_add(bytes, std::memory_order_relaxed);
  }
  bytes_ += bytes;
  if (in_use > limit || bytes > limit - in_use) fail_past_memory_limit(bytes, in_use, limit);
}

void fail_past_memory_limit(size_t needed, size_t in_use, size_t limit) {
  fail("out of memory: {} more bytes are needed beside the {} in use, and the memory limit is {}", needed,
       in_use, limit);
}

size_t footprint_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::String) return tensor.bytes();
  UNBENT_CHECK(tensor.is_dense());
  size_t bytes = 0;
  WorkMeter meter;
  for (const std::string* text : std::span(tensor.data<const std::string*>(), tensor.count())) {
    meter.add();
    bytes += string_footprint(text != nullptr ? text->size() : 0);
  }
  return bytes;
}

}  // namespace unbent
