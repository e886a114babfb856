#pragma once

#include "backends/cuda/stream.h"

namespace unbent::cuda {

/// A stream's handle of a vendor's library, which `VendorPlan::open` makes, and its plans. Recorded commands
/// may point at a plan.
template <class VendorPlan>
class VendorPlans {
 public:
  explicit VendorPlans(const Stream& stream) : stream_(stream) {
    const Gpu::Current current(stream.gpu());
    handle_ = VendorPlan::open(stream);
  }

  template <class Problem>
  VendorPlan& find(const Digest& key, const Problem& problem) {
    constexpr size_t kMostPlans = 4096;
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == kMostPlans) {
      stream_.forget();
      plans_.clear();
    }
    const Gpu::Current current(stream_.gpu());
    return plans_.try_emplace(key, handle_.get(), problem).first->second;
  }

 private:
  const Stream& stream_;
  decltype(VendorPlan::open(std::declval<const Stream&>())) handle_;
  std::map<Digest, VendorPlan> plans_;
};

}  // namespace unbent::cuda
