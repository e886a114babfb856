#pragma once

#include <unbent/session.h>

#include "passes/rewriter.h"
#include "runtime/program.h"

namespace unbent {

/// One session's use of a GPU. Any number of threads may use it at once.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  /// The device's own rewrites, for after the portable ones. No value of the graph holds strings.
  virtual void optimise(passes::Rewriter& rewriter) const = 0;
  /// Uses the graph up.
  virtual Program emit(Graph& graph) = 0;
  /// Whether the node's plain definition runs on the host, between copies.
  virtual bool needs_host(const Node& node) const = 0;

  virtual std::string target() const = 0;
};

/// What libunbent_cuda.so exports, as `unbent_cuda_module`.
struct AcceleratorModule {
  /// The library's, which the module must have been built with.
  const char* version;
  /// 0 if none can be used.
  int (*count_devices)();
  /// Throws Error if the device cannot be used.
  std::unique_ptr<Accelerator> (*open)(const SessionOptions& options);

  // What <unbent/device.h> declares, once the arguments are checked and some tensor is on a GPU.
  void (*expect_device)(int index);
  Tensor (*zeros_on)(int device, DType dtype, Shape shape, uintptr_t stream);
  void (*copy)(const Tensor& from, const Tensor& to, uintptr_t stream);
  void (*use_on_stream)(const Tensor& tensor, uintptr_t stream);
  void (*wait_for_stream)(int device, uintptr_t stream);
};

}  // namespace unbent
