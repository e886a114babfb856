#pragma once

#include "backends/cuda/stream.h"

namespace unbent::cuda {

/// A stream's handle of a vendor's library, which `Plan::open` makes, and its plans. Recorded commands may
/// point at a plan.
template <class Plan>
class Plans {
 public:
  explicit Plans(const Stream& stream) : stream_(stream) {
    const Gpu::Current current(stream.gpu());
    handle_ = Plan::open(stream);
  }

  template <class Problem>
  Plan& find(const Digest& key, const Problem& problem) {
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
  decltype(Plan::open(std::declval<const Stream&>())) handle_;
  std::map<Digest, Plan> plans_;
};

}  // namespace unbent::cuda
