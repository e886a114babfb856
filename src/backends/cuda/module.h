#pragma once

#include <map>
#include <string>

#include "backends/cuda/vendor.h"
#include "kernels/cuda/arguments.h"

namespace unbent::cuda {

class Gpu;

/// The text of one kernel.
struct Entry {
  /// In kernels/cuda, without its ending.
  std::string header;
  /// The type of `arguments`.
  std::string type;
  std::string body;
  int threads = kThreads;
  size_t shared_bytes = 0;
  /// So many blocks must fit in the registers of a multiprocessor.
  int resident = 2;
};

struct Function {
  CUfunction handle = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
};

/// Kernels that are compiled together.
class Module : public std::enable_shared_from_this<Module> {
 public:
  explicit Module(const Gpu& gpu) : gpu_(gpu) {}

  /// The function keeps the module alive, and can be launched after `load`.
  std::shared_ptr<const Function> add(const Entry& entry);
  void load();

 private:
  const Gpu& gpu_;
  std::string source_;
  std::map<std::string, Function> functions_;
  Owned<CUmodule> handle_;
};

/// Machine code from NVRTC, or from the cache on disk.
std::string compile(const std::string& source, int architecture);

}  // namespace unbent::cuda
