#pragma once

#include <atomic>
#include <list>
#include <map>
#include <optional>

#include "backends/cuda/vendor.h"

namespace unbent::cuda {

class Gpu;

/// Memory for callers, who may drop it while work on their streams still uses it. Safe to share between
/// threads.
class Loans {
 public:
  /// Who makes the elements.
  struct Writer {
    CUstream stream = nullptr;
    /// What `returns` gave before the stream last followed the user's.
    int64_t returns_followed = 0;
    /// Null if the host waits for the writer before any other stream is given the memory.
    Owned<CUevent> finished;
  };

  explicit Loans(const Gpu& gpu) : gpu_(gpu) {}

  /// How many loans have come back so far.
  int64_t returns() const { return returns_; }
  /// For use on `user`.
  std::shared_ptr<std::byte> lend(size_t bytes, CUstream user, Writer writer);
  /// Lets another stream use the loan that holds this address, if there is one.
  void share(const std::byte* address, CUstream stream);
  /// Frees what callers have dropped.
  void release();

 private:
  struct Loan {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
    CUstream user = nullptr;
    Owned<CUevent> finished;
    /// Whether other streams than the user's have had it.
    bool is_shared = false;
    /// The count of returns with its own.
    int64_t returned_as = 0;
  };

  std::optional<Loan> take_spare(size_t bytes, CUstream user);
  bool follow_users(const Loan& spare, const Writer& writer) const;
  void take_back(const std::byte* address);

  const Gpu& gpu_;
  std::map<const std::byte*, Loan> lent_;
  /// The latest first.
  std::list<Loan> spares_;
  size_t spare_bytes_ = 0;
  std::atomic<int64_t> returns_ = 0;
};

}  // namespace unbent::cuda
