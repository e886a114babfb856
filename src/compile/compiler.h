#pragma once

#include "passes/rewriter.h"
#include "runtime/executable.h"

namespace unbent {

/// Turns graphs into executables for one session, which share its threads and packed weights.
/// Any number of threads may use it at once.
class Compiler {
 public:
  explicit Compiler(const SessionOptions& options);
  virtual ~Compiler();

  /// Unless on the reference path, the result holds nothing of the model's file.
  virtual std::shared_ptr<const Executable> compile(std::unique_ptr<Graph> graph) const;

  /// The two halves of `compile`, off the reference path. `lower` uses the graph up.
  virtual void rewrite(passes::Rewriter& rewriter) const;
  virtual std::shared_ptr<const Executable> lower(Graph& graph) const;

  /// The rest of `compile`, for a graph that has been through the portable passes. It uses the graph up.
  std::shared_ptr<const Executable> finish(Graph& graph) const;

  /// kHost, or the index of the session's GPU.
  int device() const;
  /// Makes an input fit to run on. Throws Error if it lies on a device that is not the session's.
  void admit(Datum& input, const RunOptions& options) const;

  /// What `compile` would make of the graph.
  Inspection inspect(std::unique_ptr<Graph> graph) const;

 private:
  struct Impl;

  void optimise(Graph& graph) const;
  void rewrite_for_device(passes::Rewriter& rewriter) const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace unbent
