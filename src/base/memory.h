#pragma once

#include <cstddef>
#include <memory>

namespace unbent {

inline constexpr size_t kAlignment = 64;

/// Uninitialised memory aligned to kAlignment; large blocks ask for huge pages and go back to the
/// system when freed. Throws Error if the machine or cgroup could never hold `bytes`.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// Temporary aligned memory from a stack of the calling thread. Allocates nothing once warm.
class Scratch {
 public:
  explicit Scratch(size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_;
};

}  // namespace unbent
