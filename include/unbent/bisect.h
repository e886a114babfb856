#pragma once

#include <unbent/session.h>

namespace unbent {

/// Where a model's optimised outputs part from those of the reference path.
struct Fault {
  enum class Kind : uint8_t {
    /// The graph is wrong from this rewrite on, even by each operator's plain definition.
    Rewrite,
    /// The first kernel whose result differs from its definition's on the same operands.
    Kernel,
    /// Each rewrite and kernel is right on its own: small errors add up, or the fault lies between kernels.
    Program,
  };

  Kind kind = Kind::Program;
  std::string name;
  /// The model's nodes that the rewrite or kernel stands for.
  std::vector<std::string> sources;
  /// How many times a kernel in a loop ran right before it went wrong.
  int64_t earlier_runs = 0;
  std::string mismatch;

  /// The smallest failing piece of the model that was found: its ONNX file, the names of its
  /// nodes, and its inputs with the reference's answers.
  std::string model;
  std::vector<std::string> nodes;
  Feed io;
};

/// Nothing if the outputs under `options` agree with the reference path's, within `tolerance` as
/// `compare` means it. `run` applies to each of the many runs that it takes.
std::optional<Fault> bisect(const std::string& path, const Feed& feed, const SessionOptions& options,
                            double tolerance, const RunOptions& run = {});

}  // namespace unbent
